"""Serves clients of the same process, with one host for as long as any is connected."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from antiphon.host.host import Host
from antiphon.transport import Transport
from antiphon.transport.memory import MemoryTransport


class InProcess:
    def __init__(self, make_host: Callable[[], Host]) -> None:
        self._make_host = make_host
        self._host: Host | None = None
        self._clients = 0
        self._lock = asyncio.Lock()

    @asynccontextmanager
    async def open_transport(self) -> AsyncIterator[Transport]:
        async with self._lock:
            host = self._host = self._host or await self._make_host().__aenter__()
            self._clients += 1
        ours, theirs = MemoryTransport.pair()
        serving = asyncio.create_task(host.serve(ours))
        try:
            yield theirs
        finally:
            await theirs.close()
            try:
                await serving
            finally:
                await self._leave(host)

    async def _leave(self, host: Host) -> None:
        self._clients -= 1
        async with self._lock:
            if not self._clients and self._host is host:
                self._host = None
                await host.__aexit__()
