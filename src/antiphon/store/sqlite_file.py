"""The SQLite file itself: its format, its transactions, its errors, and wiping it."""

from __future__ import annotations

import asyncio
import os
import sqlite3
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Final, TypeVar

from antiphon.protocol.errors import StoreError
from antiphon.store.rows import UNREADABLE
from antiphon.store.sqlite_locks import kept_open
from antiphon.store.sqlite_owners import connect, create_private, is_busy

T = TypeVar("T")

APPLICATION_ID: Final = int.from_bytes(b"ACPs")
FORMAT: Final = 1
PAGE_SIZE: Final = 2048  # a commit writes whole pages, and most commits are small
PAGE_ROOM: Final = PAGE_SIZE - 4  # in an overflow page
LOCK_PATIENCE: Final = 10.0  # seconds to wait for another process's transaction
WIPE_PATIENCE: Final = 1.0  # seconds to wait for its readers, before wiping in the background
_BURST_GAP: Final = 0.001  # commits that are closer than this are a burst
_BURST_LENGTH: Final = 0.01  # short, since an open read holds up checkpoints and wipes

# A padded column comes last in its row.
_SCHEMA: Final = f"""
CREATE TABLE sessions (
    key INTEGER PRIMARY KEY,
    id BLOB NOT NULL UNIQUE,
    user BLOB NOT NULL,
    cwd BLOB NOT NULL,
    updated_at REAL NOT NULL,
    owner TEXT,
    fence INTEGER NOT NULL DEFAULT 0,
    compacted INTEGER NOT NULL DEFAULT 0,
    record BLOB NOT NULL
);
CREATE INDEX by_time ON sessions (updated_at, id);
CREATE INDEX by_user ON sessions (user, updated_at, id);
CREATE INDEX by_cwd ON sessions (cwd, updated_at, id);
CREATE INDEX by_user_and_cwd ON sessions (user, cwd, updated_at, id);
CREATE TABLE entries (id INTEGER PRIMARY KEY, body BLOB NOT NULL);
CREATE TABLE parts (
    session INTEGER NOT NULL,
    name BLOB NOT NULL,
    body BLOB NOT NULL,
    UNIQUE (session, name)
);
CREATE TABLE letters (id INTEGER PRIMARY KEY, session INTEGER NOT NULL, body BLOB NOT NULL);
CREATE INDEX by_session ON letters (session);
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT}
"""

# SQLite has no checksums, so a damaged row may hold a value of any type.
_DAMAGE: Final = (*UNREADABLE, TypeError, AttributeError)

_IN_TREE: Final = (PAGE_SIZE - 12) * 32 // 255 - 23  # "M" in SQLite's file format
_SPACES: Final = bytearray(b" " * (_IN_TREE + PAGE_ROOM))  # `sqlite3` is slower to take bytes


def padded(body: bytes) -> bytearray:
    """Return `body` behind enough spaces that all of it lands in overflow pages.

    `secure_delete` zeroes a row where it is now, but not the copies left behind when SQLite
    rearranged a tree page. Overflow pages are never rearranged.
    """
    return _SPACES[: _IN_TREE + -len(body) % PAGE_ROOM] + body


