"""The transport to the agent, with the controls that relaying needs."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import Final

from antiphon.protocol.errors import ConnectionClosed
from antiphon.relay.mending import mended_frame
from antiphon.rpc.tasks import Tasks
from antiphon.transport import Pausable, Receiver, Transport

_PACE_BYTES: Final = 128 * 1024


class Valve:
    """Can stop either direction for a while, and lets in only frames that are fit to pass on.

    Each time it has let in `_PACE_BYTES`, it reads no more until `passed_on` returns.
    """

    def __init__(
        self, transport: Transport, passed_on: Callable[[], Awaitable[None]], tasks: Tasks
    ) -> None:
        self.drain = transport.drain
        self.local = getattr(transport, "local", False)
        self.holdable = True  # or else output leaves at once, whatever the holds
        self._transport = transport
        self._pausable = transport if isinstance(transport, Pausable) else None
        self._passed_on = passed_on
        self._tasks = tasks
        self._unpaced_bytes = 0
        self._pacing = False
        self._outbox: list[bytes] = []
        self._holds = 0

    def start(self, receiver: Receiver, max_frame: int) -> None:
        self._receiver = receiver
        self._transport.start(self, max_frame)

    def send(self, frame: bytes) -> None:
        if not self.holdable:
            self._transport.send(frame)
            return
        # Not at once, so that a hold also catches what was sent earlier in the same step.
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

    def frames_received(self, frames: list[bytes]) -> None:
        batch = b" ".join(frames)
        if mended_frame(batch) is not batch:
            frames = [mended_frame(frame) if type(frame) is bytes else frame for frame in frames]
        self._receiver.frames_received(frames)
        self._unpaced_bytes += len(batch)
        if self._unpaced_bytes > _PACE_BYTES and not self._pacing:
            self._pacing = True
            self._tasks.spawn(self._pace())

    def input_ended(self, reason: ConnectionClosed) -> None:
        self._receiver.input_ended(reason)

    async def _pace(self) -> None:
        if self._pausable:
            self._pausable.pause_reading()
        try:
            await self._passed_on()
        finally:
            self._unpaced_bytes, self._pacing = 0, False
            if self._pausable:
                self._pausable.resume_reading()

    def _flush(self) -> None:
        if not self._holds:
            frames, self._outbox = self._outbox, []
            for frame in frames:
                self._transport.send(frame)
