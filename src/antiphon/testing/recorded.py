"""The agent's side of a recording, played to a live client."""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from antiphon.check.recording import Recording, parse
from antiphon.protocol.codec import encode
from antiphon.protocol.errors import ConnectionClosed
from antiphon.protocol.limits import Limits
from antiphon.testing.playback import Playback
from antiphon.transport import Transport
from antiphon.transport.memory import MemoryTransport


class RecordedAgent:
    """Says what the agent in the recording at `path` said, faults and all, to each connection.

    With `pace`, it also keeps the recorded gaps between its messages.
    """

    def __init__(self, path: str | os.PathLike[str], *, pace: bool = False) -> None:
        self._entries = list(Recording(path))
        self._pace = pace

    @asynccontextmanager
    async def open_transport(self) -> AsyncIterator[Transport]:
        """Serve one client in this process. This is what `antiphon.connect` uses."""
        ours, theirs = MemoryTransport.pair()
        serving = asyncio.create_task(self.serve(ours))
        try:
            yield theirs
        finally:
            await theirs.close()
            await serving

    async def serve(self, transport: Transport) -> None:
        """Play to the client on `transport` until it leaves."""
        ears = _Ears(Playback(self._entries))
        transport.start(ears, Limits().message_bytes)
        try:
            await self._play(ears, transport)
        finally:
            await transport.close()

    async def _play(self, ears: _Ears, transport: Transport) -> None:
        while ears.heard.is_set() or not ears.left.is_set():
            await ears.heard.wait()
            ears.heard.clear()
            for gap, message in ears.playback.due():
                if self._pace and gap:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(ears.left.wait(), gap)
                transport.send(message if isinstance(message, bytes) else encode(message))
                await transport.drain()


class _Ears:
    def __init__(self, playback: Playback) -> None:
        self.playback = playback
        self.heard = asyncio.Event()
        self.heard.set()  # the agent may have spoken first
        self.left = asyncio.Event()

    def frames_received(self, frames: list[bytes]) -> None:
        for frame in frames:
            with suppress(ValueError):
                self.playback.hear(parse(frame))
        self.heard.set()

    def input_ended(self, reason: ConnectionClosed) -> None:
        self.left.set()
        self.heard.set()
