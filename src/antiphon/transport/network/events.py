"""Server-sent events that each hold one frame. No I/O."""

from __future__ import annotations

from antiphon.protocol.frames import Oversized
from antiphon.transport.lines import LineSplitter


def as_events(frames: list[bytes]) -> bytes:
    # An agent on stdio may leave a carriage return in a frame, where it would end the line.
    return (b"data: %b\n\n" % b"\n\ndata: ".join(frames)).replace(b"\r", b"\t")


class EventSplitter:
    def __init__(self, max_frame: int) -> None:
        self._max_frame = max_frame
        self._lines = LineSplitter(max_frame + len(b"data: "))
        self._data: list[bytes] = []
        self._size = 0
        self._after_return = False

    def feed(self, data: bytes) -> list[bytes]:
        """Return the frames that `data` completes, each on one line."""
        if self._after_return:
            data = data.removeprefix(b"\n")
        self._after_return = data.endswith(b"\r")
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        frames, parts, size, limit = [], self._data, self._size, self._max_frame
        for line in self._lines.feed(data):
            if not line:
                if parts:
                    frame = b"\t".join(parts)
                    frames.append(frame if size <= limit else Oversized(frame[:1024]))
                    parts, size = [], 0
            elif line.startswith(b"data:") and size <= limit:
                parts.append(line[5:].lstrip())
                size += limit + 1 if type(line) is Oversized else len(parts[-1]) or 1
        self._data, self._size = parts, size
        return frames
