"""The registry of a server that shares its store: it opens a session whoever owns it."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from antiphon.host.backend import Caller
from antiphon.host.journal import Journal
from antiphon.host.registry import Registry
from antiphon.host.session import HostedSession
from antiphon.host.shared.journal import NO_CLAIM, SharedJournal
from antiphon.host.shared.seat import Seat, Site
from antiphon.protocol import v2
from antiphon.protocol.errors import RequestError
from antiphon.protocol.model import Method, Params, Result
from antiphon.rpc.tasks import outcome_of
from antiphon.session.setup import Setup
from antiphon.store.contract import SessionBusy, SessionMissing, SessionRecord


class SharedRegistry(Registry):
    _journal = SharedJournal

    async def resume(self, caller: Caller, setup: v2.ResumeSessionRequest) -> HostedSession:
        seat = await super().resume(caller, setup)
        assert isinstance(seat, Seat)
        seat.remember(caller, setup)
        return seat

    async def set_title(
        self, caller: Caller, request: v2.SetSessionTitleRequest, record: SessionRecord | None
    ) -> v2.SetSessionTitleResponse:
        if not record:
            return await super().set_title(caller, request, record)
        async with self._visit(record.id, caller) as seat:
            return await _ask(seat, v2.SESSION_SET_TITLE, request)

    async def delete(self, session_id: str) -> None:
        async with self._visit(session_id) as seat:
            for caller in seat.audience.callers:  # DEL-1
                caller.sessions.pop(session_id, None)
            await self._stop_work(seat, v2.CloseSessionRequest(session_id))
            await _ask(seat, v2.SESSION_DELETE, v2.DeleteSessionRequest(session_id))

    async def _stop_work(self, session: HostedSession, request: v2.CloseSessionRequest) -> None:
        await _ask(session, v2.SESSION_CLOSE, request)

    async def _open_stored(
        self, record: SessionRecord, caller: Caller, setup: Setup
    ) -> HostedSession:
        try:
            return await super()._open_stored(record, caller, setup)
        except SessionBusy:
            return await self._start(await self._replica(record.id), caller, setup)

    async def _host(
        self, journal: Journal, caller: Caller, setup: Setup, imported: bool
    ) -> HostedSession:
        assert isinstance(journal, SharedJournal)
        seat = self._seat(journal)
        seat.imported = imported
        seat.remember(caller, setup)
        await seat.start()
        return seat

    @asynccontextmanager
    async def _visit(
        self, session_id: str, caller: Caller | None = None
    ) -> AsyncIterator[HostedSession]:
        """Take a seat for one request, unless there is one."""
        if session := self.open.get(session_id):
            yield session
            return
        seat = self._seat(await self._replica(session_id))
        if caller:
            seat.remember(caller, v2.ResumeSessionRequest(session_id, seat.journal.record.cwd))
        await seat.start()
        try:
            yield seat
        finally:
            await seat.close()

    async def _replica(self, session_id: str) -> SharedJournal:
        try:
            if record := await self.store.get(session_id):
                log = await self.store.read(session_id)
                return SharedJournal(self.store, NO_CLAIM, record, log)
        except SessionMissing:
            pass
        raise RequestError.session_not_found(session_id)

    def _seat(self, journal: SharedJournal) -> Seat:
        def forget(seat: Seat) -> None:
            self._tasks.spawn(self._unload(seat))

        parts = self.store, self._backend, self._limits, self._linger
        return Seat(journal, Site(*parts, lambda: self.stopping, forget))


async def _ask(seat: HostedSession, method: Method[Params, Result], params: Params) -> Result:
    result: Result = await outcome_of(seat.worker.request, method.name, params)
    return result
