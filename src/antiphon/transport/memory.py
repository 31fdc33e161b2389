"""Two transports joined in one process."""

from __future__ import annotations

import asyncio

from antiphon.protocol.errors import ConnectionClosed
from antiphon.protocol.frames import Oversized
from antiphon.transport import HIGH_WATER, Receiver


class MemoryTransport:
    """Delivers on the next pass of the loop, so that a send never re-enters the sender."""

    local = True
    _other: MemoryTransport

    def __init__(self) -> None:
        self.backlog = 0
        self._frames: list[bytes] = []
        self._receiver: Receiver | None = None
        self._max_frame = 0
        self._closed = False
        self._paused = False
        self._delivered = asyncio.Event()

    @classmethod
    def pair(cls) -> tuple[MemoryTransport, MemoryTransport]:
        one, other = cls(), cls()
        one._other, other._other = other, one
        return one, other

    def start(self, receiver: Receiver, max_frame: int) -> None:
        self._receiver, self._max_frame = receiver, max_frame
        asyncio.get_running_loop().call_soon(self._other._deliver)

    def send(self, frame: bytes) -> None:
        if self._closed or self._other._closed:
            return
        if not self._frames:
            asyncio.get_running_loop().call_soon(self._deliver)
        self._frames.append(frame)
        self.backlog += len(frame)

    async def drain(self) -> None:
        while self.backlog > HIGH_WATER and not self._other._closed:
            self._delivered.clear()
            await self._delivered.wait()

    def pause_reading(self) -> None:
        self._paused = True

    def resume_reading(self) -> None:
        self._paused = False
        if self._other._frames:
            asyncio.get_running_loop().call_soon(self._other._deliver)

    async def close(self) -> None:
        self._closed = True
        self._receiver = None
        self._other._delivered.set()
        self._deliver()

    def _deliver(self) -> None:
        receiver, limit = self._other._receiver, self._other._max_frame
        if receiver is None or (self._other._paused and not self._closed):
            return
        frames, self._frames, self.backlog = self._frames, [], 0
        self._delivered.set()
        receiver.frames_received([f if len(f) <= limit else Oversized(f[:limit]) for f in frames])
        if self._closed:
            self._other._receiver = None
            receiver.input_ended(ConnectionClosed("The peer closed the connection"))
