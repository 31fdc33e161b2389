"""A transport whose frames are read and written by tasks."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Final

from antiphon.protocol.errors import ConnectionClosed
from antiphon.protocol.frames import Oversized
from antiphon.transport import HIGH_WATER, Receiver

BATCH_BYTES: Final = 128 * 1024
FLUSH_TIMEOUT: Final = 1.5
SILENCE_TIMEOUT: Final = 60
"""The seconds after which a peer that reads or answers nothing counts as gone."""


class NetworkTransport:
    """A subclass adds `send`, which puts each frame in one of its outboxes."""

    def __init__(self) -> None:
        self.backlog = 0
        self.reason: ConnectionClosed | None = None
        self.started = asyncio.Event()
        self.ended = asyncio.Event()
        self._progress = asyncio.Event()
        self._unpaused = asyncio.Event()
        self._unpaused.set()

    def start(self, receiver: Receiver, max_frame: int) -> None:
        self._receiver, self.max_frame = receiver, max_frame
        self.started.set()
        if self.reason:
            receiver.input_ended(self.reason)

    def deliver(self, frames: list[bytes]) -> None:
        if frames and not self.reason:
            if max(map(len, frames)) > self.max_frame:
                frames = [f if len(f) <= self.max_frame else Oversized(f[:1024]) for f in frames]
            self._receiver.frames_received(frames)

    def pause_reading(self) -> None:
        self._unpaused.clear()

    def resume_reading(self) -> None:
        self._unpaused.set()

    async def may_read(self) -> None:
        await self._unpaused.wait()

    def written(self, size: int) -> None:
        self.backlog -= size
        self._progress.set()

    def end(self, reason: ConnectionClosed) -> None:
        if not self.reason:
            self.reason = reason
            self.ended.set()
            self._progress.set()
            if self.started.is_set():
                self._receiver.input_ended(reason)

    async def drain(self, level: int = HIGH_WATER) -> None:
        while self.backlog > level and not self.reason:
            self._progress.clear()
            await self._progress.wait()

    async def close(self) -> None:
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(FLUSH_TIMEOUT):
                    await self.drain(0)
        finally:
            self.end(ConnectionClosed("The connection was closed"))


class Outbox:
    """Frames that wait for one writer, gathered into batches that each make one write."""

    def __init__(self, transport: NetworkTransport) -> None:
        self._transport = transport
        self._batches: deque[list[bytes]] = deque()
        self._room = 0  # in the last batch
        self._filled = asyncio.Event()
        self._writing_since: float | None = None

    def put(self, frame: bytes) -> None:
        size = len(frame)
        if size < self._room:
            self._batches[-1].append(frame)
            self._room -= size
        elif self._transport.reason:
            return
        else:
            self._batches.append([frame])
            self._room = BATCH_BYTES - size
            self._filled.set()
        self._transport.backlog += size

    async def write_with(self, write: Callable[[list[bytes]], Awaitable[object]]) -> None:
        """Pass each batch to `await write(frames)`, until that fails or this is cancelled."""
        loop = asyncio.get_running_loop()
        self._watch()
        try:
            while await self._filled.wait():
                batch = self._batches.popleft()
                if not self._batches:
                    self._room = 0
                    self._filled.clear()
                self._writing_since = loop.time()
                try:
                    await write(batch)
                finally:
                    self._writing_since = None
                    self._transport.written(sum(map(len, batch)))
                if self._batches:  # asyncio reports a broken socket only on the loop's next pass
                    await asyncio.sleep(0)
        finally:
            self._watchdog.cancel()

    def _watch(self) -> None:
        """End the transport if a write is stuck. A timer for each write would be costly."""
        loop = asyncio.get_running_loop()
        deadline = (self._writing_since or loop.time()) + SILENCE_TIMEOUT
        if deadline > loop.time():
            self._watchdog = loop.call_at(deadline, self._watch)
        else:
            self._transport.end(ConnectionClosed("The peer has stopped reading"))


def read_in_small_pieces(transport: object) -> None:
    """asyncio allocates 256 KiB for each read, and at that size glibc maps fresh pages for it."""
    if hasattr(transport, "max_size"):
        transport.max_size = 96 * 1024


def one_line(frame: bytes) -> bytes:
    """Make a frame fit for stdio and SSE. JSON allows a tab exactly where it allows a newline."""
    return frame.replace(b"\n", b"\t").replace(b"\r", b"\t")
