"""The face that a v1 agent takes for its client."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Final

from msgspec import UNSET

from antiphon.protocol import editor_files, v1, v2
from antiphon.protocol.call import Call
from antiphon.protocol.codec import to_json
from antiphon.protocol.errors import InvalidValue, RequestError
from antiphon.protocol.model import JsonObject, Unknown
from antiphon.v1.convert import forward, recast
from antiphon.v1.elicitation import answer_down, elicitation_up
from antiphon.v1.up.link import Link, Scope
from antiphon.v1.up.transcript import Transcript

MAX_EARLY_MESSAGES: Final = 1024

_EDITOR_METHODS: Final = {
    v1.FS_READ_TEXT_FILE.name: editor_files.READ_TEXT_FILE,
    v1.FS_WRITE_TEXT_FILE.name: editor_files.WRITE_TEXT_FILE,
}


class AgentSide:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._transcripts = link.transcripts
        self.offer = v2.ClientCapabilities()  # the v2 client's
        self.creating: list[v2.NewSessionRequest] = []
        self._early: list[Callable[[], None]] = []

    def created(self, request: v2.NewSessionRequest) -> None:
        """Take up what came ahead of a `session/new` response (SESS-5)."""
        self.creating.remove(request)
        early, self._early = self._early, []
        for step in early:
            step()

    def update(self, notification: Any, frame: bytes | None) -> None:
        if transcript := self._transcripts.get(notification.session_id):
            transcript.take(notification, frame)
        elif self.creating and len(self._early) < MAX_EARLY_MESSAGES:
            self._early.append(partial(self.update, notification, frame))

    def notify(self, method: str, params: Any) -> None:
        if known := v2.CLIENT_METHODS.get(method):
            params = recast(known.params, params)
        self._link.client.notify(method, params)

    def request(self, call: Call) -> None:
        try:
            if call.method == v1.SESSION_REQUEST_PERMISSION.name:
                self._ask_permission(call)
            elif call.method == v1.ELICITATION_CREATE.name:
                self._elicit(call)
            elif call.method in v1.CLIENT_METHODS:
                self._serve(call)
            else:
                forward(call, self._link.client, call.method, call.params)
        except InvalidValue as error:
            call.finish(RequestError.invalid_params(error))
        except RequestError as error:
            call.finish(error)

    def _ask_permission(self, call: Call) -> None:
        request: v1.PermissionRequest = call.params
        transcript = self._transcripts.get(request.session_id)
        cancelled = v1.PermissionResponse(v1.PermissionCancelled())
        if not (transcript and transcript.session.active and request.options):
            call.finish(cancelled)
            return
        turns, given = transcript.session.turns, request.tool_call
        roots, starts = transcript.session.roots, given.status == "pending"
        title, known_id = given.title, transcript.tools.current_id(given.tool_call_id)
        known = transcript.state.tool_calls.get(known_id)
        if title and title.endswith("?") and known and known.title and not known.finished:
            given.title = UNSET  # v1 has no other place for the question, but it is no new name
        updates: list[Any] = transcript.tools.translate(given, roots, starts=starts)
        for update in updates:
            transcript.show(update)
        tool_call = transcript.state.tool_calls[updates[-1].tool_call_id]
        options = list({option.option_id: option for option in request.options}.values())
        params = v2.PermissionRequest(
            request.session_id,
            title or tool_call.title or tool_call.name or "Use a tool",
            [recast(v2.PermissionOption, option) for option in options],
            subject=v2.ToolCallSubject(updates[-1]),
            meta=request.meta,
        )

        def answered(answer: Any) -> None:
            turns.answered(call)
            call.finish(cancelled if call.withdrawn else _permission_down(answer, options))

        turns.ask(call, call.relayed(call.method, params, answered), cancelled)

    def _elicit(self, call: Call) -> None:
        if isinstance(call.params, Unknown):  # ELI-1
            raise InvalidValue("not one that this client advertised", "mode")
        fields = to_json(call.params)
        transcript = self._transcripts.get(fields.get("sessionId", ""))
        scope: JsonObject = {}
        if transcript and fields.get("toolCallId"):
            scope["toolCallId"] = transcript.tools.current_id(fields["toolCallId"])
        elif transcript := transcript or self._prompted_by(fields.get("requestId")):
            # The v2 prompt was answered long ago, so it can be nobody's scope (ELI-2).
            scope = {"sessionId": transcript.session_id, "requestId": UNSET}
        params = elicitation_up(call.params, **scope)
        translate = partial(answer_down, request=call.params)
        if transcript is None:
            forward(call, self._link.client, call.method, params, translate)
            return
        turns = transcript.session.turns

        def answered(answer: Any) -> None:
            turns.answered(call)
            call.finish(answer if isinstance(answer, Exception) else translate(answer))

        turns.ask(call, call.relayed(call.method, params, answered), v1.ElicitationCancelled())

    def _prompted_by(self, request_id: object) -> Transcript | None:
        for transcript in self._transcripts.values():
            turn = transcript.session.turns.current
            if turn and request_id is not None and turn.call.id == request_id:
                return transcript.session.root
        return None

    def _serve(self, call: Call) -> None:
        workspace, extension = self._link.workspace, _EDITOR_METHODS.get(call.method)
        if extension and editor_files.offers(self.offer, extension):
            result = v1.CLIENT_METHODS[call.method].result
            params = to_json(call.params)
            forward(call, self._link.client, extension, params, lambda r: recast(result, r or {}))
        elif workspace and (workspace.serving.files if extension else workspace.serving.terminals):
            workspace.serve(call, self._scope(call.params.session_id))
        else:
            raise RequestError.method_not_found(call.method)

    def _scope(self, session_id: str) -> Scope:
        transcript = self._transcripts.get(session_id)
        if transcript is None or not (
            transcript.session.active or transcript.session.waiting is not None
        ):
            raise RequestError.session_not_found(session_id)

        def show(update: v2.SessionUpdate) -> None:
            transcript.show(update)

        return Scope(transcript.session.id, transcript.session.roots, show)


def _permission_down(answer: Any, options: list[v1.PermissionOption]) -> v1.PermissionResponse:
    """To a v1 agent `cancelled` means that the turn was, so any other refusal picks a reject."""
    chosen = getattr(getattr(answer, "outcome", None), "option_id", None)
    if any(option.option_id == chosen for option in options):
        response: v1.PermissionResponse = recast(v1.PermissionResponse, answer)
        return response
    reject = next((option for option in options if option.kind == "reject_once"), None)
    outcome = v1.PermissionSelected(reject.option_id) if reject else v1.PermissionCancelled()
    return v1.PermissionResponse(outcome)
