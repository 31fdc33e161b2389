"""The face that a v1 client takes for its agent."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final

from msgspec import UNSET

from antiphon.protocol import v1, v2
from antiphon.protocol.call import Call, Endpoint
from antiphon.protocol.errors import INVALID_REQUEST, InvalidValue, RequestError
from antiphon.protocol.limits import Limits
from antiphon.v1 import config, handshake
from antiphon.v1.convert import Later, block_up, forward, recast, send
from antiphon.v1.down.agent_side import AgentSide
from antiphon.v1.down.editor import Editor
from antiphon.v1.down.prompts import Prompts
from antiphon.v1.down.view import View

_RENAMED: Final = {"authenticate": "auth/login", "logout": "auth/logout"}


class Down:
    """Takes a v1 client's messages for `agent`, which sends its own to `agent_side`.

    `which` finds a command on the agent's machine, as `shutil.which` does.
    """

    agent: Endpoint

    def __init__(
        self, client: Endpoint, limits: Limits, later: Later, which: Callable[[str], str | None]
    ) -> None:
        self.agent_side = AgentSide(Editor(client, later, limits.message_bytes))
        self._which = which
        self._cwds: dict[str, str] = {}  # of the active sessions

    def request(self, call: Call) -> None:
        try:
            _HANDLERS.get(call.method, Down._pass_on)(self, call)
        except InvalidValue as error:
            call.finish(RequestError.invalid_params(error))
        except RequestError as error:
            call.finish(error)

    def notify(self, method: str, params: Any) -> None:
        if method == v1.SESSION_CANCEL.name:
            params = v2.CancelSessionNotification(params.session_id, params.meta)
            if prompts := self.agent_side.prompts.get(params.session_id):
                prompts.cancel(params)
                return
        self.agent.notify(method, params)

    def update(self, notification: Any, frame: bytes | None) -> None:
        """A client sends no updates."""

    def _pass_on(self, call: Call) -> None:
        old = v1.AGENT_METHODS.get(call.method)
        if old:
            new = v2.AGENT_METHODS[_RENAMED.get(old.name, old.name)]
            params = recast(new.params, call.params)
            forward(call, self.agent, new.name, params, lambda result: recast(old.result, result))
        elif call.method in v2.AGENT_METHODS:
            raise RequestError.method_not_found(call.method)
        else:
            forward(call, self.agent, call.method, call.params)

    def _initialize(self, call: Call) -> None:
        def accepted(reply: v2.InitializeResponse) -> v1.InitializeResponse:
            if not (reply.capabilities and reply.capabilities.session):
                raise RequestError(INVALID_REQUEST, "This agent has no sessions, which v1 requires")
            self.agent_side.editor.offers(
                call.params.client_capabilities or v1.ClientCapabilities()
            )
            return handshake.reply_for_v1_client(reply)

        forward(
            call, self.agent, call.method, handshake.offer_from_v1_client(call.params), accepted
        )

    def _new_session(self, call: Call) -> None:
        def created(outcome: Any) -> None:
            if isinstance(outcome, Exception):
                call.finish(outcome)
            else:
                self._activate(call, outcome.session_id, outcome)

        params = handshake.setup_from_v1_client(v2.NewSessionRequest, call.params, self._which)
        send(call, self.agent, call.relayed(call.method, params, created))

    def _resume(self, call: Call) -> None:
        session_id, side = call.params.session_id, self.agent_side

        def resumed(outcome: Any) -> None:
            side.replaying.discard(session_id)
            if not isinstance(outcome, Exception):
                self._activate(call, session_id, outcome)
                return
            if session_id not in self._cwds:
                self._forget(session_id)
            call.finish(outcome)

        params = handshake.setup_from_v1_client(v2.ResumeSessionRequest, call.params, self._which)
        if call.method == v1.SESSION_LOAD.name:
            params.replay_from = v2.ReplayFromStart()
            side.forget(session_id)  # the client draws it afresh
            side.replaying.add(session_id)
        self._prompts_of(session_id)
        send(call, self.agent, call.relayed(v2.SESSION_RESUME.name, params, resumed))

    def _activate(self, call: Call, session_id: str, reply: Any) -> None:
        self._cwds[session_id] = call.params.cwd
        self._prompts_of(session_id)
        self.agent_side.flush(session_id)
        view = self.agent_side.view_of(session_id)
        view.state.config_options = reply.config_options or []
        named = [session_id] if call.method == v1.SESSION_NEW.name else []
        call.finish(
            v1.AGENT_METHODS[call.method].result(*named, **view.settings(), meta=reply.meta)
        )
        if reply.available_commands:
            view.show(v2.AvailableCommandsUpdate(reply.available_commands))

    def _prompts_of(self, session_id: str) -> Prompts:
        side = self.agent_side
        if session_id not in side.prompts:
            side.prompts[session_id] = Prompts(
                self.agent, lambda u: side.view_of(session_id).show(u)
            )
        return side.prompts[session_id]

    def _close(self, call: Call) -> None:
        def closed(result: v2.Empty) -> v1.Empty:
            self._forget(call.params.session_id)
            return v1.Empty(result.meta)

        params = recast(v2.AGENT_METHODS[call.method].params, call.params)
        forward(call, self.agent, call.method, params, closed)

    def _forget(self, session_id: str) -> None:
        self._cwds.pop(session_id, None)
        if prompts := self.agent_side.prompts.pop(session_id, None):
            prompts.close()
        self.agent_side.forget(session_id)

    def _prompt(self, call: Call) -> None:
        request: v1.PromptRequest = call.params
        session_id = request.session_id
        if not request.prompt:
            raise InvalidValue("needs at least one block", "prompt")
        cwd = self._cwds.get(session_id, "/")
        blocks = [block_up(block, cwd) for block in request.prompt]
        prompt = v2.PromptRequest(session_id, blocks, UNSET, request.meta)
        if prompts := self.agent_side.prompts.get(session_id):
            prompts.send(call, prompt)
        else:  # the agent has the right error for this
            forward(call, self.agent, call.method, prompt)

    def _set_mode(self, call: Call) -> None:
        request: v1.SetSessionModeRequest = call.params
        view = self._active_view(request.session_id)
        mode = config.select_of(view.state.config_options, "mode")
        if mode is None:
            raise RequestError.invalid_params("this session has no modes")
        self._set(call, view, mode.config_id, request.mode_id, lambda: v1.Empty())

    def _set_option(self, call: Call) -> None:
        view = self._active_view(call.params.session_id)
        config_id, value = call.params.config_id, call.params.value
        if isinstance(view.state.config.get(config_id), bool):
            value = config.SWITCH.get(value, value)
        self._set(call, view, config_id, value, lambda: v1.SetConfigOptionResponse(view.options()))

    def _set(
        self, call: Call, view: View, config_id: str, value: Any, answer: Callable[[], Any]
    ) -> None:
        def changed(result: v2.SetConfigOptionResponse) -> Any:
            if result.config_options != view.state.config_options:  # keeps the mode in step
                view.show(v2.ConfigOptionUpdate(result.config_options))
            return answer()

        shape = v2.SetBooleanOptionRequest if isinstance(value, bool) else v2.SetSelectOptionRequest
        params = shape(view.session_id, config_id, value, call.params.meta)
        forward(call, self.agent, v2.SESSION_SET_CONFIG_OPTION.name, params, changed)

    def _active_view(self, session_id: str) -> View:
        if session_id not in self._cwds:
            raise RequestError.session_not_found(session_id)
        return self.agent_side.view_of(session_id)


_HANDLERS: Final[dict[str, Callable[[Down, Call], None]]] = {
    v1.INITIALIZE.name: Down._initialize,
    v1.SESSION_NEW.name: Down._new_session,
    v1.SESSION_LOAD.name: Down._resume,
    v1.SESSION_RESUME.name: Down._resume,
    v1.SESSION_CLOSE.name: Down._close,
    v1.SESSION_DELETE.name: Down._close,
    v1.SESSION_PROMPT.name: Down._prompt,
    v1.SESSION_SET_MODE.name: Down._set_mode,
    v1.SESSION_SET_CONFIG_OPTION.name: Down._set_option,
}
