"""Splits a byte stream into newline-delimited frames. No I/O."""

from __future__ import annotations

from io import BytesIO
from operator import itemgetter

from antiphon.protocol.frames import Oversized

_HEAD = 1024  # enough of an oversized frame to find its id
_WITHOUT_END = itemgetter(slice(-1))


class LineSplitter:
    def __init__(self, max_frame: int) -> None:
        self._max_frame = max_frame
        self._small = min(max_frame, 2048)
        self._partial: list[bytes] = []
        self._partial_size = 0  # stays past the limit while the rest of a frame is discarded

    def feed(self, data: bytes) -> list[bytes]:
        """Return the frames that `data` completes. One that is too long is reported at once."""
        is_whole = data[-1:] == b"\n"
        if is_whole and len(data) <= self._small and not self._partial_size:
            return data[:-1].split(b"\n")
        lines = BytesIO(data).readlines()  # unlike `split`, it does not look at each byte in turn
        rest = lines.pop() if lines and not is_whole else b""
        frames = [*map(_WITHOUT_END, lines)]
        if frames and self._partial_size > self._max_frame:
            self._partial_size = 0
            del frames[0]
        elif frames and self._partial:
            frames[0] = self._take(frames[0])
        if frames and max(len(frames[0]), len(data)) > self._max_frame:
            frames = [self._bounded(frame) for frame in frames]
        return frames + self._hold(rest) if rest else frames

    def finish(self) -> list[bytes]:
        """Return a last line that had no newline."""
        return [self._take(b"")] if self._partial else []

    def _hold(self, data: bytes) -> list[bytes]:
        if self._partial_size > self._max_frame:
            return []
        self._partial.append(data)
        self._partial_size += len(data)
        if self._partial_size <= self._max_frame:
            return []
        start, self._partial = b"".join(self._partial), []
        return [self._bounded(start)]

    def _take(self, end: bytes) -> bytes:
        parts, self._partial, self._partial_size = self._partial, [], 0
        return b"".join([*parts, end])

    def _bounded(self, frame: bytes) -> bytes:
        return Oversized(frame[:_HEAD]) if len(frame) > self._max_frame else frame
