"""One client's requests, in v2: checked, and passed to a session, the registry or the backend."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from typing import Any, Final

from antiphon.host import validation
from antiphon.host.backend import Backend, Caller
from antiphon.host.joining import join_new, join_resumed
from antiphon.host.listing import list_page
from antiphon.host.registry import Registry
from antiphon.host.session import HostedSession
from antiphon.protocol import v2
from antiphon.protocol.call import Call
from antiphon.protocol.capabilities import has, missing_for_method
from antiphon.protocol.errors import INTERNAL_ERROR, NOT_FOUND, RequestError
from antiphon.protocol.frames import PROMPT
from antiphon.rpc.tasks import Tasks


class Connection:
    """The `Endpoint` behind an initialized client. `agent` is what that client was told."""

    agent: v2.InitializeResponse

    def __init__(self, caller: Caller, backend: Backend, registry: Registry) -> None:
        self.caller = caller
        self._backend = backend
        self._registry = registry
        self._tasks = Tasks()  # stopped when the client leaves
        self._changes = Tasks()  # left to finish, since half a close or delete helps nobody
        self._passed_on: set[Call] = set()  # to the backend, and withdrawn when the client leaves
        self._has_prompted = False

    def request(self, call: Call) -> None:
        try:
            if call.method == PROMPT and self._has_prompted:  # so it may, whatever the params
                self._prompt(call)
                return
            if call.method != "initialize" and missing_for_method(self.agent, call.method):
                raise RequestError.method_not_found(call.method)  # ERR-1
            self.caller.guard.check(call.method, call.params)
            self._has_prompted |= call.method == PROMPT
            _HANDLERS.get(call.method, type(self)._pass_on)(self, call)
        except RequestError as error:
            call.finish(error)

    def notify(self, method: str, params: Any) -> None:
        if self.caller.guard.watch_only:
            return
        if method != "session/cancel":
            self._backend.notify(self.caller, method, params)
        elif session := self.caller.sessions.get(params.session_id):
            session.worker.cancel(params)
        elif session := self._parent_of(params.session_id):
            children = (s.subagents.get(params.session_id) for s in session.tree.states.values())
            if any(child and has(child.capabilities, "cancel") for child in children):  # SUB-6
                session.worker.cancel(params)

    def update(self, notification: Any, frame: bytes | None) -> None:
        """Clients send no updates."""

    async def abandon_requests(self) -> None:
        for call in self._passed_on:
            call.withdraw()
        await self._tasks.close()

    async def close(self) -> None:
        await self.abandon_requests()
        await self._changes.wait()
        for session in list(self.caller.sessions.values()):
            self._registry.leave(session, self.caller)

    def _initialize(self, call: Call) -> None:
        def answered(outcome: Any) -> None:
            if isinstance(outcome, v2.InitializeResponse):
                self.agent = outcome
            call.finish(outcome)

        self.caller.info = call.params.info
        claimed = call.params.capabilities or v2.ClientCapabilities()
        call.params.capabilities = self.caller.guard.capabilities(claimed)
        self.caller.capabilities = call.params.capabilities
        self._backend.initialize(self.caller, call.relayed(call.method, call.params, answered))

    def _pass_on(self, call: Call) -> None:
        self._passed_on = {call, *(other for other in self._passed_on if not other.finished)}
        self._backend.request(self.caller, call)

    def _login(self, call: Call) -> None:
        methods = self.agent.auth_methods or ()
        if call.params.method_id not in [m.method_id for m in methods if type(m) is v2.AgentLogin]:
            raise validation.invalid("methodId: not one of the login methods")  # AUTH-2, AUTH-3
        self._pass_on(call)

    def _parent_of(self, session_id: str) -> HostedSession | None:
        """Return the active session that has `session_id` among its descendants."""
        active = self.caller.sessions.values()
        return next((s for s in active if session_id in s.tree.states and s.id != session_id), None)

    def _refuse_child(self, session_id: str) -> None:
        if session_id not in self.caller.sessions and self._parent_of(session_id):  # SUB-6
            raise validation.invalid("sessionId: this is a subagent's session")

    def _active(self, session_id: str) -> HostedSession:
        if session := self.caller.sessions.get(session_id):
            return session
        self._refuse_child(session_id)
        raise RequestError.session_not_found(session_id)  # ERR-3

    def _prompt(self, call: Call) -> None:
        request = call.params
        session = self._active(request.session_id)
        if len(request.prompt) != 1 or type(request.prompt[0]) is not v2.TextContent:
            validation.check_prompt(self.agent, request, session.journal.record.cwd)
        if self._registry.stopping and request.idempotency_key not in session.journal.keys:
            raise RequestError(INTERNAL_ERROR, "The server is stopping")
        session.prompt(call)

    def _set_config_option(self, call: Call) -> None:
        if isinstance(call.params, v2.UnknownSetConfigOptionRequest):  # ERR-2
            raise validation.invalid(f"type: {call.params.tag[:80]!r} is not supported")
        self._active(call.params.session_id).worker.request(call)

    def _cancel_item(self, call: Call) -> None:
        session_id = call.params.session_id
        session = self._parent_of(session_id) or self._active(session_id)
        validation.check_cancellable(session.tree.states[session_id], call.params)
        session.worker.request(call)

    def _new(self, call: Call) -> None:
        async def create() -> None:
            await self._backend.admit(self.caller)
            join_new(await self._registry.create(self.caller, call.params), self.caller, call)

        validation.check_setup(self.agent, call.params)
        self.caller.creating = call
        self._tasks.answer(call, create())

    def _resume(self, call: Call) -> None:
        async def resume() -> None:
            async with self._registry.lock(call.params.session_id):
                await self._backend.admit(self.caller)
                session = await self._registry.resume(self.caller, call.params)
                try:
                    await session.journal.flush()  # so that the list shows its new roots
                    await join_resumed(session, self.caller, call)
                except BaseException:  # RES-6: a failed resume leaves no active session
                    self._registry.leave(session, self.caller)
                    raise

        self._refuse_child(call.params.session_id)
        validation.check_setup(self.agent, call.params)
        # Half a replay would end a session that was active before, with prompts still open.
        stoppable = call.params.session_id not in self.caller.sessions
        self._tasks.answer(call, resume(), stoppable=stoppable)

    def _list(self, call: Call) -> None:
        async def page() -> v2.ListSessionsResponse:
            await self._backend.admit(self.caller)
            archive = self._backend.archive
            listed = await list_page(self._registry.store, archive, self.caller, call.params)
            listed.sessions = list(filter(self.caller.guard.shows, listed.sessions))
            return listed

        self._tasks.answer(call, page())

    def _set_title(self, call: Call) -> None:
        async def set_title(session_id: str) -> v2.SetSessionTitleResponse:
            await self._backend.admit(self.caller)
            record = await self._registry.find_unless_unseen(self.caller, session_id)
            return await self._registry.set_title(self.caller, call.params, record)

        call.params.title = validation.clean_title(call.params.title)
        self._change(call, set_title)

    def _close(self, call: Call) -> None:
        async def close(session_id: str) -> v2.Empty:
            if session := active or self.caller.sessions.pop(session_id, None):
                if self.caller.guard.watch_only:
                    self._registry.leave(session, self.caller)
                else:
                    await self._registry.close(session, self.caller, call.params)
            return v2.Empty()  # CLOSE-3

        self._change(call, close)
        # At once, so that a prompt sent behind the close finds the session gone.
        active = self.caller.sessions.pop(call.params.session_id, None)

    def _delete(self, call: Call) -> None:
        async def delete(session_id: str) -> v2.Empty:
            await self._backend.admit(self.caller)
            try:
                if record := await self._registry.find_unless_unseen(self.caller, session_id):
                    await self._registry.delete(session_id)
                if archive := self._backend.archive:
                    await archive.change(self.caller, call, record)
            except RequestError as error:
                if error.code != NOT_FOUND:
                    raise
            return v2.Empty()

        self._change(call, delete)

    def _change(self, call: Call, change: Callable[[str], Coroutine[Any, Any, Any]]) -> None:
        async def locked() -> Any:
            async with self._registry.lock(call.params.session_id):
                return await change(call.params.session_id)

        self._refuse_child(call.params.session_id)
        self._changes.answer(call, locked(), stoppable=False)


_HANDLERS: Final[dict[str, Callable[[Connection, Call], None]]] = {
    "initialize": Connection._initialize,
    "auth/login": Connection._login,
    "session/new": Connection._new,
    "session/list": Connection._list,
    "session/resume": Connection._resume,
    "session/close": Connection._close,
    "session/delete": Connection._delete,
    "session/set_title": Connection._set_title,
    "session/set_config_option": Connection._set_config_option,
    "session/prompt": Connection._prompt,
    "tool_call/cancel": Connection._cancel_item,
    "terminal/cancel": Connection._cancel_item,
}
