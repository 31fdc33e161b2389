"""Newline-delimited frames over a pair of pipes, such as this process's stdin and stdout."""

from __future__ import annotations

import os
import sys

from antiphon.protocol.errors import ConnectionClosed
from antiphon.transport import Receiver
from antiphon.transport.lines import LineSplitter
from antiphon.transport.pipe_reader import PipeReader
from antiphon.transport.pipe_writer import PipeWriter
from antiphon.transport.wakeful import Wakeful

FLUSH_TIMEOUT = 1.5


class PipeTransport:
    """Owns both descriptors."""

    def __init__(self, read_fd: int, write_fd: int, *, client: bool = False) -> None:
        self._read_fd = read_fd
        self._writer = PipeWriter(write_fd, self._output_broke)
        self._ended = False
        self.send = self._writer.send
        self.flush = self._writer.flush
        self.drain = self._writer.drain
        self._client = client
        self._sent_when_heard = 0

    def start(self, receiver: Receiver, max_frame: int) -> None:
        self._receiver = receiver
        self._splitter = LineSplitter(max_frame)
        self.reader = PipeReader(self._read_fd, self._data_received)
        self._wakeful = Wakeful(self.reader.read_if_ready) if self.reader.can_look else None

    @property
    def backlog(self) -> int:
        return self._writer.backlog

    def pause_reading(self) -> None:
        self.reader.pause()

    def resume_reading(self) -> None:
        self.reader.resume()

    async def close(self) -> None:
        self.reader.close()
        await self._writer.close(FLUSH_TIMEOUT)

    def _data_received(self, data: bytes) -> None:
        if self._wakeful and self._writer.queued != self._sent_when_heard:
            self._sent_when_heard = self._writer.queued
            self._wakeful.exchanged()
        if frames := self._splitter.feed(data) if data else self._splitter.finish():
            self._receiver.frames_received(frames)
            if self._client:  # what it sends next is a prompt or an answer, which the agent awaits
                self._writer.hurry_next()
        if not data:
            self._hung_up("closed the connection")

    def _output_broke(self) -> None:
        self._hung_up("stopped reading")

    def _hung_up(self, how: str) -> None:
        self._end(ConnectionClosed(f"The peer {how}"))

    def _end(self, reason: ConnectionClosed) -> None:
        if not self._ended:
            self._ended = True
            self._receiver.input_ended(reason)


def claim_stdio() -> tuple[int, int]:
    """Take stdin and stdout for the protocol alone, and return their new descriptors.

    From here on a `print`, native code and child processes write to stderr and read end of input.
    """
    with open(os.devnull, "r+b") as nothing:
        claimed = os.dup(0), os.dup(1)
        os.dup2(nothing.fileno(), 0)
        os.dup2(2 if sys.stderr else nothing.fileno(), 1)  # we may have been started without one
    sys.stdout.flush()  # only now, so that what was printed earlier goes to stderr too
    sys.stdout = sys.stderr or sys.stdout
    return claimed
