"""Answers the host from an author's declarations."""

from __future__ import annotations

from typing import Any
from weakref import WeakSet

from antiphon.agent.context import Context
from antiphon.agent.declarations import Declarations
from antiphon.agent.lifespan import Lifespan
from antiphon.agent.worker import SessionWorker
from antiphon.host.backend import Caller
from antiphon.host.session import HostedSession
from antiphon.protocol import v2
from antiphon.protocol.call import Call
from antiphon.protocol.capabilities import has
from antiphon.protocol.codec import checked
from antiphon.protocol.errors import InvalidValue, Refused, RequestError
from antiphon.protocol.opt_in import advertising
from antiphon.rpc.extensions import called
from antiphon.rpc.tasks import Tasks
from antiphon.session.ids import new_session_id
from antiphon.session.setup import Setup


class HandlerBackend:
    archive = None

    def __init__(self, declared: Declarations) -> None:
        self._declared = declared
        self._lifespan = Lifespan(declared.on_start, declared.on_stop)
        self._tasks = Tasks()
        self._logged_in: WeakSet[Caller] = WeakSet()

    async def start(self) -> None:
        await self._lifespan.start()

    async def close(self) -> None:
        await self._tasks.close()
        await self._lifespan.stop()

    def initialize(self, caller: Caller, call: Call) -> None:
        declared = self._declared
        capabilities = v2.AgentCapabilities(declared.capabilities)
        response = v2.InitializeResponse(2, declared.info, capabilities)
        if declared.auth_methods or declared.auth_status:
            capabilities.auth = v2.AgentAuthCapabilities(status=v2.Supported())
            terminal = has(caller.capabilities, "auth.terminal")  # AUTH-3
            response.auth_methods = [
                m for m in declared.auth_methods if terminal or not isinstance(m, v2.TerminalLogin)
            ]
        if caller.schema is not v2:
            response.capabilities = advertising(capabilities, declared.unstable)
        call.finish(response)

    def request(self, caller: Caller, call: Call) -> None:
        context = Context(caller, call)
        if call.method == "auth/status":
            self._tasks.answer(call, self._status(caller))
        elif call.method in ("auth/login", "auth/logout"):
            self._tasks.answer(call, self._change_login(caller, call, context))
        else:
            self._declared.extensions.request(self._tasks, call, context)

    def notify(self, caller: Caller, method: str, params: Any) -> None:
        self._declared.extensions.notify(self._tasks, method, params, Context(caller))

    async def admit(self, caller: Caller) -> None:
        if (await self._status(caller)).state == "unauthenticated":
            raise RequestError.auth_required()

    async def new_session_id(self, caller: Caller, setup: v2.NewSessionRequest) -> str:
        return new_session_id()

    async def open(self, session: HostedSession, caller: Caller, setup: Setup) -> SessionWorker:
        worker = SessionWorker(self._declared, session, caller, setup)
        await worker.open()
        try:
            await worker.apply_initial_options(setup)
        except BaseException:
            await worker.close()
            raise
        return worker

    async def _status(self, caller: Caller) -> v2.AuthStatus:
        if self._declared.auth_status:
            status = await called(self._declared.auth_status, Context(caller))
        elif self._declared.auth_methods:
            status = caller in self._logged_in
        else:
            return v2.AuthStatus("not_required")
        if isinstance(status, bool):
            return v2.AuthStatus("authenticated" if status else "unauthenticated")
        if not isinstance(status, v2.AuthStatus):
            found = type(status).__name__  # not the value, which may be a key
            raise InvalidValue(f"on_auth_status must return a bool or an AuthStatus, not {found}")
        return checked(status)

    async def _change_login(self, caller: Caller, call: Call, context: Context) -> v2.Empty:
        before = await self._status(caller)
        if call.method == "auth/logout":
            self._logged_in.discard(caller)
            for hook in self._declared.on_logout:
                await called(hook, context)
        else:
            try:
                if await called(self._declared.logins[call.params.method_id], context) is False:
                    raise Refused
            except Refused:  # AUTH-2
                raise RequestError.auth_required("The login failed or was abandoned") from None
            self._logged_in.add(caller)
        if (status := await self._status(caller)) != before:  # AUTH-6
            caller.client.notify(v2.AUTH_STATUS_UPDATE.name, status)
        return v2.Empty()
