"""Reads a line from the user's terminal without blocking the event loop."""

from __future__ import annotations

import asyncio
import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from antiphon.console.asking import ReadLine
from antiphon.render.layout import visible


@asynccontextmanager
async def plain_keyboard() -> AsyncIterator[ReadLine]:
    yield read_line


async def read_line(prompt: str) -> str:
    """Raises `EOFError` for Ctrl-D. Cancelling it leaves no reader behind."""
    _discard_type_ahead()  # what was typed before the question cannot be its answer
    print(visible(prompt), end="", file=sys.stderr, flush=True)
    text = ""
    try:
        text = await _next_line()
    finally:
        if not text.endswith("\n"):
            print(file=sys.stderr)
    if not text.endswith("\n"):
        raise EOFError
    return text.strip()


if sys.platform == "win32":
    import msvcrt

    def _discard_type_ahead() -> None:
        while msvcrt.kbhit():
            msvcrt.getwch()

    async def _next_line() -> str:
        while not msvcrt.kbhit():  # an event loop cannot watch a console
            await asyncio.sleep(0.05)
        return await asyncio.to_thread(sys.stdin.readline)

else:
    import termios

    def _discard_type_ahead() -> None:
        termios.tcflush(sys.stdin, termios.TCIFLUSH)

    async def _next_line() -> str:
        loop, typed = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(sys.stdin, typed.set)
        try:
            await typed.wait()
        finally:
            loop.remove_reader(sys.stdin)
        return os.read(sys.stdin.fileno(), 65536).decode(sys.stdin.encoding, "replace")
