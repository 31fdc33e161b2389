"""uvicorn's protocols, with short cuts for many small messages."""

from __future__ import annotations

import asyncio
import struct
from collections.abc import Callable
from typing import Final

from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import Frame
from websockets.protocol import State

from antiphon.transport.network.base import SILENCE_TIMEOUT, read_in_small_pieces

DIRECT: Final = "antiphon.websocket.direct"
"""The ASGI extension whose `protocol` is the connection's `WebSocketProtocol`."""


class HttpProtocol(H11Protocol):
    """Left to choose, uvicorn prefers httptools, which reads headers without a bound."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        read_in_small_pieces(transport)
        super().connection_made(transport)
        # uvicorn would wait for ever for the first request. Any data stops this timer.
        self.timeout_keep_alive_task = self.loop.call_later(SILENCE_TIMEOUT, transport.close)


class WebSocketProtocol(WebSocketsSansIOProtocol):
    """Through ASGI, a frame costs a system call on its way out and two on its way in."""

    on_text: Callable[[bytes], object] | None = None
    """Takes each whole text frame that would not overtake a message in `receive`."""

    async def run_asgi(self) -> None:
        self.scope["extensions"][DIRECT] = {"protocol": self}
        await super().run_asgi()

    def handle_text(self, event: Frame) -> None:
        if self.on_text and event.fin and self.queue.empty():
            self.on_text(bytes(event.data))
        else:
            super().handle_text(event)

    async def send_texts(self, texts: list[bytes]) -> None:
        await self.writable.wait()
        if self.disconnected or self.conn.state is not State.OPEN:
            raise ConnectionResetError
        parts = [part for text in texts for part in (_header(len(text)), text)]
        self.transport.write(b"".join(parts))


def _header(size: int) -> bytes:
    """Start a whole, unmasked text frame (RFC 6455, 5.2)."""
    if size < 126:
        return bytes((0x81, size))
    if size < 65536:
        return struct.pack("!BBH", 0x81, 126, size)
    return struct.pack("!BBQ", 0x81, 127, size)
