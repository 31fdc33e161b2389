"""Shows the other servers that this one is alive, by holding an advisory lock.

PostgreSQL drops the lock with the connection: at once if the process dies, and after
`idle_session_timeout`, which serves as the lease, if it is stopped or cut off.
"""

from __future__ import annotations

import asyncio
import secrets
import threading
import time
from concurrent.futures import Future
from typing import Final

import psycopg

from antiphon.store.postgres_schema import prepare

_BEAT: Final = 0.25  # seconds between signs of life, and between tries to reconnect


class Presence:
    """Runs in a thread, so that a handler that blocks the event loop does not lose its session."""

    def __init__(self, conninfo: str, lease: float, patience: float) -> None:
        self.number = secrets.randbits(62)
        self._conninfo = conninfo
        self._lease = lease
        self._patience = patience
        self._problem: str | None = None
        self._heard_at = time.monotonic()
        self._tried: Future[None] = Future()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="antiphon-presence", daemon=True)
        self._thread.start()

    async def problem(self) -> str | None:
        """Return why the database cannot be reached, if it cannot."""
        if not self._tried.done():
            await asyncio.wait([asyncio.wrap_future(self._tried)], timeout=self._patience)
        if self.hears_nothing():
            return f"it did not answer for {self._patience} seconds"
        return self._problem

    def hears_nothing(self) -> bool:
        return time.monotonic() - self._heard_at >= self._patience

    async def close(self) -> None:
        self._stopping.set()
        await asyncio.to_thread(self._thread.join, self._patience)

    def _run(self) -> None:
        while not self._stopping.is_set():
            try:
                with psycopg.connect(self._conninfo, autocommit=True) as connection:
                    self._hold(connection)
            except (psycopg.Error, UnicodeError) as error:
                self._report(str(error))
                self._stopping.wait(_BEAT)

    def _hold(self, connection: psycopg.Connection) -> None:
        if connection.info.server_version < 14_0000:
            raise psycopg.NotSupportedError("it needs PostgreSQL 14 or later")
        connection.execute(f"SET idle_session_timeout = {round(self._lease * 1000)}")
        prepare(connection)
        # The same number after an outage, so we keep the sessions that nobody took meanwhile.
        connection.execute("SELECT pg_advisory_lock(%s)", [self.number])
        self._report(None)
        while not self._stopping.wait(min(_BEAT, self._lease / 4)):
            connection.execute("")
            self._report(None)
        connection.execute("SELECT pg_advisory_unlock_all()")  # closing would not wait for this

    def _report(self, problem: str | None) -> None:
        self._problem, self._heard_at = problem, time.monotonic()
        if not self._tried.done():
            self._tried.set_result(None)
