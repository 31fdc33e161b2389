"""Splits a byte stream into newline-delimited frames. No I/O."""

from __future__ import annotations

from antiphon.protocol.frames import Oversized

_HEAD = 1024  # enough of an oversized frame to find its id


class LineSplitter:
    def __init__(self, max_frame: int) -> None:
        self._max_frame = max_frame
        self._partial: list[bytes] = []
        self._partial_size = 0
        self._discarding = False

    def feed(self, data: bytes) -> list[bytes]:
        """Return the frames that `data` completes. One that is too long is reported at once."""
        first_end = data.find(b"\n")
        if first_end < 0:
            return self._hold(data)
        last_end = data.rfind(b"\n")
        frames = data[:last_end].split(b"\n") if last_end > first_end else [data[:first_end]]
        if self._discarding:
            self._discarding = False
            del frames[0]
        elif self._partial:
            frames[0] = self._take(frames[0])
        if frames and max(len(frames[0]), last_end) > self._max_frame:
            frames = [self._bounded(frame) for frame in frames]
        if last_end + 1 < len(data):
            frames += self._hold(data[last_end + 1 :])
        return frames

    def finish(self) -> list[bytes]:
        """Return a last line that had no newline."""
        return [self._take(b"")] if self._partial_size else []

    def _hold(self, data: bytes) -> list[bytes]:
        if self._discarding:
            return []
        self._partial.append(data)
        self._partial_size += len(data)
        if self._partial_size <= self._max_frame:
            return []
        self._discarding = True
        return [self._bounded(self._take(b""))]

    def _take(self, end: bytes) -> bytes:
        parts, self._partial, self._partial_size = self._partial, [], 0
        return b"".join([*parts, end])

    def _bounded(self, frame: bytes) -> bytes:
        return Oversized(frame[:_HEAD]) if len(frame) > self._max_frame else frame