class SqliteFile:
    """Runs transactions inline, and yields to the event loop only to wait for another process."""

    def __init__(self, path: Path, *, power_safe: bool) -> None:
        self.path = path
        self._power_safe = power_safe
        self._db: sqlite3.Connection | None = None
        self._burst: sqlite3.Cursor | None = None
        self._written_at = 0.0  # in a burst, when it began
        self._opened = ExitStack()
        self._wiping: asyncio.Task[None] | None = None

    async def run(self, work: Callable[[sqlite3.Connection], T], *, write: bool) -> T:
        """Do `work` in one transaction. If this is cancelled or fails, nothing was written."""
        self._end_burst()
        deadline = time.monotonic() + LOCK_PATIENCE
        pause = 0.001
        while True:
            try:
                db = self._db or self._open()
                db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                with db:
                    return work(db)
            except (sqlite3.Error, OSError, *_DAMAGE) as error:
                if not is_busy(error) or time.monotonic() > deadline:
                    raise self._failure(self._cause(error)) from error
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, 0.01)

    def try_write(self, statement: str, values: Sequence[object]) -> bool:
        """Commit a statement that changes one row, if nothing is in the way. Else use `run`."""
        if not self._db:
            return False
        try:
            written = self._cursor.execute(statement, values).rowcount == 1
        except sqlite3.Error:
            return False
        now = time.monotonic()
        if not self._burst:
            if now - self._written_at < _BURST_GAP:
                self._begin_burst(self._db)
            self._written_at = now
        elif now - self._written_at > _BURST_LENGTH:  # a writer that never yields starves the timer
            self._end_burst()
        return written

    def _begin_burst(self, db: sqlite3.Connection) -> None:
        """Leave a read open for a moment, which spares each commit four of its six lock calls."""
        with suppress(sqlite3.Error):
            self._burst = db.execute("SELECT 1 FROM sqlite_master")
            asyncio.get_running_loop().call_later(_BURST_LENGTH, self._end_burst)

    def _end_burst(self) -> None:
        if self._burst:
            self._burst.close()
            self._burst = None

    async def wipe(self) -> None:
        """Leave nothing that was deleted in the file or its WAL.

        A reader in another process keeps its old pages alive, so this goes on until it is done.
        """
        if not self._empty_wal():
            await asyncio.wait([self.wipe_soon()], timeout=WIPE_PATIENCE)

    def wipe_soon(self) -> asyncio.Task[None]:
        if not self._wiping or self._wiping.done():
            self._wiping = asyncio.create_task(self._keep_wiping())
        return self._wiping

    async def close(self) -> bool:
        """Close the file, and return whether every wipe was finished."""
        wiping, self._wiping = self._wiping, None
        wiped = not wiping or (wiping.done() and not wiping.cancelled()) or self._empty_wal()
        self._end_burst()
        self._db = None
        self._opened.close()
        if wiping and wiping.cancel():
            await asyncio.wait([wiping])
        return wiped

    async def _keep_wiping(self) -> None:
        pause = 0.001
        while not self._empty_wal():
            await asyncio.sleep(pause)
            pause = min(pause * 2, 0.1)

    def _empty_wal(self) -> bool:
        self._end_burst()
        with suppress(sqlite3.Error):  # such as a full disk, which a later try may find mended
            if self._db:
                return not self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
        return False

    def _open(self) -> sqlite3.Connection:
        create_private(self.path)
        db = connect(self.path)
        try:
            is_new = self._is_new(db)  # before anything writes to a file that may not be ours
            if is_new:
                self.path.chmod(0o600)  # SQLite gives the side files the same mode
            db.executescript(f"""
                PRAGMA page_size = {PAGE_SIZE};
                PRAGMA synchronous = {"FULL" if self._power_safe else "NORMAL"};
                PRAGMA fullfsync = {self._power_safe};
                PRAGMA checkpoint_fullfsync = ON;
                PRAGMA journal_mode = WAL;
                PRAGMA secure_delete = ON;
                PRAGMA temp_store = MEMORY;
                PRAGMA wal_autocheckpoint = 6000;
                PRAGMA journal_size_limit = {16 << 20};
            """)
            if is_new:
                db.execute("BEGIN IMMEDIATE")
                with db:
                    if self._is_new(db):  # unless another process got there first
                        for statement in _SCHEMA.split(";"):
                            db.execute(statement)
            db.execute("PRAGMA schema_version").fetchall()  # a read, which makes the side files
        except BaseException:
            db.close()
            raise
        self._opened.enter_context(kept_open(db, self.path))
        self._db, self._cursor = db, db.cursor()
        return db

    def _is_new(self, db: sqlite3.Connection) -> bool:
        """Return whether the file is still empty. Refuse one that this version must not touch."""
        application, version, tables = db.execute(
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
            " FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        # SQLite takes any file of one byte for an empty database.
        if not (application or version or tables or self.path.stat().st_size == 1):
            return True
        if application != APPLICATION_ID:
            raise self._failure("it belongs to another program")
        if version > FORMAT:
            raise self._failure(
                f"it has format {version} and this version reads up to {FORMAT}; upgrade Antiphon"
            )
        return False

    def _cause(self, error: Exception) -> str:
        """Say what went wrong where SQLite only says that it could not open or write."""
        import shutil

        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if isinstance(error, OSError):
            return f"{error.strerror}: {error.filename}"
        if is_busy(error):
            return f"another process has kept it locked for {LOCK_PATIENCE:g} seconds"
        if isinstance(error, _DAMAGE) or code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            return f"it is damaged ({error})"
        if self.path.is_dir():
            return "it is a folder"
        for place in (self.path.parent, self.path):
            if place.exists() and not os.access(place, os.W_OK):
                return f"{place} is read-only"
        with suppress(OSError):
            if code == sqlite3.SQLITE_FULL or not shutil.disk_usage(self.path.parent).free:
                return "the disk is full"
        return f"{error} ({getattr(error, 'sqlite_errorname', type(error).__name__)})"

    def _failure(self, cause: str) -> StoreError:
        return StoreError(f"Cannot use the session store {self.path}: {cause}")
