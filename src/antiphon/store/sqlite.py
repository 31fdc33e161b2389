"""Sessions in one SQLite file, which several processes may share."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from sqlite3 import Connection
from typing import Any, ClassVar, Final

from antiphon.protocol.codec import encode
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
from antiphon.store.rows import pack, record_of, unpack
from antiphon.store.sqlite_file import SqliteFile, padded
from antiphon.store.sqlite_log import Tail, drop_log, end_of_log, read_log
from antiphon.store.sqlite_owners import Owners

POLL_INTERVAL: Final = 0.05  # SQLite cannot tell one process what another wrote

_RECORDS: Final = "SELECT id, user, cwd, record FROM sessions"


class SqliteStore:
    """The default `Store`.

    What it has committed survives the death of the process. With `power_safe` it also survives a
    power cut, at the price of waiting for the disk in every commit.
    """

    shared: ClassVar[bool] = False

    def __init__(self, path: str | os.PathLike[str], *, power_safe: bool = False) -> None:
        # Resolved, so that every name of the file leads to the same owners.
        self.path = Path(os.path.realpath(os.path.expanduser(path)))
        self._file = SqliteFile(self.path, power_safe=power_safe)
        self._owners = Owners(Path(f"{self.path}-owners"))
        self._tails: dict[Claim, Tail] = {}  # of the claims that we hold
        self._fence = 0

    def __repr__(self) -> str:
        return f"SqliteStore({str(self.path)!r})"

    async def create(self, record: SessionRecord) -> Claim:
        def insert(db: Connection) -> tuple[Claim, Tail]:
            if not db.execute(
                "INSERT INTO sessions (id, user, cwd, updated_at, record) VALUES (?, ?, ?, ?, ?)"
                " ON CONFLICT DO NOTHING",
                (pack(record.id), *_columns(record)),
            ).rowcount:
                raise SessionExists.of(record.id)
            return self._take(db, record.id)

        return self._hold(*await self._file.run(insert, write=True))

    async def get(self, session_id: str) -> SessionRecord | None:
        records = await self._records("WHERE id = ?", [pack(session_id)])
        return records[0] if records else None

    async def page(
        self, *, user: str | None, cwd: str | None, before: tuple[float, str] | None, limit: int
    ) -> Sequence[SessionRecord]:
        conditions = ["1"]
        values: list[object] = []
        for column, value in (("user", user), ("cwd", cwd)):
            if value is not None:
                conditions.append(f"{column} = ?")
                values.append(pack(value))
        if before:
            conditions.append("(updated_at, id) < (?, ?)")
            values += before[0], pack(before[1])
        return await self._records(
            f"WHERE {' AND '.join(conditions)} ORDER BY updated_at DESC, id DESC LIMIT ?",
            [*values, limit],
        )

    async def claim(self, session_id: str) -> Claim:
        return self._hold(*await self._file.run(lambda db: self._take(db, session_id), write=True))

    async def release(self, claim: Claim) -> None:
        if self._tails.pop(claim, None):  # first, so that a failed write lets us claim again
            free = "UPDATE sessions SET owner = NULL WHERE id = ? AND fence = ? AND owner = ?"
            values = pack(claim.session_id), claim.fence, self._owners.me
            await self._file.run(lambda db: db.execute(free, values), write=True)

    async def append(self, claim: Claim, entry: Entry, record: SessionRecord | None = None) -> int:
        line = entry.to_bytes()
        if not record and (tail := self._tails.get(claim)):
            statement, values, tail = tail.append(line)
            if self._file.try_write(statement, values):
                self._tails[claim] = tail
                return tail.position

        def insert(db: Connection) -> Tail:
            key = self._held(db, claim)
            statement, values, tail = self._tails[claim].append(line)
            db.execute(statement, values)
            if record:
                db.execute(
                    "UPDATE sessions SET user = ?, cwd = ?, updated_at = ?, record = ?"
                    " WHERE key = ?",
                    (*_columns(record), key),
                )
            return tail

        tail = self._tails[claim] = await self._file.run(insert, write=True)
        return tail.position

    async def compact(self, claim: Claim, parts: Mapping[str, Entry], *, wipe: bool) -> None:
        def rewrite(db: Connection) -> Tail:
            key, position = self._held(db, claim), self._tails[claim].position
            drop_log(db, key)
            db.executemany(
                "REPLACE INTO parts VALUES (?, ?, ?)",
                ((key, pack(name), padded(part.to_bytes())) for name, part in parts.items()),
            )
            db.execute("UPDATE sessions SET compacted = ? WHERE key = ?", (position, key))
            return Tail(self._tails[claim].holder, position)

        self._tails[claim] = await self._file.run(rewrite, write=True)
        if wipe:
            await self._file.wipe()

    async def delete(self, claim: Claim) -> None:
        def remove(db: Connection) -> None:
            key = self._held(db, claim)
            drop_log(db, key)
            db.execute("DELETE FROM parts WHERE session = ?", (key,))
            db.execute("DELETE FROM letters WHERE session = ?", (key,))
            db.execute("DELETE FROM sessions WHERE key = ?", (key,))

        await self._file.run(remove, write=True)
        self._tails.pop(claim, None)
        await self._file.wipe()

    async def read(self, session_id: str, after: int = 0) -> Log:
        def select(db: Connection) -> Log:
            key, compacted = _find(db, session_id, "key, compacted")
            log = read_log(db, key, compacted, after)
            if after == 0 or after < compacted:
                parts = db.execute("SELECT name, body FROM parts WHERE session = ?", (key,))
                log.parts = {unpack(name): Entry.from_bytes(body) for name, body in list(parts)}
            return log

        return await self._file.run(select, write=False)

    async def follow(self, session_id: str, after: int) -> Log:
        def has_passed(db: Connection) -> bool:
            return end_of_log(db, *_find(db, session_id, "key, compacted")) > after

        while not await self._file.run(has_passed, write=False):
            await asyncio.sleep(POLL_INTERVAL)
        return await self.read(session_id, after)

    async def post(self, session_id: str, letter: bytes) -> None:
        def insert(db: Connection) -> None:
            (key,) = _find(db, session_id, "key")
            db.execute("INSERT INTO letters VALUES (NULL, ?, ?)", (key, padded(b":" + letter)))

        await self._file.run(insert, write=True)

    async def receive(self, claim: Claim) -> Sequence[bytes]:
        def look(db: Connection) -> list[bytes]:
            key = self._held(db, claim)
            rows = db.execute("SELECT body FROM letters WHERE session = ? ORDER BY id", (key,))
            return [body.partition(b":")[2] for (body,) in rows]

        def take(db: Connection) -> list[bytes]:
            letters = look(db)
            db.execute("DELETE FROM letters WHERE session = ?", (self._held(db, claim),))
            return letters

        while claim in self._tails:
            if await self._file.run(look, write=False):
                return await self._file.run(take, write=True)
            await asyncio.sleep(POLL_INTERVAL)
        raise ClaimLost.of(claim.session_id)

    async def close(self) -> None:
        self._tails.clear()
        # After an unfinished wipe we look crashed, so that the next owner finishes it.
        self._owners.leave(tidy=await self._file.close())

    async def _records(self, clauses: str, values: Sequence[object]) -> list[SessionRecord]:
        def select(db: Connection) -> list[SessionRecord]:
            rows = db.execute(f"{_RECORDS} {clauses}", values).fetchall()
            return [record_of(row) for row in rows]

        return await self._file.run(select, write=False)

    def _take(self, db: Connection, session_id: str) -> tuple[Claim, Tail]:
        owners = self._owners
        key, owner, fence, compacted = _find(db, session_id, "key, owner, fence, compacted")
        if not owners.me:
            if owners.sweep():
                self._file.wipe_soon()  # it may have died between a commit and its wipe
            owners.join()
        is_mine = owner == owners.me
        if Claim(session_id, fence) in self._tails if is_mine else owner and owners.is_alive(owner):
            raise SessionBusy.of(session_id)
        # Above all our earlier fences, in case this id was deleted and created again.
        self._fence = max(self._fence, fence) + 1
        db.execute(
            "UPDATE sessions SET owner = ?, fence = ? WHERE key = ?", (owners.me, self._fence, key)
        )
        tail = Tail((key, self._fence, owners.me), end_of_log(db, key, compacted))
        return Claim(session_id, self._fence), tail

    def _hold(self, claim: Claim, tail: Tail) -> Claim:
        self._tails[claim] = tail
        return claim

    def _held(self, db: Connection, claim: Claim) -> int:
        """Return the key of the session that `claim` still holds."""
        held = "SELECT key FROM sessions WHERE id = ? AND fence = ? AND owner = ?"
        row = db.execute(held, (pack(claim.session_id), claim.fence, self._owners.me)).fetchone()
        if not row or claim not in self._tails:
            raise ClaimLost.of(claim.session_id)
        return int(row[0])


def _find(db: Connection, session_id: str, columns: str) -> Any:
    row = db.execute(f"SELECT {columns} FROM sessions WHERE id = ?", (pack(session_id),)).fetchone()
    if not row:
        raise SessionMissing.of(session_id)
    return row


def _columns(record: SessionRecord) -> tuple[bytes, bytes, float, bytearray]:
    return pack(record.user), pack(record.cwd), record.updated_at, padded(encode(record))
