"""The server's end of a WebSocket."""

from __future__ import annotations

import asyncio
import secrets
from contextlib import suppress
from typing import Final

from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send
from starlette.websockets import WebSocket

from antiphon.protocol.errors import ConnectionClosed
from antiphon.racing import until_first
from antiphon.server.access import Access
from antiphon.server.protocols import DIRECT, WebSocketProtocol
from antiphon.transport.network import BATCHING, CONNECTION_ID
from antiphon.transport.network.base import FLUSH_TIMEOUT, NetworkTransport, Outbox, one_line

_GOING_AWAY: Final = 1001


class WebSocketEndpoint:
    def __init__(self, access: Access) -> None:
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        socket = WebSocket(scope, receive, send)
        visitor = await self._access.admit(socket)
        batched = BATCHING in socket.headers
        transport = _WebSocket(scope, receive, send, batched)
        try:
            await self._access.serve(transport, visitor)
        except ConnectionClosed as error:
            raise HTTPException(503, str(error)) from None
        headers = {CONNECTION_ID: transport.id} | ({BATCHING: "1"} if batched else {})
        try:
            with suppress(OSError):  # how ASGI says that the client has gone
                await socket.accept(headers=[(k.encode(), v.encode()) for k, v in headers.items()])
                await transport.carry()
        finally:
            transport.end(ConnectionClosed("The client closed the connection"))


class _WebSocket(NetworkTransport):
    def __init__(self, scope: Scope, receive: Receive, send: Send, batched: bool) -> None:
        super().__init__()
        self.id = secrets.token_hex(16)
        self._receive, self._send = receive, send
        self._batched = batched
        direct = (scope.get("extensions") or {}).get(DIRECT, {})  # absent on other servers
        self._protocol: WebSocketProtocol | None = direct.get("protocol")
        self._outbox = Outbox(self)
        self.send = self._outbox.put

    async def carry(self) -> None:
        await until_first(self.ended.wait(), self._read(), self._outbox.write_with(self._write))
        if self.reason:  # the host's doing, so the socket is still open
            async with asyncio.timeout(FLUSH_TIMEOUT):
                await self._send({"type": "websocket.close", "code": _GOING_AWAY})

    async def _read(self) -> None:
        await self.started.wait()
        if self._protocol:
            self._protocol.on_text = self._take
        while (event := await self._receive())["type"] == "websocket.receive":
            if text := event.get("text"):  # binary frames are ignored
                self._take(text.encode())

    def _take(self, text: bytes) -> None:
        self.deliver([one_line(text)])

    async def _write(self, frames: list[bytes]) -> None:
        if self._batched:
            frames = [b"\n".join(frames)]
        if self._protocol:
            await self._protocol.send_texts(frames)
            return
        try:
            for frame in frames:
                await self._send({"type": "websocket.send", "text": frame.decode()})
        except RuntimeError as error:  # uvicorn's word for a socket that it has closed itself
            raise ConnectionClosed from error
