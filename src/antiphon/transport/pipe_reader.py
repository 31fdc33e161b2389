"""Reads a pipe: on the event loop where that can watch it, and from a thread where it cannot."""

from __future__ import annotations

import asyncio
import os
import select
import stat
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial

PIPE_SIZE = 1024 * 1024
_SMALL_READ = 32 * 1024  # room for a whole pipe would cost more than a small message does


def can_poll(fd: int) -> bool:
    """Whether the loop can watch `fd`. No loop does that for files, or for pipes on Windows."""
    mode = os.fstat(fd).st_mode
    return sys.platform != "win32" and (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode))


def post(loop: asyncio.AbstractEventLoop, callback: Callable[[], object]) -> None:
    """Run `callback` on a loop that may have closed while this thread was blocked."""
    with suppress(RuntimeError):
        loop.call_soon_threadsafe(callback)


class PipeReader:
    """Owns `fd`, and passes what it reads to `on_data`; `b""` is the end of input."""

    _readable: Callable[[int], object]

    def __init__(self, fd: int, on_data: Callable[[bytes], object]) -> None:
        self._fd = fd
        self._on_data = on_data
        self._loop = asyncio.get_running_loop()
        self._polled = can_poll(fd)
        self._read_size = _SMALL_READ
        self._closed = False
        self._paused = True
        self._may_read = threading.Event()
        self._undelivered = False
        self.can_look = False
        """Whether `read_if_ready` works. Other systems lack `poll`, or may have a faulty one."""
        if sys.platform == "linux" and self._polled:
            poller = select.poll()
            poller.register(fd, select.POLLIN)
            self.can_look, self._readable = True, poller.poll
        if not self._polled:
            threading.Thread(target=self._read_blocking, name="antiphon-read", daemon=True).start()
        self.resume()

    def pause(self) -> None:
        if self._polled and not self._paused:
            self._loop.remove_reader(self._fd)
        self._paused = True

    def resume(self) -> None:
        if self._paused and not self._closed:
            self._paused = False
            if self._polled:
                self._loop.add_reader(self._fd, self._read_ready)
            elif not self._undelivered:
                self._allow_one_read()

    def close(self) -> None:
        if not self._closed:
            self.pause()
            self._closed = True
            if self._polled:
                os.close(self._fd)
            else:
                self._may_read.set()  # the thread closes the descriptor, since it may be using it

    def read_if_ready(self) -> bool:
        """Pass on what has arrived, ahead of the loop. It must have no read of its own queued."""
        if self._paused or not self._readable(0):
            return False
        self._read_ready()
        return True

    def _read_ready(self) -> None:
        try:
            data = os.read(self._fd, self._read_size)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        self._read_size = _SMALL_READ if len(data) < _SMALL_READ else PIPE_SIZE
        if not data:
            self.close()
        self._on_data(data)

    def _allow_one_read(self) -> None:
        self._undelivered = True
        self._may_read.set()

    def _read_blocking(self) -> None:
        while self._may_read.wait() and not self._closed:
            self._may_read.clear()
            post(self._loop, partial(self._deliver, self._wait_and_read()))
        os.close(self._fd)

    def _wait_and_read(self) -> bytes:
        while True:
            try:
                return os.read(self._fd, PIPE_SIZE)
            except BlockingIOError:  # a terminal that another program left non-blocking
                select.select([self._fd], [], [])
            except OSError:
                return b""

    def _deliver(self, data: bytes) -> None:
        self._undelivered = False
        if self._closed:
            self._may_read.set()
            return
        if not data:
            self.close()
        self._on_data(data)
        if not self._paused and not self._undelivered:
            self._allow_one_read()
