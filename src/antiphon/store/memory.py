"""Sessions that last as long as the process."""

from __future__ import annotations

import asyncio
import heapq
from collections.abc import Mapping, Sequence
from typing import ClassVar

from antiphon.store.contract import (
    Claim,
    ClaimLost,
    Entry,
    Log,
    SessionBusy,
    SessionExists,
    SessionMissing,
    SessionRecord,
)


class _Stored:
    def __init__(self, record: SessionRecord) -> None:
        self.record = record
        self.fence = 0
        self.claimed = False
        self.parts: dict[str, Entry] = {}
        self.entries: list[Entry] = []
        self.position = 0
        self.letters: list[bytes] = []
        self.changed: asyncio.Event | None = None

    async def change(self) -> None:
        self.changed = self.changed or asyncio.Event()
        await self.changed.wait()

    def wake(self) -> None:
        if self.changed:
            self.changed.set()
            self.changed = None


class MemoryStore:
    """The `Store` for `store=":memory:"`. It keeps entries as they are, without encoding them."""

    shared: ClassVar[bool] = False

    def __init__(self) -> None:
        self._sessions: dict[str, _Stored] = {}
        self._fence = 0

    async def create(self, record: SessionRecord) -> Claim:
        if record.id in self._sessions:
            raise SessionExists.of(record.id)
        self._sessions[record.id] = _Stored(record)
        return await self.claim(record.id)

    async def get(self, session_id: str) -> SessionRecord | None:
        stored = self._sessions.get(session_id)
        return stored.record if stored else None

    async def page(
        self, *, user: str | None, cwd: str | None, before: tuple[float, str] | None, limit: int
    ) -> Sequence[SessionRecord]:
        matches = (
            record
            for record in (stored.record for stored in self._sessions.values())
            if user in (None, record.user)
            and cwd in (None, record.cwd)
            and (before is None or (record.updated_at, record.id) < before)
        )
        return heapq.nlargest(limit, matches, key=lambda record: (record.updated_at, record.id))

    async def claim(self, session_id: str) -> Claim:
        stored = self._find(session_id)
        if stored.claimed:
            raise SessionBusy.of(session_id)
        stored.claimed = True
        stored.fence = self._fence = self._fence + 1
        return Claim(session_id, stored.fence)

    async def release(self, claim: Claim) -> None:
        stored = self._sessions.get(claim.session_id)
        if stored and stored.fence == claim.fence:
            stored.claimed = False
            stored.wake()

    async def append(self, claim: Claim, entry: Entry, record: SessionRecord | None = None) -> int:
        stored = self._held(claim)
        stored.entries.append(entry)
        stored.position += 1
        if record:
            stored.record = record
        if stored.changed:
            stored.wake()
        return stored.position

    async def compact(self, claim: Claim, parts: Mapping[str, Entry], *, wipe: bool) -> None:
        stored = self._held(claim)
        stored.parts |= parts
        stored.entries.clear()

    async def delete(self, claim: Claim) -> None:
        self._held(claim).wake()
        del self._sessions[claim.session_id]

    async def read(self, session_id: str, after: int = 0) -> Log:
        stored = self._find(session_id)
        compacted = stored.position - len(stored.entries)
        if after == 0 or after < compacted:
            return Log(stored.entries.copy(), stored.position, stored.parts.copy())
        return Log(stored.entries[after - compacted :], stored.position)

    async def follow(self, session_id: str, after: int) -> Log:
        while (stored := self._find(session_id)).position <= after:
            await stored.change()
        return await self.read(session_id, after)

    async def post(self, session_id: str, letter: bytes) -> None:
        stored = self._find(session_id)
        stored.letters.append(letter)
        stored.wake()

    async def receive(self, claim: Claim) -> Sequence[bytes]:
        while not (stored := self._held(claim)).letters:
            await stored.change()
        letters, stored.letters = stored.letters, []
        return letters

    async def close(self) -> None:
        for session_id, stored in self._sessions.items():
            await self.release(Claim(session_id, stored.fence))

    def _find(self, session_id: str) -> _Stored:
        if session_id not in self._sessions:
            raise SessionMissing.of(session_id)
        return self._sessions[session_id]

    def _held(self, claim: Claim) -> _Stored:
        stored = self._sessions.get(claim.session_id)
        if not stored or not stored.claimed or stored.fence != claim.fence:
            raise ClaimLost.of(claim.session_id)
        return stored
