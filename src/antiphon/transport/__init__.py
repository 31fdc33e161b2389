"""Moves frames, each one JSON-RPC message, without reading them."""

from __future__ import annotations

from typing import Final, Protocol, runtime_checkable

from antiphon.protocol.errors import ConnectionClosed

HIGH_WATER: Final = 1024 * 1024
"""A sender that calls `drain` waits while more than this many bytes are queued."""


class Receiver(Protocol):
    def frames_received(self, frames: list[bytes]) -> None:
        """Take frames in order. One past the size limit comes as an `Oversized` start."""

    def input_ended(self, reason: ConnectionClosed) -> None:
        """Learn, once, that no more frames will come. Sending may still work."""


@runtime_checkable
class Pausable(Protocol):
    """A transport that can make its peer wait, by not reading."""

    def pause_reading(self) -> None: ...

    def resume_reading(self) -> None: ...


@runtime_checkable
class Flushable(Protocol):
    """A transport that joins frames, and can be told to write them now."""

    def flush(self) -> None: ...


class Transport(Protocol):
    def start(self, receiver: Receiver, max_frame: int) -> None: ...

    def send(self, frame: bytes) -> None:
        """Queue a frame. This never waits or raises: a broken transport ends its input instead."""

    @property
    def backlog(self) -> int:
        """The bytes queued for sending."""

    async def drain(self) -> None:
        """Wait until the backlog is at most `HIGH_WATER`, or can no longer shrink."""

    async def close(self) -> None:
        """Send what is queued if that can be done soon, then let go. It always finishes."""
