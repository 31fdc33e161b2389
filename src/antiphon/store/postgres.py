"""Sessions in PostgreSQL, which several servers share."""

from __future__ import annotations

import asyncio
import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, ClassVar
from weakref import WeakValueDictionary

from antiphon.extras import needs_extra
from antiphon.protocol.codec import encode
from antiphon.protocol.errors import StoreError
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
from antiphon.store.rows import UNREADABLE, pack, record_of, unpack

with needs_extra("postgres", "A PostgreSQL store"):
    from antiphon.store import postgres_schema as sql
    from antiphon.store.postgres_link import RETRY_AFTER, Address, Link, Unavailable


@dataclass
class _Held:
    claim: Claim
    position: int
    """Each write names it, so an append whose answer was lost cannot be applied twice."""
    letters: dict[int, bytes] = field(default_factory=dict)
    """Kept from before they are deleted until they are returned, so none is lost in between."""


class PostgresStore:
    """The `Store` for a `postgresql://` URL.

    A server that is stopped or cut off keeps its sessions for `lease` seconds. While the database
    is down, `follow` and `receive` wait and everything else fails at once.
    """

    shared: ClassVar[bool] = True

    def __init__(self, url: str, *, lease: float = 10, pool_size: int = 8) -> None:
        if given := re.search(r"(?<=[?&])lease=([1-9]\d{0,4}(?:\.\d+)?)(&|$)", url):  # not libpq's
            url, lease = url.replace(given[0], "").rstrip("?&"), float(given[1])
        self._address = Address(url)
        self._lease = lease
        self._pool_size = pool_size
        self._open_link: Link | None = None
        self._held: dict[str, _Held] = {}
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._followed: dict[str, tuple[int, asyncio.Event]] = {}  # briefly, from call to call
        self._unreleased: set[str] = set()  # perhaps still ours in the database, though not here

    def __repr__(self) -> str:
        return f"PostgresStore('{self._address}')"

    async def create(self, record: SessionRecord) -> Claim:
        async with self._lock(record.id):
            rows = await self._take(sql.CREATE, record.id, **_columns(record))
            if not rows:
                raise SessionExists.of(record.id)
            return self._hold(record.id, *rows[0])

    async def get(self, session_id: str) -> SessionRecord | None:
        records = await self._records("WHERE id = %(id)s", id=pack(session_id))
        return records[0] if records else None

    async def page(
        self, *, user: str | None, cwd: str | None, before: tuple[float, str] | None, limit: int
    ) -> Sequence[SessionRecord]:
        conditions = ["true"]
        values: dict[str, object] = {"limit": limit}
        for column, value in (("username", user), ("cwd", cwd)):
            if value is not None:
                conditions.append(f"sha256({column}) = sha256(%({column})s)")
                values[column] = pack(value)
        if before:
            conditions.append("(updated_at, id) < (%(time)s::float8, %(id)s)")
            values |= {"time": before[0], "id": pack(before[1])}
        order = "ORDER BY updated_at DESC, id DESC LIMIT %(limit)s"
        return await self._records(f"WHERE {' AND '.join(conditions)} {order}", **values)

    async def claim(self, session_id: str) -> Claim:
        async with self._lock(session_id):
            held = self._held.get(session_id)
            rows = await self._take(sql.CLAIM, session_id, fence=held.claim.fence if held else 0)
            if not rows:
                raise SessionMissing.of(session_id)
            if rows[0][1] is None:
                raise SessionBusy.of(session_id, fence=rows[0][0])
            return self._hold(session_id, *rows[0])

    async def release(self, claim: Claim) -> None:
        async with self._lock(claim.session_id):
            with suppress(ClaimLost, Unavailable):
                self._drop(self._holding(claim))
                await self._release(claim.session_id)

    async def append(self, claim: Claim, entry: Entry, record: SessionRecord | None = None) -> int:
        body = entry.to_bytes()
        async with self._lock(claim.session_id):
            held = self._holding(claim)
            if not await self._run_held(sql.APPEND, held, body=body, **_columns(record)):
                # An append that seemed to fail may have landed. If it was not this same entry,
                # the owner's idea of the log is wrong, and it must claim and read again.
                await self._fenced(sql.WAS_APPENDED, held, body=body)
            held.position += 1
            return held.position

    async def compact(self, claim: Claim, parts: Mapping[str, Entry], *, wipe: bool) -> None:
        """Replaced rows are gone at once, but leave the server's files only as it vacuums."""
        names, bodies = list(map(pack, parts)), [part.to_bytes() for part in parts.values()]
        async with self._lock(claim.session_id):
            await self._fenced(sql.COMPACT, self._holding(claim), names=names, bodies=bodies)

    async def delete(self, claim: Claim) -> None:
        async with self._lock(claim.session_id):
            held = self._holding(claim)
            await self._fenced(sql.DELETE, held)
            self._drop(held)

    async def read(self, session_id: str, after: int = 0) -> Log:
        rows = await self._run(sql.READ, session_id, after=after)
        if not rows:
            raise SessionMissing.of(session_id)
        (position, compacted, _, _), *rest = rows
        with self._decoding():
            log = Log([Entry.from_bytes(body) for at, _, _, body in rest if at], position)
            if after == 0 or after < compacted:
                log.parts = {
                    unpack(name): Entry.from_bytes(body) for at, _, name, body in rest if not at
                }
        return log

    async def follow(self, session_id: str, after: int) -> Log:
        position, news = self._followed.pop(session_id, (None, None))
        if news and position == after:  # a read now would find nothing
            await news.wait()
        while True:
            news = self._link.signal(_topics(session_id)["log"])
            try:
                if (log := await self.read(session_id, after)).position > after:
                    self._followed[session_id] = log.position, news
                    asyncio.get_running_loop().call_later(1, self._followed.pop, session_id, None)
                    return log
                await news.wait()
            except Unavailable:
                await asyncio.sleep(RETRY_AFTER)

    async def post(self, session_id: str, letter: bytes) -> None:
        if not await self._run(sql.POST, session_id, body=letter):
            raise SessionMissing.of(session_id)

    async def receive(self, claim: Claim) -> Sequence[bytes]:
        while True:
            held = self._holding(claim)
            news = self._link.signal(_topics(claim.session_id)["mail"])
            try:
                rows = await self._fenced(sql.LETTERS, held)
                held.letters |= {number: body for number, body in rows if number}
                if held.letters:
                    await self._fenced(sql.TAKE_LETTERS, held, numbers=list(held.letters))
                    letters, held.letters = held.letters, {}
                    return list(letters.values())
                await news.wait()
            except Unavailable:
                await asyncio.sleep(RETRY_AFTER)

    async def close(self) -> None:
        self._held.clear()
        self._unreleased.clear()
        link, self._open_link = self._open_link, None
        if link:
            await link.close()

    @property
    def _link(self) -> Link:
        self._open_link = self._open_link or Link(self._address, self._lease, self._pool_size)
        return self._open_link

    def _lock(self, session_id: str) -> asyncio.Lock:
        return self._locks.setdefault(session_id, asyncio.Lock())

    async def _run(self, statement: str, session_id: str, **values: object) -> list[Any]:
        values |= {"id": pack(session_id), "me": self._link.me, **_topics(session_id)}
        return await self._link.run(statement, values)

    async def _run_held(self, statement: str, held: _Held, **values: object) -> list[Any]:
        session_id, fence = held.claim.session_id, held.claim.fence
        return await self._run(statement, session_id, fence=fence, position=held.position, **values)

    async def _fenced(self, statement: str, held: _Held, **values: object) -> list[Any]:
        """Run a statement that returns no rows if the claim is void."""
        if rows := await self._run_held(statement, held, **values):
            return rows
        self._drop(held)
        raise ClaimLost.of(held.claim.session_id)

    async def _records(self, clauses: str, **values: object) -> list[SessionRecord]:
        rows = await self._link.run(f"{sql.RECORDS} {clauses}", values)
        with self._decoding():
            return [record_of(row) for row in rows]

    @contextmanager
    def _decoding(self) -> Iterator[None]:
        try:
            yield
        except UNREADABLE as error:
            raise StoreError(self._address.explain(f"a row is damaged ({error})")) from error

    async def _take(self, statement: str, session_id: str, **values: object) -> list[Any]:
        try:
            return await self._run(statement, session_id, **values)
        except (Unavailable, asyncio.CancelledError):  # it may be ours without our knowing
            self._release_later(session_id)
            raise

    def _hold(self, session_id: str, fence: int, position: int) -> Claim:
        held = self._held[session_id] = _Held(Claim(session_id, fence), position)
        return held.claim

    def _holding(self, claim: Claim) -> _Held:
        held = self._held.get(claim.session_id)
        if not held or held.claim != claim:
            raise ClaimLost.of(claim.session_id)
        return held

    def _drop(self, held: _Held) -> None:
        session_id = held.claim.session_id
        if self._held.get(session_id) is held:
            del self._held[session_id]
            self._link.wake(_topics(session_id)["mail"])
            self._release_later(session_id)

    def _release_later(self, session_id: str) -> None:
        if self._open_link and session_id not in self._unreleased:
            self._unreleased.add(session_id)
            self._open_link.tasks.spawn(self._keep_releasing(session_id))

    async def _keep_releasing(self, session_id: str) -> None:
        while session_id in self._unreleased:
            try:
                async with self._lock(session_id):
                    await self._release(session_id)
            except StoreError:
                await asyncio.sleep(RETRY_AFTER)

    async def _release(self, session_id: str) -> None:
        if session_id in self._unreleased and session_id not in self._held:
            await self._run(sql.RELEASE, session_id)
        self._unreleased.discard(session_id)


def _topics(session_id: str) -> dict[str, str]:
    digest = hashlib.blake2s(pack(session_id), digest_size=12).hexdigest()
    return {"log": f"log {digest}", "mail": f"mail {digest}"}


def _columns(record: SessionRecord | None) -> dict[str, object]:
    return {
        "user": record and pack(record.user),
        "cwd": record and pack(record.cwd),
        "updated_at": record and float(record.updated_at),
        "record": record and encode(record),
    }
