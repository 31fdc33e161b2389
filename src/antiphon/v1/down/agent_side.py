"""The face that a v2 agent takes for its client."""

from __future__ import annotations

from typing import Any, Final

from msgspec import UNSET, structs

from antiphon.protocol import editor_files, v1, v2
from antiphon.protocol.call import Call
from antiphon.protocol.codec import to_json
from antiphon.protocol.errors import InvalidValue, RequestError
from antiphon.session.endings import OBSERVED
from antiphon.v1.convert import forward, recast
from antiphon.v1.down.editor import Editor
from antiphon.v1.down.permissions import ask_permission
from antiphon.v1.down.prompts import Prompts
from antiphon.v1.down.view import View
from antiphon.v1.elicitation import elicitation_down

_STREAMED: Final = (v2.AgentMessageChunk, v2.AgentThoughtChunk)
_FILE_METHODS: Final[dict[str, Any]] = {
    editor_files.READ_TEXT_FILE: v1.FS_READ_TEXT_FILE,
    editor_files.WRITE_TEXT_FILE: v1.FS_WRITE_TEXT_FILE,
}


class AgentSide:
    def __init__(self, editor: Editor) -> None:
        self.editor = editor
        self.views: dict[str, View] = {}
        self.prompts: dict[str, Prompts] = {}
        self.replaying: set[str] = set()

    def view_of(self, session_id: str) -> View:
        if session_id not in self.views:
            self.views[session_id] = View(self.editor, session_id)
        return self.views[session_id]

    def flush(self, session_id: str) -> None:
        """Send the content that a session and its descendants are holding back."""
        family = [self.view_of(session_id)]
        for view in family:
            view.tools.flush()
            children = map(self.views.get, view.state.subagents)
            family += [child for child in children if child and child.parent is view]

    def forget(self, session_id: str) -> None:
        for view in [view for view in self.views.values() if view.root.session_id == session_id]:
            view.tools.stop()
            del self.views[view.session_id]

    def update(self, notification: v2.SessionNotification, frame: bytes | None) -> None:
        session_id, update = notification.session_id, notification.update
        view = self.views.get(session_id) or self.view_of(session_id)
        kind = type(update)
        if isinstance(update, _STREAMED) and not view.hidden:
            block = update.content
            if type(block) is v2.TextContent and not block.annotations:
                # The hot path: such a chunk is valid v1 as it is, so its frame passes untouched.
                said = kind is v2.AgentMessageChunk
                messages = view.state.agent_messages if said else view.state.thoughts
                message: Any = messages.get(update.message_id)
                if message:
                    message.content.append(block)
                else:
                    message = view.state.apply(update)
                shown_id = view.messages.ids.get(message.index) or view.messages.id_of(message)
                if shown_id != update.message_id:
                    renamed = structs.replace(update, message_id=shown_id)
                    notification, frame = structs.replace(notification, update=renamed), None
                self.editor.endpoint.update(notification, frame)
                return
        elif kind in OBSERVED and (prompts := self.prompts.get(session_id)):
            if isinstance(update, v2.StateUpdate):
                if update.state == "idle" and (view.state.tool_calls or view.state.subagents):
                    self.flush(session_id)
                prompts.on_state(update)
                return
            if session_id not in self.replaying:
                prompts.on_user_message(update)
                return
        elif type(update) is v2.SubagentUpdate and update.session_id not in self.views:
            self.views[update.session_id] = View(self.editor, update.session_id, view)
        elif kind is v2.ReplayComplete:
            self.replaying.discard(session_id)
        view.show(update, notification.meta)

    def request(self, call: Call) -> None:
        client = self.editor.endpoint
        if call.method == v2.SESSION_REQUEST_PERMISSION.name:
            ask_permission(self.view_of(call.params.session_id), call)
        elif call.method == v2.ELICITATION_CREATE.name:
            request = elicitation_down(call.params, **self._scope(to_json(call.params)))
            forward(call, client, call.method, request, lambda r: recast(v2.ElicitationResponse, r))
        elif method := _FILE_METHODS.get(call.method):
            try:
                params = recast(method.params, call.params, **self._scope(call.params))
            except InvalidValue as error:
                call.finish(RequestError.invalid_params(error))
            else:
                forward(call, client, method.name, params, to_json)
        else:
            forward(call, client, call.method, call.params)

    def _scope(self, params: dict[str, Any]) -> dict[str, Any]:
        """Move a hidden child's request to its root, or the child would wait for ever."""
        view = self.views.get(params.get("sessionId", ""))
        return {"sessionId": view.shown_as, "toolCallId": UNSET} if view and view.hidden else {}

    def notify(self, method: str, params: Any) -> None:
        if known := v1.CLIENT_METHODS.get(method):
            params = recast(known.params, params)
        self.editor.endpoint.notify(method, params)
