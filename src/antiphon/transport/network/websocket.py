"""The client's end of a WebSocket."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from websockets.asyncio import client
from websockets.exceptions import InvalidStatus, WebSocketException

from antiphon.protocol.errors import ConnectionClosed
from antiphon.racing import until_first
from antiphon.transport import Transport
from antiphon.transport.network import BATCHING, refusal
from antiphon.transport.network.address import Address
from antiphon.transport.network.base import (
    BATCH_BYTES,
    FLUSH_TIMEOUT,
    SILENCE_TIMEOUT,
    NetworkTransport,
    Outbox,
    one_line,
    read_in_small_pieces,
)

# Outside the tree of loggers, because at DEBUG the library logs the Authorization header.
_SILENT = logging.Logger("websockets", logging.CRITICAL)


class _Connect(client.connect):
    def process_redirect(self, exc: Exception) -> Exception:
        return exc


class _WebSocket(NetworkTransport):
    def __init__(self, socket: client.ClientConnection, batched: bool) -> None:
        super().__init__()
        self._socket = socket
        self._batched = batched
        self._outbox = Outbox(self)
        self.send = self._outbox.put

    async def carry(self, name: str) -> None:
        await self.started.wait()
        try:
            with suppress(WebSocketException):
                writing = self._outbox.write_with(self._write)
                await until_first(self._read(), writing, self.ended.wait())
        finally:
            code = self._socket.close_code
            self.end(ConnectionClosed(f"The connection to {name} ended (WebSocket code {code})"))

    async def _read(self) -> None:
        async for message in self._socket:
            if isinstance(message, str):  # binary frames are ignored
                data = message.encode()
                self.deliver(data.split(b"\n") if self._batched else [one_line(data)])
                await self.may_read()

    async def _write(self, frames: list[bytes]) -> None:
        for frame in frames:
            await self._socket.send(frame, text=True)


@asynccontextmanager
async def open_transport(address: Address, max_frame: int) -> AsyncIterator[Transport]:
    try:
        socket = await _Connect(
            address.url,
            additional_headers=address.headers,
            proxy=address.proxy,
            compression=None,
            # Up to here, too long a message costs only itself.
            max_size=2 * max_frame + BATCH_BYTES,
            ping_timeout=SILENCE_TIMEOUT,
            close_timeout=FLUSH_TIMEOUT,
            logger=_SILENT,
        )
    except InvalidStatus as error:
        raise refusal(address.name, error.response.status_code) from None
    except (OSError, EOFError, WebSocketException) as error:
        cause = str(error) or type(error).__name__
        raise ConnectionClosed(f"Cannot connect to {address.name}: {cause}") from None
    assert socket.response
    read_in_small_pieces(socket.transport)
    address.keep_cookies(socket.response.headers.get_all("Set-Cookie"))
    transport = _WebSocket(socket, BATCHING in socket.response.headers)
    carrying = asyncio.create_task(transport.carry(address.name))
    try:
        yield transport
    finally:
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(FLUSH_TIMEOUT):
                    await socket.close()
        finally:
            socket.transport.abort()
            carrying.cancel()
            await asyncio.wait([carrying])
