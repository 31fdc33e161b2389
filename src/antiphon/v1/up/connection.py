"""The face that a v2 client takes for its agent."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from typing import Any, Final

from msgspec import UNSET

from antiphon.protocol import v1, v2
from antiphon.protocol.call import Call
from antiphon.protocol.capabilities import has, missing_for_method, missing_for_params
from antiphon.protocol.codec import checked
from antiphon.protocol.errors import (
    INVALID_REQUEST,
    NOT_FOUND,
    ConnectionClosed,
    InvalidValue,
    RequestError,
)
from antiphon.v1 import handshake
from antiphon.v1.convert import forward, is_absolute, recast, send, time_up
from antiphon.v1.offer import Serving, v1_offer
from antiphon.v1.up.agent_side import AgentSide
from antiphon.v1.up.link import Link, Scope
from antiphon.v1.up.session import Session

MAX_CLOSED_SESSIONS: Final = 1024

_RENAMED: Final = {"auth/login": "authenticate", "auth/logout": "logout"}


class Up:
    """Takes a v2 client's messages, and keeps v2's rules on the v1 `agent`'s behalf.

    The agent's messages go to `agent_side`, read by the tables of `methods.py`.
    """

    def __init__(self, link: Link) -> None:
        self._link = link
        self._agent = link.agent
        self._reply: v2.InitializeResponse | None = None
        self._sessions: dict[str, Session] = {}
        self._closed: dict[str, None] = {}  # in the order of their closing
        self.agent_side = AgentSide(self._link)

    def accept(self, request: v2.InitializeRequest, reply: Any) -> v2.InitializeResponse:
        """Take the plain v1 `reply` to an `initialize` that was sent for `request`."""
        self.agent_side.offer = request.capabilities or v2.ClientCapabilities()
        reply = recast(v1.InitializeResponse, reply)
        self._link.capabilities = reply.agent_capabilities or v1.AgentCapabilities()
        self._reply = handshake.reply_from_v1_agent(reply)
        return self._reply

    def end(self, reason: ConnectionClosed) -> None:
        """Learn that the agent is gone, and so stop answering in its name."""
        self._link.ended = reason

    def request(self, call: Call) -> None:
        if self._link.ended:
            call.finish(self._link.ended)
            return
        session_id = getattr(call.params, "session_id", "")
        session = self._sessions.get(session_id)
        if session and session.waiting is not None:
            session.waiting.append(partial(self.request, call))
            return
        try:
            if call.withdrawn:
                raise RequestError.cancelled()
            if call.method != v2.INITIALIZE.name:
                self._check(call, of_child=not session and session_id in self._link.transcripts)
            _HANDLERS.get(call.method, Up._pass_on)(self, call)
        except InvalidValue as error:
            call.finish(RequestError.invalid_params(error))
        except RequestError as error:
            call.finish(error)

    def notify(self, method: str, params: Any) -> None:
        if method != v2.SESSION_CANCEL.name:
            if method not in v1.AGENT_METHODS:  # a request with no id, which nobody has checked
                self._agent.notify(method, params)
        elif transcript := self._link.transcripts.get(params.session_id):
            session = transcript.session
            if session.waiting is not None:
                session.waiting.append(partial(self.notify, method, params))
            elif transcript is session.root:
                session.turns.cancel(params.meta)
            elif any(  # SUB-6
                has(state.subagents.get(params.session_id), "capabilities.cancel")
                for state in session.tree.states.values()
            ):
                self._agent.notify(method, recast(v1.CancelSessionNotification, params))

    def update(self, notification: Any, frame: bytes | None) -> None:
        """A client sends no updates."""

    def _check(self, call: Call, *, of_child: bool) -> None:
        if self._reply is None:  # INIT-6
            raise RequestError(INVALID_REQUEST, "Invalid request: send initialize first")
        only_v1 = call.method in v1.AGENT_METHODS and call.method not in v2.AGENT_METHODS
        if only_v1 or missing_for_method(self._reply, call.method):  # ERR-1
            raise RequestError.method_not_found(call.method)
        if need := missing_for_params(self._reply, call.params):
            raise RequestError.invalid_params(f"the agent does not advertise {need}")
        if of_child and not call.method.endswith("/cancel"):  # SUB-6
            raise RequestError.invalid_params("sessionId: this is a subagent's session")

    def _active(self, session_id: str) -> Session:
        transcript = self._link.transcripts.get(session_id)
        if not (transcript and transcript.session.active):  # ERR-3
            raise RequestError.session_not_found(session_id)
        return transcript.session

    def _pass_on(self, call: Call) -> None:
        new = v2.AGENT_METHODS.get(call.method)
        if new is None:
            forward(call, self._agent, call.method, call.params)
            return
        old = v1.AGENT_METHODS[_RENAMED.get(new.name, new.name)]
        params = recast(old.params, call.params)
        forward(call, self._agent, old.name, params, lambda result: recast(new.result, result))

    def _initialize(self, call: Call) -> None:
        workspace = self._link.workspace
        offer = v1_offer(call.params, workspace.serving if workspace else Serving())
        forward(call, self._agent, call.method, offer, partial(self.accept, call.params))

    def _logout(self, call: Call) -> None:
        if not has(self._link.capabilities, "auth.logout"):  # v2 promises one, but none is faked
            raise RequestError.method_not_found(call.method)
        self._pass_on(call)

    def _new_session(self, call: Call) -> None:
        request = checked(call.params)

        def created(outcome: Any) -> None:
            if not isinstance(outcome, Exception):
                session = Session(self._link, outcome.session_id, request)
                self._sessions[session.id] = session
                self._closed.pop(session.id, None)
                outcome = session.created(outcome)
            call.finish(outcome)
            self.agent_side.created(request)

        params = handshake.setup_for_v1_agent(v1.NewSessionRequest, request)
        self.agent_side.creating.append(request)
        send(call, self._agent, call.relayed(call.method, params, created))

    def _resume(self, call: Call) -> None:
        request = checked(call.params)
        if isinstance(request.replay_from, v2.UnknownReplayFrom):  # RES-2
            raise RequestError.invalid_params("replayFrom: only start is supported")
        session_id = request.session_id
        if session_id not in self._sessions:
            self._sessions[session_id] = Session(self._link, session_id, request)
        self._closed.pop(session_id, None)
        session = self._sessions[session_id]
        was_known = session.live or bool(session.root.state.timeline)

        def resumed(outcome: Any) -> None:
            if isinstance(outcome, Exception) and not was_known:
                self._forget(session_id)
            call.finish(outcome)

        onward = call.relayed(call.method, request, resumed)
        session.resume(onward)
        call.id = onward.id

    def _close(self, call: Call) -> None:
        session = self._sessions.get(call.params.session_id)
        if not (session and session.active):
            call.finish(v2.Empty())  # CLOSE-3
            return

        def closed(error: Exception | None) -> None:
            self._closed[session.id] = None
            if len(self._closed) > MAX_CLOSED_SESSIONS:
                self._forget(next(iter(self._closed)))
            call.finish(error or v2.Empty())

        session.close(call.params.meta, closed)

    def _delete(self, call: Call) -> None:
        def deleted(outcome: Any) -> None:
            if isinstance(outcome, Exception) and getattr(outcome, "code", None) != NOT_FOUND:
                call.finish(outcome)
            else:
                self._forget(call.params.session_id)
                call.finish(v2.Empty())

        def delete(_: object = None) -> None:
            self._pass_on(call.relayed(call.method, call.params, deleted))

        session = self._sessions.get(call.params.session_id)
        if session and session.active:
            session.close(call.params.meta, delete)
        else:
            delete()

    def _forget(self, session_id: str) -> None:
        self._closed.pop(session_id, None)
        if session := self._sessions.pop(session_id, None):
            session.forget()

    def _list(self, call: Call) -> None:
        request: v2.ListSessionsRequest = checked(call.params)
        sessions = sorted(self._sessions.values(), key=lambda session: -session.used_at)
        sessions = [session for session in sessions if session.cwd == (request.cwd or session.cwd)]

        def listed(page: v1.ListSessionsResponse) -> v2.ListSessionsResponse:
            infos = [
                recast(v2.SessionInfo, info, updatedAt=time_up(info.updated_at))
                for info in page.sessions
                if is_absolute(info.cwd)
            ]
            if not isinstance(request.cursor, str) and not isinstance(page.next_cursor, str):
                # Many agents list a session only once it has had a prompt.
                ids = {info.session_id for info in infos}
                unused = (s for s in sessions if s.active and not s.root.state.timeline)
                infos[:0] = [session.info() for session in unused if session.id not in ids]
            return v2.ListSessionsResponse(infos, page.next_cursor, page.meta)

        if has(self._link.capabilities, "session_capabilities.list"):
            forward(call, self._agent, call.method, recast(v1.ListSessionsRequest, request), listed)
        elif isinstance(request.cursor, str):
            raise RequestError.invalid_params("cursor: this agent gave none")
        else:
            call.finish(v2.ListSessionsResponse([session.info() for session in sessions]))

    def _prompt(self, call: Call) -> None:
        session = self._active(call.params.session_id)
        for block in call.params.prompt:
            if isinstance(block, v2.UnknownContentBlock):
                raise RequestError.invalid_params("prompt: v1 has no custom content blocks")
        session.used_at = time.time()
        session.turns.prompt(call)

    def _set_option(self, call: Call) -> None:
        root = self._active(getattr(call.params, "session_id", "")).root
        method, params = root.settings.setter(call.params)

        def changed(result: Any) -> v2.SetConfigOptionResponse:
            root.settings.accepted(call.params, result)
            root.show_options()  # CFG-4
            return v2.SetConfigOptionResponse(root.settings.options, getattr(result, "meta", UNSET))

        forward(call, self._agent, method, params, changed)

    def _cancel_item(self, call: Call) -> None:
        """Only a terminal that the client runs itself can be cancelled (CANCEL-9)."""
        session_id, workspace = call.params.session_id, self._link.workspace
        session, terminal_id = self._active(session_id), getattr(call.params, "terminal_id", "")
        terminal = session.tree.state_of(session_id).terminals.get(terminal_id)
        if not (workspace and has(terminal, "capabilities.cancel")):
            raise RequestError.invalid_params("this item cannot be cancelled")

        def killed(outcome: Any) -> None:
            call.finish(outcome if isinstance(outcome, Exception) else v2.Empty())

        kill = Call(v1.TERMINAL_KILL.name, v1.KillTerminalRequest(session_id, terminal_id), killed)
        workspace.serve(kill, Scope(session.id, session.roots, lambda update: None))


_HANDLERS: Final[dict[str, Callable[[Up, Call], None]]] = {
    v2.INITIALIZE.name: Up._initialize,
    v2.AUTH_LOGOUT.name: Up._logout,
    v2.SESSION_NEW.name: Up._new_session,
    v2.SESSION_RESUME.name: Up._resume,
    v2.SESSION_CLOSE.name: Up._close,
    v2.SESSION_DELETE.name: Up._delete,
    v2.SESSION_LIST.name: Up._list,
    v2.SESSION_PROMPT.name: Up._prompt,
    v2.SESSION_SET_CONFIG_OPTION.name: Up._set_option,
    v2.TOOL_CALL_CANCEL.name: Up._cancel_item,
    v2.TERMINAL_CANCEL.name: Up._cancel_item,
}
