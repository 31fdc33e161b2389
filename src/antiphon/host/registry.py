"""Which sessions are open in this process, and how they are loaded, closed and deleted."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from weakref import WeakValueDictionary

from antiphon.host.backend import Backend, Caller
from antiphon.host.journal import Journal
from antiphon.host.record import with_setup
from antiphon.host.session import HostedSession
from antiphon.host.validation import invalid
from antiphon.protocol import v2
from antiphon.protocol.call import Call
from antiphon.protocol.errors import INTERNAL_ERROR, RequestError, StoreError
from antiphon.protocol.limits import Limits
from antiphon.rpc.tasks import Tasks
from antiphon.session.settle import abandon_all
from antiphon.session.setup import Setup
from antiphon.store.contract import Claim, Log, SessionMissing, SessionRecord, Store

INTERRUPTED = RequestError(INTERNAL_ERROR, "The agent's process ended during this work")
CLOSE_PATIENCE = 30.0  # seconds for the hooks and the store, before a host stops without them


class Registry:
    """Hold a session's `lock` around any of the methods that take its id."""

    _journal = Journal

    def __init__(self, backend: Backend, store: Store, limits: Limits, linger: float) -> None:
        self.open: dict[str, HostedSession] = {}
        self.store = store
        self.stopping = False
        self._opening = 0
        self._backend = backend
        self._limits = limits
        self._linger = linger
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._unattended: dict[str, asyncio.Task[None]] = {}
        self._tasks = Tasks()

    def lock(self, session_id: str) -> asyncio.Lock:
        return self._locks.setdefault(session_id, asyncio.Lock())

    async def create(self, caller: Caller, setup: v2.NewSessionRequest) -> HostedSession:
        with self._room_for(caller):  # a relayed agent makes its session for the id alone
            session_id = await self._backend.new_session_id(caller, setup)
        return await self._create(session_id, caller, setup)

    async def _create(self, session_id: str, caller: Caller, setup: Setup) -> HostedSession:
        record = SessionRecord(session_id, os.path.normpath(setup.cwd), time.time(), caller.user)
        record = with_setup(record, setup)
        claim = await self._acquire(self.store.create(record), undo=self.store.delete)
        journal = self._journal(self.store, claim, record, Log([], 0))
        imported = isinstance(setup, v2.ResumeSessionRequest)
        try:
            return await self._start(journal, caller, setup, imported=imported)
        except BaseException:
            await self.store.delete(claim)
            raise

    async def resume(self, caller: Caller, setup: v2.ResumeSessionRequest) -> HostedSession:
        record = await self.find_unless_unseen(caller, setup.session_id)
        if record is None:
            return await self._create(setup.session_id, caller, setup)
        if os.path.realpath(setup.cwd) != os.path.realpath(record.cwd):  # RES-1
            raise invalid(f"cwd: the session belongs to {record.cwd}")
        if session := self.open.get(record.id):
            # Joining a session that others use leaves their servers and roots alone.
            users = {c for c in (caller, *session.audience.callers) if not c.guard.watch_only}
            if users == {caller} and (record.id in caller.sessions or not session.tree.working):
                await session.worker.reopen(caller, setup)
                session.journal.record = with_setup(session.journal.record, setup)
            return session
        if caller.guard.watch_only:
            setup.additional_directories = record.additional_directories
        return await self._open_stored(record, caller, setup)

    async def _open_stored(
        self, record: SessionRecord, caller: Caller, setup: Setup
    ) -> HostedSession:
        claim = await self._claim(record.id)
        try:
            journal = await self._load(claim)
            journal.record = with_setup(journal.record, setup)
            return await self._start(journal, caller, setup)
        except BaseException:
            await self.store.release(claim)
            raise

    async def find_unless_unseen(self, caller: Caller, session_id: str) -> SessionRecord | None:
        """Like `find`, but return None for a session that only the backend can have."""
        archive = self._backend.archive
        if archive and await archive.may_hold(caller, session_id):
            return None
        return await self.find(caller, session_id)

    async def find(self, caller: Caller, session_id: str) -> SessionRecord:
        """Return the record of one of the caller's sessions. Other users' do not exist for it."""
        session = self.open.get(session_id)
        record = session.journal.record if session else await self.store.get(session_id)
        if record is None or record.user != caller.user or not caller.guard.shows(record):
            raise RequestError.session_not_found(session_id)
        return record

    async def set_title(
        self, caller: Caller, request: v2.SetSessionTitleRequest, record: SessionRecord | None
    ) -> v2.SetSessionTitleResponse:
        response = await offer_title(self._backend, caller, request, record)
        if record:
            await self._store_title(record.id, response.title)
        return response

    async def _store_title(self, session_id: str, title: str) -> None:
        if session := self.open.get(session_id):
            await session.set_title(title)
            return
        claim = await self._claim(session_id)
        try:
            journal = await self._load(claim)
            try:
                await HostedSession(journal, self._limits).set_title(title)
            finally:
                await journal.close()
        finally:
            await self.store.release(claim)

    async def close(
        self, session: HostedSession, caller: Caller, request: v2.CloseSessionRequest
    ) -> None:
        """Stop the session's work for everybody, and free it unless others are attached."""
        try:
            await self._stop_work(session, request)
        finally:
            self.leave(session, caller)
        if not session.audience.callers:
            await self._unload(session)

    async def _stop_work(self, session: HostedSession, request: v2.CloseSessionRequest) -> None:
        await session.worker.stop(request)

    async def delete(self, session_id: str) -> None:
        if session := self.open.get(session_id):
            for caller in session.audience.callers:  # DEL-1
                caller.sessions.pop(session_id, None)
            await session.worker.stop()
            await self._unload(session, delete=True)
        else:
            await self.store.delete(await self._claim(session_id))

    def leave(self, session: HostedSession, caller: Caller) -> None:
        """Detach a client that is gone. The work goes on, and memory is freed some time after."""
        caller.sessions.pop(session.id, None)
        session.audience.detach(caller)
        if not session.audience.callers and session.id not in self._unattended:
            self._unattended[session.id] = self._tasks.spawn(self._unload_when_quiet(session))

    async def close_all(self) -> None:
        async def shut(session: HostedSession) -> None:
            async with self.lock(session.id):
                await session.worker.stop()
                await self._unload(session)

        closing = [self._tasks.spawn(shut(session)) for session in list(self.open.values())]
        if closing:
            await asyncio.wait(closing, timeout=CLOSE_PATIENCE)
        await self._tasks.close()

    async def _claim(self, session_id: str) -> Claim:
        try:
            return await self._acquire(self.store.claim(session_id), undo=self.store.release)
        except SessionMissing:
            raise RequestError.session_not_found(session_id) from None

    async def _acquire(
        self, claiming: Coroutine[Any, Any, Claim], undo: Callable[[Claim], Awaitable[None]]
    ) -> Claim:
        """A store may grant a claim after we were cancelled, and nobody else would give it up."""
        task = self._tasks.own(claiming)
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            with suppress(StoreError):
                await undo(await task)
            raise

    async def _load(self, claim: Claim) -> Journal:
        record = await self.store.get(claim.session_id)  # afresh, now that nobody else writes it
        assert record
        journal = self._journal(self.store, claim, record, await self.store.read(record.id))
        for ending in abandon_all(journal.tree, INTERRUPTED):  # RES-11
            journal.add(ending, 0)
        return journal

    async def _start(
        self, journal: Journal, caller: Caller, setup: Setup, *, imported: bool = False
    ) -> HostedSession:
        try:
            with self._room_for(caller):
                session = await self._host(journal, caller, setup, imported)
        except BaseException:
            await journal.close(save=False)
            raise
        self.open[session.id] = session
        return session

    async def _host(
        self, journal: Journal, caller: Caller, setup: Setup, imported: bool
    ) -> HostedSession:
        session = HostedSession(journal, self._limits)
        session.imported = imported
        session.worker = await self._backend.open(session, caller, setup)
        return session

    @contextmanager
    def _room_for(self, caller: Caller) -> Iterator[None]:
        if len(self.open) + self._opening >= (limit := caller.guard.max_sessions):
            raise RequestError(INTERNAL_ERROR, f"Over the limit of {limit} open sessions")
        self._opening += 1
        try:
            yield
        finally:
            self._opening -= 1

    async def _unload_when_quiet(self, session: HostedSession) -> None:
        try:
            while not session.audience.callers:
                await asyncio.sleep(self._linger)
                async with self.lock(session.id):
                    if not session.audience.callers and not session.in_use:
                        await session.worker.stop()
                        await self._unload(session)
                        return
        finally:
            self._unattended.pop(session.id, None)

    async def _unload(self, session: HostedSession, *, delete: bool = False) -> None:
        if self.open.get(session.id) is not session:
            return
        del self.open[session.id]
        waiter = self._unattended.pop(session.id, None)
        if waiter and waiter is not asyncio.current_task():
            waiter.cancel()
        for caller in session.audience.callers:
            caller.sessions.pop(session.id, None)
            session.audience.detach(caller)
        try:
            await session.worker.close()
        finally:
            await session.journal.close(save=not delete)
            try:
                if delete:
                    await self.store.delete(session.journal.claim)
            finally:
                with suppress(StoreError):  # a store that is down frees its claims by itself
                    await self.store.release(session.journal.claim)


async def offer_title(
    backend: Backend,
    caller: Caller,
    request: v2.SetSessionTitleRequest,
    record: SessionRecord | None,
) -> v2.SetSessionTitleResponse:
    """A backend that keeps sessions by itself has the last word on a title."""
    if not backend.archive:
        return v2.SetSessionTitleResponse(request.title)
    call = Call(v2.SESSION_SET_TITLE.name, request, lambda _: None)
    response: v2.SetSessionTitleResponse = await backend.archive.change(caller, call, record)
    return response
