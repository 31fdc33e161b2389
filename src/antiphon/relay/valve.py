"""The transport to the agent, with the controls that relaying needs."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from antiphon.protocol.errors import ConnectionClosed
from antiphon.transport import Pausable, Receiver, Transport


class Valve:
    """Can stop either direction for a while, and lets in only frames that are fit to pass on."""

    def __init__(self, transport: Transport) -> None:
        self.drain = transport.drain
        self.local = getattr(transport, "local", False)
        self._transport = transport
        self._pausable = transport if isinstance(transport, Pausable) else None
        self._outbox: list[bytes] = []
        self._holds = 0

    def start(self, receiver: Receiver, max_frame: int) -> None:
        self._receiver = receiver
        self._transport.start(self, max_frame)

    def send(self, frame: bytes) -> None:
        # Never at once, so that a hold also catches what was sent earlier in the same step.
        if not self._outbox:
            asyncio.get_running_loop().call_soon(self._flush)
        self._outbox.append(frame)

    @property
    def backlog(self) -> int:
        return self._transport.backlog

    async def close(self) -> None:
        self._flush()
        await self._transport.close()

    def hold_output(self) -> None:
        self._holds += 1

    def release_output(self) -> None:
        self._holds -= 1
        self._flush()

    @contextmanager
    def input_paused(self) -> Iterator[None]:
        if self._pausable:
            self._pausable.pause_reading()
        try:
            yield
        finally:
            if self._pausable:
                self._pausable.resume_reading()

    def frames_received(self, frames: list[bytes]) -> None:
        batch = b" ".join(frames)
        if _mended(batch) is not batch:
            frames = [_mended(frame) if type(frame) is bytes else frame for frame in frames]
        self._receiver.frames_received(frames)

    def input_ended(self, reason: ConnectionClosed) -> None:
        self._receiver.input_ended(reason)

    def _flush(self) -> None:
        if not self._holds:
            frames, self._outbox = self._outbox, []
            for frame in frames:
                self._transport.send(frame)


def _mended(data: bytes) -> bytes:
    """Return `data` itself if it may go to stdio. Decoding looks at neither gaps nor extras."""
    if b"\r" in data or b"\n" in data:
        data = data.translate(None, b"\r\n")
    if not data.isascii():
        try:
            data.decode()
        except UnicodeDecodeError:
            return data.decode(errors="replace").encode()
    return data
