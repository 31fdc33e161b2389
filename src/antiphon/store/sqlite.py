"""Sessions in one SQLite file, which several processes may share."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from sqlite3 import Connection
from typing import Any, ClassVar, Final

from msgspec import DecodeError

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
from antiphon.store.sqlite_owners import Owners

POLL_INTERVAL: Final = 0.05  # SQLite cannot tell one process what another wrote

_SPAN: Final = 2**32  # of entry ids, for each session
_POSITION: Final = f"""coalesce(
    (SELECT max(e.id) FROM entries e WHERE e.id > key * {_SPAN} AND e.id < (key + 1) * {_SPAN})
        - key * {_SPAN},
    compacted
)"""
_HELD: Final = f"SELECT key, {_POSITION} FROM sessions WHERE id = ? AND fence = ? AND owner = ?"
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
        self._claims: set[Claim] = set()
        self._fence = 0

    def __repr__(self) -> str:
        return f"SqliteStore({str(self.path)!r})"

    async def create(self, record: SessionRecord) -> Claim:
        def insert(db: Connection) -> Claim:
            if not db.execute(
                "INSERT INTO sessions (id, user, cwd, updated_at, record) VALUES (?, ?, ?, ?, ?)"
                " ON CONFLICT DO NOTHING",
                (pack(record.id), *_columns(record)),
            ).rowcount:
                raise SessionExists.of(record.id)
            return self._take(db, record.id)

        claim = await self._file.run(insert, write=True)
        self._claims.add(claim)
        return claim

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
        claim = await self._file.run(lambda db: self._take(db, session_id), write=True)
        self._claims.add(claim)
        return claim

    async def release(self, claim: Claim) -> None:
        if claim in self._claims:
            self._claims.remove(claim)  # first, so that we can claim again even if the write fails
            free = "UPDATE sessions SET owner = NULL WHERE id = ? AND fence = ? AND owner = ?"
            values = pack(claim.session_id), claim.fence, self._owners.me
            await self._file.run(lambda db: db.execute(free, values), write=True)

    async def append(self, claim: Claim, entry: Entry, record: SessionRecord | None = None) -> int:
        body = padded(entry.to_bytes())

        def insert(db: Connection) -> int:
            key, position = self._held(db, claim)
            db.execute("INSERT INTO entries VALUES (?, ?)", (key * _SPAN + position + 1, body))
            if record:
                db.execute(
                    "UPDATE sessions SET user = ?, cwd = ?, updated_at = ?, record = ?"
                    " WHERE key = ?",
                    (*_columns(record), key),
                )
            return position + 1

        return await self._file.run(insert, write=True)

    async def compact(self, claim: Claim, parts: Mapping[str, Entry], *, wipe: bool) -> None:
        def rewrite(db: Connection) -> None:
            key, position = self._held(db, claim)
            _drop_entries(db, key)
            db.executemany(
                "REPLACE INTO parts VALUES (?, ?, ?)",
                ((key, pack(name), padded(part.to_bytes())) for name, part in parts.items()),
            )
            db.execute("UPDATE sessions SET compacted = ? WHERE key = ?", (position, key))

        await self._file.run(rewrite, write=True)
        if wipe:
            await self._file.wipe()

    async def delete(self, claim: Claim) -> None:
        def remove(db: Connection) -> None:
            key, _ = self._held(db, claim)
            _drop_entries(db, key)
            db.execute("DELETE FROM parts WHERE session = ?", (key,))
            db.execute("DELETE FROM letters WHERE session = ?", (key,))
            db.execute("DELETE FROM sessions WHERE key = ?", (key,))

        await self._file.run(remove, write=True)
        self._claims.discard(claim)
        await self._file.wipe()

    async def read(self, session_id: str, after: int = 0) -> Log:
        def select(db: Connection) -> Log:
            key, compacted, position = _find(db, session_id, f"key, compacted, {_POSITION}")
            entries = db.execute(
                "SELECT body FROM entries WHERE id > ? AND id <= ? ORDER BY id",
                (key * _SPAN + after, key * _SPAN + position),
            ).fetchall()
            if len(entries) < position - max(after, compacted):
                raise DecodeError("entries are missing")
            log = Log([Entry.from_bytes(body) for (body,) in entries], position)
            if after == 0 or after < compacted:
                parts = db.execute("SELECT name, body FROM parts WHERE session = ?", (key,))
                log.parts = {unpack(name): Entry.from_bytes(body) for name, body in list(parts)}
            return log

        return await self._file.run(select, write=False)

    async def follow(self, session_id: str, after: int) -> Log:
        def has_passed(db: Connection) -> bool:
            return bool(_find(db, session_id, _POSITION)[0] > after)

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
            key, _ = self._held(db, claim)
            rows = db.execute("SELECT body FROM letters WHERE session = ? ORDER BY id", (key,))
            return [body.partition(b":")[2] for (body,) in rows]

        def take(db: Connection) -> list[bytes]:
            letters = look(db)
            db.execute("DELETE FROM letters WHERE session = ?", self._held(db, claim)[:1])
            return letters

        while claim in self._claims:
            if await self._file.run(look, write=False):
                return await self._file.run(take, write=True)
            await asyncio.sleep(POLL_INTERVAL)
        raise ClaimLost.of(claim.session_id)

    async def close(self) -> None:
        self._claims.clear()
        # After an unfinished wipe we look crashed, so that the next owner finishes it.
        self._owners.leave(tidy=await self._file.close())

    async def _records(self, clauses: str, values: Sequence[object]) -> list[SessionRecord]:
        def select(db: Connection) -> list[SessionRecord]:
            rows = db.execute(f"{_RECORDS} {clauses}", values).fetchall()
            return [record_of(row) for row in rows]

        return await self._file.run(select, write=False)

    def _take(self, db: Connection, session_id: str) -> Claim:
        owners = self._owners
        key, owner, fence = _find(db, session_id, "key, owner, fence")
        if not owners.me:
            if owners.sweep():
                self._file.wipe_soon()  # it may have died between a commit and its wipe
            owners.join()
        is_mine = owner == owners.me
        if (
            Claim(session_id, fence) in self._claims
            if is_mine
            else owner and owners.is_alive(owner)
        ):
            raise SessionBusy.of(session_id)
        # Above all our earlier fences, in case this id was deleted and created again.
        self._fence = max(self._fence, fence) + 1
        db.execute(
            "UPDATE sessions SET owner = ?, fence = ? WHERE key = ?", (owners.me, self._fence, key)
        )
        return Claim(session_id, self._fence)

    def _held(self, db: Connection, claim: Claim) -> tuple[int, int]:
        """Return the key and the position of the session that `claim` still holds."""
        values = pack(claim.session_id), claim.fence, self._owners.me
        row: tuple[int, int] | None = db.execute(_HELD, values).fetchone()
        if not row or claim not in self._claims:
            raise ClaimLost.of(claim.session_id)
        return row


def _find(db: Connection, session_id: str, columns: str) -> Any:
    row = db.execute(f"SELECT {columns} FROM sessions WHERE id = ?", (pack(session_id),)).fetchone()
    if not row:
        raise SessionMissing.of(session_id)
    return row


def _columns(record: SessionRecord) -> tuple[bytes, bytes, float, bytes]:
    return pack(record.user), pack(record.cwd), record.updated_at, padded(encode(record))


def _drop_entries(db: Connection, key: int) -> None:
    db.execute("DELETE FROM entries WHERE id > ? AND id < ?", (key * _SPAN, (key + 1) * _SPAN))
