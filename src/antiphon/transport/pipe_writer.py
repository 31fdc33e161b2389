"""Writes lines to a pipe: joined for speed, yet on time even while a handler blocks the loop.

The loop writes what the pipe takes at once. A thread writes the rest, and whatever the loop has
left waiting for too long. Where the pipe cannot be polled, the thread writes everything.
"""

from __future__ import annotations

import asyncio
import os
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from antiphon.transport import HIGH_WATER
from antiphon.transport.pipe_reader import PIPE_SIZE, can_poll, post

# With a GIL switch of 5 ms on top, a line waits well under the 20 ms that we promise.
_TICK = 0.008
_STALE = 0.002
_BATCH = 24  # lines: enough to be worth a write, and the reader can begin while more are made
_PARK_AFTER = 1.0  # an idle process does not wake
_F_SETPIPE_SZ = 1031  # a Python built against old headers, such as conda's, lacks the name


class PipeWriter:
    """Owns `fd`. Once the pipe breaks, lines are dropped and `on_break` is called."""

    def __init__(self, fd: int, on_break: Callable[[], object]) -> None:
        self._fd = fd
        self._on_break = on_break
        self._loop = asyncio.get_running_loop()
        self._polled = self._loop_writes = self._narrow = can_poll(fd)
        self._lines: list[bytes] = []
        self._unwritten: deque[bytes | memoryview] = deque()
        self.queued = 0  # changed only by the loop
        self._written = 0  # changed only under the lock
        self._lock = threading.Lock()
        self._due = False  # a line waits for the flush
        self._due_since = 0.0
        self._at_once = False
        self._parked = False
        self._closing = False
        # A bare lock, released to wake the thread. Each tick takes the GIL from the loop, and an
        # `Event` would keep it long enough for the loop to go to sleep on it.
        self._alarm = threading.Lock()
        self._alarm.acquire()
        self._progress = asyncio.Event()
        self._finished = asyncio.Event()
        self._set_blocking(False)
        threading.Thread(target=self._watch, name="antiphon-write", daemon=True).start()

    @property
    def backlog(self) -> int:
        return self.queued - self._written

    def send(self, line: bytes) -> None:
        self._lines.append(line)
        self.queued += len(line) + 1
        if self._due:
            if len(self._lines) == _BATCH:
                self.flush()
            return
        if self._at_once:
            self._at_once = False
            self.flush()
            return
        self._due, self._due_since = True, monotonic()
        self._loop.call_soon(self._flush_when_due)
        if self._parked:
            self._wake()

    def hurry_next(self) -> None:
        """Write the next line at once, since more seldom follow it."""
        self._at_once = True

    async def drain(self) -> None:
        while self.backlog > HIGH_WATER and not self._closing:
            self._progress.clear()
            await self._progress.wait()

    async def close(self, timeout: float) -> None:
        """Write the rest and close the pipe. Past `timeout` the thread is left to finish that."""
        self._closing, self._loop_writes = True, False
        self._progress.set()
        self._wake()
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._finished.wait()

    def _flush_when_due(self) -> None:
        self._due = False
        self.flush()

    def flush(self) -> None:
        """Write now what would be written in the next pass of the loop."""
        if not self._lines:
            return
        if self._loop_writes and self._lock.acquire(False):
            try:
                self._write()
            finally:
                self._lock.release()
            self._progress.set()
            if not self._unwritten:
                return
        elif self._finished.is_set():
            self._lines.clear()
        self._wake()

    def _wake(self) -> None:
        if self._alarm.locked():  # only the loop releases it
            self._alarm.release()

    def _write(self) -> None:
        """Write until nothing is left or the pipe would block. The caller holds the lock."""
        while self._unwritten or self._lines:
            data = self._unwritten.popleft() if self._unwritten else self._join_lines()
            try:
                size = os.write(self._fd, data)
            except BlockingIOError:
                size = 0
            except OSError:
                size = len(data)
                post(self._loop, self._on_break)
            self._written += size
            if size < len(data):
                self._unwritten.appendleft(memoryview(data)[size:])
                if not self._narrow:
                    return
                self._narrow = False
                widen(self._fd)  # only now, since all of a user's wide pipes share a quota

    def _join_lines(self) -> bytes:
        # The loop may append meanwhile, so take exactly the lines that were counted.
        lines = self._lines[:]
        del self._lines[: len(lines)]
        if len(lines[-1]) > PIPE_SIZE:  # senders drain after such a line; spare it the copy
            self._unwritten += lines.pop(), b"\n"
        lines.append(b"")
        return b"\n".join(lines)

    def _watch(self) -> None:
        while not self._closing:
            # While a flush is due the loop may be blocked, and `send` would wake nobody.
            self._parked = monotonic() - self._due_since > _PARK_AFTER and not self._due
            woken = self._alarm.acquire(True, -1 if self._parked and not self._lines else _TICK)
            if woken or (self._lines and monotonic() - self._due_since > _STALE):
                self._write_blocking()
        self._write_blocking()
        self._set_blocking(True)  # the flag is shared with whoever else has the pipe
        os.close(self._fd)
        post(self._loop, self._finished.set)

    def _write_blocking(self) -> None:
        while self._lines or self._unwritten:
            with self._lock:
                self._write()  # first, since each system call may cost us a wait for the GIL
                if self._unwritten:
                    # Blocking lets one call write megabytes without ever needing the GIL.
                    self._set_blocking(True)
                    self._write()
                    self._set_blocking(False)
            post(self._loop, self._progress.set)

    def _set_blocking(self, blocking: bool) -> None:
        if sys.platform != "win32" and self._polled:
            os.set_blocking(self._fd, blocking)


def widen(fd: int) -> None:
    """Ask for a pipe that takes a megabyte at once, where the system has such a setting."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(fd, _F_SETPIPE_SZ, PIPE_SIZE)
