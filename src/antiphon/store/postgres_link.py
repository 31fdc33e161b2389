"""One server's connections to PostgreSQL: a pool, a listener and its presence."""

from __future__ import annotations

import asyncio
import math
import re
import socket
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, Final
from weakref import WeakKeyDictionary, WeakValueDictionary

import psycopg
from psycopg import AsyncConnection
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg_pool import AsyncConnectionPool, PoolTimeout

from antiphon.protocol.errors import StoreError
from antiphon.rpc.tasks import Tasks
from antiphon.store.postgres_presence import Presence
from antiphon.store.postgres_schema import CHANNEL

RETRY_AFTER: Final = 0.25
_REACH_PATIENCE: Final = 5  # seconds to get a connection that answers
_STILL_WARM: Final = 0.05  # seconds for which a connection that answered is not tested again
_STATEMENT_PATIENCE: Final = 60  # generous, since a statement may carry a whole session

_DEFAULTS: Final[dict[str, Any]] = {
    "fallback_application_name": "antiphon",
    "connect_timeout": _REACH_PATIENCE,
    "tcp_user_timeout": 10_000,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
}


class Unavailable(StoreError):
    """The database did not answer, so a write may or may not have happened."""


class Address:
    """A parsed URL. Its text leaves out the password."""

    def __init__(self, url: str) -> None:
        parts = None
        with suppress(psycopg.Error, UnicodeError):  # their messages quote the URL
            parts = conninfo_to_dict(url)
        host, port, name = (str((parts or {}).get(key, "")) for key in ("host", "port", "dbname"))
        # An unescaped @ or / in a password makes the rest of it read as one of these.
        if parts is None or "@" in host + name or not re.fullmatch(r"[\d,]*", port):
            raise StoreError(
                "The store's PostgreSQL URL is not valid. It takes only libpq's parameters and "
                "lease=SECONDS (1 or more), and any @ / ? or % in its user name or password "
                "must be percent-encoded."
            )
        self.conninfo = make_conninfo("", **_DEFAULTS | parts)
        self._shown = f"postgresql://{host}{port and ':'}{port}/{name}"

    def __str__(self) -> str:
        return self._shown

    def explain(self, cause: object) -> str:
        return f"Cannot use the session store {self}: {' '.join(str(cause).split())}"


class Link:
    """At most `pool_size` + 2 connections, which come back by themselves after an outage."""

    def __init__(self, address: Address, lease: float, pool_size: int) -> None:
        loop = asyncio.get_running_loop()
        if sys.platform == "win32" and isinstance(loop, asyncio.ProactorEventLoop):
            raise StoreError(address.explain("on Windows it needs asyncio's selector event loop"))
        self.tasks = Tasks()
        self._address = address
        self._presence = Presence(address.conninfo, lease, _REACH_PATIENCE)
        self.me = self._presence.number
        self._pool: AsyncConnectionPool = AsyncConnectionPool(
            address.conninfo,
            kwargs={"autocommit": True},
            configure=_configure,
            min_size=0,
            max_size=pool_size,
            open=False,
            timeout=RETRY_AFTER,
            reconnect_timeout=1,  # or its pauses would grow to minutes during an outage
        )
        self._turns = asyncio.Semaphore(pool_size)  # so the pool's timeout is for connecting alone
        self._signals: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()
        self._used_at: WeakKeyDictionary[AsyncConnection, float] = WeakKeyDictionary()
        self._listener: asyncio.Task[None] | None = None

    async def run(self, statement: str, values: Mapping[str, object]) -> list[Any]:
        """Run one statement at most once, and return its rows."""
        try:
            async with self._turns, self._connection() as connection:
                with _cut_off(connection, self._is_overdue):
                    cursor = await connection.execute(statement, values, binary=True)
                return await cursor.fetchall() if cursor.description else []
        except (psycopg.Error, TimeoutError) as error:
            is_outage = isinstance(error, psycopg.OperationalError | TimeoutError)
            # The server's details may quote a row, and so a conversation.
            brief = isinstance(error, psycopg.Error) and error.diag.message_primary
            message = self._address.explain(brief or error)
            raise (Unavailable if is_outage else StoreError)(message) from error

    def signal(self, topic: str) -> asyncio.Event:
        """Return an event for the next news on `topic`. Get it before you look, to miss nothing."""
        self._listener = self._listener or self.tasks.spawn(self._listen())
        return self._signals.setdefault(topic, asyncio.Event())

    def wake(self, *topics: str) -> None:
        for topic in topics:
            if event := self._signals.pop(topic, None):
                event.set()

    async def close(self) -> None:
        await self.tasks.close()
        await self._pool.close()
        await self._presence.close()
        self.wake(*self._signals)

    def _is_overdue(self, seconds: int) -> bool:
        is_silent = self._presence.hears_nothing()
        return seconds >= (_REACH_PATIENCE if is_silent else _STATEMENT_PATIENCE)

    @asynccontextmanager
    async def _connection(self) -> AsyncIterator[AsyncConnection]:
        """Lend a connection that answers. Give up as soon as the database is known to be down."""
        if self._pool.closed:
            await self._pool.open()
        for _ in range(round(_REACH_PATIENCE / RETRY_AFTER) + self._pool.max_size):
            if problem := await self._presence.problem():
                raise psycopg.OperationalError(problem)
            with suppress(PoolTimeout):
                async with self._pool.connection() as connection:
                    idle = time.monotonic() - self._used_at.pop(connection, -math.inf)
                    if idle < _STILL_WARM or await _answers(connection):
                        yield connection
                        self._used_at[connection] = time.monotonic()
                        return
        raise TimeoutError("it accepts no more connections")

    async def _listen(self) -> None:
        while True:
            with suppress(psycopg.Error, TimeoutError):
                connecting = AsyncConnection.connect(self._address.conninfo, autocommit=True)
                async with await connecting as connection:
                    await connection.execute(f"LISTEN {CHANNEL}")
                    self.wake(*self._signals)  # anything may have happened while nobody listened
                    while await _answers(connection):
                        async for notice in connection.notifies(timeout=_REACH_PATIENCE):
                            self.wake(notice.payload)
            await asyncio.sleep(RETRY_AFTER)


async def _configure(connection: AsyncConnection) -> None:
    # A write that waited for a row must test its fence again, whatever the database's default.
    await connection.execute("SET default_transaction_isolation = 'read committed'")


async def _answers(connection: AsyncConnection) -> bool:
    """Find out that a connection is dead before a write goes into it, when that is harmless."""
    with suppress(psycopg.OperationalError), _cut_off(connection, lambda s: s >= _REACH_PATIENCE):
        await connection.execute("")
        return True
    return False


@contextmanager
def _cut_off(connection: AsyncConnection, is_overdue: Callable[[int], bool]) -> Iterator[None]:
    """Shut the socket of a server that stays silent. Cancelling would wait for that server."""
    loop = asyncio.get_running_loop()
    seconds = 0
    timer: asyncio.TimerHandle

    def tick() -> None:  # counted, so that a blocked event loop is not blamed on the server
        nonlocal seconds, timer
        seconds += 1
        if not is_overdue(seconds):
            timer = loop.call_later(1, tick)
            return
        with (
            suppress(OSError, psycopg.Error),
            socket.socket(fileno=socket.dup(connection.fileno())) as twin,
        ):
            twin.shutdown(socket.SHUT_RDWR)

    timer = loop.call_later(1, tick)
    try:
        yield
    except psycopg.OperationalError as error:
        if is_overdue(seconds):
            raise TimeoutError(f"it did not answer for {seconds} seconds") from error
        raise
    finally:
        timer.cancel()
