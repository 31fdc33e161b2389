"""Tells which of the processes that share a SQLite file are alive.

Each owner locks an empty file of its own, and the system drops that lock when the process ends,
however it ends. SQLite does the locking: it works on every platform, between two stores in one
process too, and unlike `flock` its lock does not live on in a forked child.
"""

from __future__ import annotations

import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path


def create_private(path: Path) -> None:
    """Create `path` and its folders, where missing, for this user alone."""
    for folder in reversed(path.parents):
        if not folder.exists():
            folder.mkdir(mode=0o700, exist_ok=True)
    # Never open a file that exists: closing it would drop this process's POSIX locks on it.
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))


def connect(path: Path) -> sqlite3.Connection:
    """Open a file that exists. The connection never waits for a lock."""
    return sqlite3.connect(
        f"{path.as_uri()}?mode=rw",
        uri=True,
        timeout=0,
        isolation_level=None,
        check_same_thread=False,  # one event loop at a time, but not always on one thread
    )


def is_busy(error: BaseException) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY


class Owners:
    """The lock files in `folder`. Call `join` and `sweep` only inside a write transaction.

    That keeps a sweep away from a file that is created but not yet locked.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock: sqlite3.Connection | None = None
        self.me: str | None = None

    def join(self) -> None:
        """Become an owner, with a name that no other has had."""
        name = os.urandom(12).hex()
        create_private(self._folder / name)
        lock = connect(self._folder / name)
        try:
            lock.execute("PRAGMA journal_mode = MEMORY")
            lock.execute("BEGIN EXCLUSIVE")
        except BaseException:
            lock.close()
            raise
        self.me, self._lock = name, lock

    def leave(self, *, tidy: bool) -> None:
        """Stop being an owner. Unless `tidy`, look like one that crashed."""
        if self._lock and self.me:
            self._lock.close()
            if tidy:
                self._remove(self._folder / self.me)
        self.me = self._lock = None

    def is_alive(self, name: str) -> bool:
        path = self._folder / name
        try:
            with closing(connect(path)) as probe:
                probe.execute("PRAGMA schema_version")
        except sqlite3.Error as error:
            if is_busy(error):
                return True
            if path.exists():
                raise
        return False

    def sweep(self) -> bool:
        """Remove the files of owners that crashed, and return whether there were any."""
        dead = [path for path in self._folder.glob("[0-9a-f]" * 24) if not self.is_alive(path.name)]
        for path in dead:
            self._remove(path)
        return bool(dead)

    def _remove(self, path: Path) -> None:
        with suppress(OSError):  # Windows refuses while somebody probes it; a later sweep will do
            path.unlink()
