"""A v2 client's connection to an agent that opted in to the unstable schema."""

from __future__ import annotations

from typing import Any

from msgspec import structs

from antiphon.host import validation
from antiphon.host.backend import Backend, Caller
from antiphon.host.connection import Connection
from antiphon.host.forking import fork
from antiphon.host.registry import Registry
from antiphon.protocol import unstable, v2
from antiphon.protocol.call import Call
from antiphon.protocol.capabilities import has
from antiphon.protocol.codec import to_json
from antiphon.rpc.tasks import outcome_of


class UnstableConnection(Connection):
    def __init__(self, caller: Caller, backend: Backend, registry: Registry) -> None:
        super().__init__(caller, backend, registry)
        caller.schema = unstable
        caller.client = self._sieve = _Sieve(caller)

    def request(self, call: Call) -> None:
        def answered(outcome: Any) -> None:
            call.finish(self._sieve.without_skills(outcome))

        sifted = call.relayed(call.method, call.params, answered)
        sifted.id = call.id
        super().request(sifted)

    def _pass_on(self, call: Call) -> None:
        """Take the methods that the stable host does not know, which are advertised by now."""
        if isinstance(call.params, unstable.ForkSessionRequest):
            self._fork(call)
        elif call.method in v2.AGENT_METHODS or call.method not in unstable.AGENT_METHODS:
            super()._pass_on(call)
        else:
            self._tasks.answer(call, self._pass_on_if_allowed(call))

    async def _pass_on_if_allowed(self, call: Call) -> Any:
        """Spare an author's handler the checks of login, folders and whose session it is."""
        request = call.params
        if isinstance(request, unstable.SessionOptionsRequest):
            self._check(v2.NewSessionRequest(request.cwd, request.additional_directories))
        if call.method.startswith("session/"):
            await self._backend.admit(self.caller)
            if isinstance(request.session_id, str):
                await self._registry.find(self.caller, request.session_id)

        def send(onward: Call) -> None:
            onward.id = call.id
            self._backend.request(self.caller, onward)

        return await outcome_of(send, call.method, request)

    def _check(self, setup: v2.NewSessionRequest) -> None:
        self.caller.guard.check(v2.SESSION_NEW.name, setup)
        validation.check_setup(self.agent, setup)

    def _fork(self, call: Call) -> None:
        async def create() -> None:
            await self._backend.admit(self.caller)
            session_id = await self._backend.new_session_id(self.caller, setup)
            resume = unstable.ResumeSessionRequest(session_id, **fields)
            async with self._registry.lock(session_id):
                session = await fork(self._registry, self.caller, request.session_id, resume)
            root = session.tree.root
            self.caller.sessions[session_id] = session
            call.finish(
                unstable.ForkSessionResponse(
                    session_id, root.config_options, root.commands, session.meta
                )
            )
            if session.tree.working:  # begun by an `on_open` hook
                self.caller.client.update(v2.SessionNotification(session_id, root.status), None)
            session.audience.attach(self.caller)

        request: unstable.ForkSessionRequest = call.params
        self._refuse_child(request.session_id)
        if isinstance(request.cursor_id, str):
            raise validation.invalid("cursorId: this agent forks only at the end")
        fields = {
            key: getattr(request, key) for key in unstable.NewSessionRequest.__struct_fields__
        }
        setup = unstable.NewSessionRequest(**fields)
        self._check(setup)
        self._changes.answer(call, create(), stoppable=False)


class _Sieve:
    """The `Endpoint` towards a client. It holds back what that client did not advertise."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self.request, self.notify = caller.client.request, caller.client.notify
        self._send = caller.client.update

    def update(self, notification: v2.SessionNotification, frame: bytes | None) -> None:
        update = notification.update
        if type(update) is v2.AvailableCommandsUpdate:
            notification = structs.replace(notification, update=self.without_skills(update))
            frame = None
        suggests = type(update) is v2.UnknownUpdate and update.tag == "prompt_suggestions_update"
        if not suggests or has(self._caller.capabilities, "session.prompt_suggestions"):
            self._send(notification, frame)

    def without_skills(self, message: Any) -> Any:
        commands = getattr(message, "available_commands", None)
        if isinstance(message, dict):  # an author's answer to `session/options`
            commands = message.get("availableCommands")
        if not commands or has(self._caller.capabilities, "session.commands.skill"):
            return message
        kept = [command for command in to_json(commands) if command["type"] != "skill"]
        if isinstance(message, dict):
            return message | {"availableCommands": kept}
        return structs.replace(message, available_commands=kept)
