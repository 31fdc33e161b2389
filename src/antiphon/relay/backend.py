"""Answers the host by asking another agent."""

from __future__ import annotations

from contextlib import suppress
from secrets import token_hex
from typing import Any, Final

from antiphon import __version__
from antiphon.host.backend import Caller
from antiphon.host.session import HostedSession
from antiphon.protocol import v2
from antiphon.protocol.call import Call
from antiphon.protocol.errors import RequestError
from antiphon.relay.archive import AgentArchive
from antiphon.relay.names import session_id_in
from antiphon.relay.run import Run
from antiphon.relay.upstream import Launch, Upstream
from antiphon.relay.worker import RelayWorker
from antiphon.rpc.tasks import Tasks
from antiphon.session.setup import Setup
from antiphon.store.contract import Store

# No terminal login and no editor files: clients come and go, and are on other machines.
_SHARED_OFFER: Final = v2.InitializeRequest(
    2,
    v2.Implementation("antiphon", __version__),
    v2.ClientCapabilities(elicitation=v2.ElicitationCapabilities(v2.Supported(), v2.Supported())),
)


class RelayBackend:
    def __init__(self, launch: Launch, store: Store, *, shared: bool) -> None:
        self.archive = AgentArchive(store, self._running)
        self._launch = launch
        self._store = store
        self._shared = shared
        self._upstreams: dict[str, Upstream] = {}  # by user, since login belongs to a connection
        self._created: dict[str, tuple[Run, str]] = {}  # with the agent's id, until they open
        self._tasks = Tasks()

    async def start(self) -> None:
        """The agent starts with its first client, whose capabilities it has to be told."""

    async def close(self) -> None:
        await self._tasks.close()
        for upstream in self._upstreams.values():
            self._tasks.spawn(upstream.close())
        await self._tasks.wait()

    def initialize(self, caller: Caller, call: Call) -> None:
        async def introduce() -> None:
            offer = _SHARED_OFFER if self._shared else call.params
            upstream = self._upstreams.get(caller.user)
            if upstream and upstream.offer != offer and _serves_only(upstream, caller):
                await self._upstreams.pop(caller.user).close()  # INIT-7: the last offer counts
            fresh = Upstream(self._launch, self._store, offer)
            upstream = self._upstreams.setdefault(caller.user, fresh)
            run = await upstream.running()
            # Unstable capabilities, which we could not honour, did not survive being read.
            call.finish(run.link.response)
            upstream.welcome(caller, run)

        self._tasks.answer(call, introduce())

    def request(self, caller: Caller, call: Call) -> None:
        async def restart_first() -> None:
            try:
                (await self._running(caller)).send(call, caller)
            except Exception as error:
                call.finish(error)

        _check_session(caller, call.params, self._shared)
        if run := self._upstreams[caller.user].current:
            run.send(call, caller)
        else:
            self._tasks.spawn(restart_first())

    def notify(self, caller: Caller, method: str, params: Any) -> None:
        if run := self._upstreams[caller.user].current:
            with suppress(RequestError):
                _check_session(caller, params, self._shared)
                run.tell(method, params)

    async def admit(self, caller: Caller) -> None:
        """The agent says for itself when it wants a login."""

    async def new_session_id(self, caller: Caller, setup: v2.NewSessionRequest) -> str:
        run = await self._running(caller)
        ours = theirs = await run.create(setup, caller)
        if await self._store.get(theirs) or theirs in self._created:
            ours = f"{theirs}-{token_hex(6)}"
        self._created[ours] = run, theirs
        return ours

    async def open(self, session: HostedSession, caller: Caller, setup: Setup) -> RelayWorker:
        worker = RelayWorker(self._upstreams[caller.user], session, setup)
        if isinstance(setup, v2.NewSessionRequest):
            await worker.take_created(*self._created.pop(session.id))
        elif session.imported:
            await worker.import_session()
        elif not caller.guard.watch_only:
            await worker.reopen(caller, setup)
        return worker

    async def _running(self, caller: Caller) -> Run:
        return await self._upstreams[caller.user].running()


def _serves_only(upstream: Upstream, caller: Caller) -> bool:
    run = upstream.current
    return not (run and run.routes) and all(c.peer is caller.peer for c in upstream.clients.callers)


def _check_session(caller: Caller, params: Any, shared: bool) -> None:
    """An extension must not be a way to other users' sessions, which the agent can all reach."""
    session_id = session_id_in(params)
    active = (session.tree.states for session in caller.sessions.values())
    if shared and session_id and not any(session_id in states for states in active):
        raise RequestError.session_not_found(session_id)
