"""Runs the application on uvicorn."""

from __future__ import annotations

import asyncio
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

import uvicorn

from antiphon.protocol.errors import InvalidValue
from antiphon.server.app import App
from antiphon.server.protocols import HttpProtocol, WebSocketProtocol
from antiphon.transport.network.base import SILENCE_TIMEOUT


class Server:
    """An async context manager that serves `app`, at `url`, until it is left.

    Leaving stops all work at once. To let turns end first, await its host's `finish_turns`.
    """

    def __init__(
        self,
        app: App,
        host: str = "127.0.0.1",
        port: int = 0,
        *,
        certificate: str | None = None,
        key: str | None = None,
    ) -> None:
        self.app = app
        self._address = host, port
        config = uvicorn.Config(
            app,
            http=HttpProtocol,
            ws=WebSocketProtocol,
            ws_ping_timeout=SILENCE_TIMEOUT,
            ws_max_size=2 * app.access.host.limits.message_bytes,
            ws_per_message_deflate=False,
            ssl_certfile=certificate,
            ssl_keyfile=key,
            lifespan="off",
            log_config=None,
            log_level="warning",  # at DEBUG, headers are logged
            access_log=False,
            server_header=False,
            timeout_graceful_shutdown=2,
        )
        try:
            config.load()
        except OSError as error:
            raise InvalidValue(f"cannot be used with its key: {error}", "certificate") from None
        self._server = _Uvicorn(config)

    async def __aenter__(self) -> Self:
        host, _ = self._address
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server(self._address, family=family, backlog=2048)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
        if sys.platform == "linux":  # closing would wait for ever for a client that never reads
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 90_000)
        try:
            await self.app.access.start()
        except BaseException:
            listener.close()
            raise
        name = {"0.0.0.0": "127.0.0.1", "::": "::1", "": "127.0.0.1"}.get(host, host)
        place = f"[{name}]" if ":" in name else name
        scheme = "https" if self._server.config.is_ssl else "http"
        self.url = f"{scheme}://{place}:{listener.getsockname()[1]}/"
        self._serving = asyncio.create_task(self._server.serve([listener]))
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            await self.app.access.close()
        finally:
            self._server.should_exit = True
            await self._serving


class _Uvicorn(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # it would disconnect the clients while their turns go on
