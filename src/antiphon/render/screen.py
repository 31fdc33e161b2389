"""Keeps a transcript moving in an event loop. On a terminal, its unfinished part is live."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Final, Self

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.live import Live
from rich.segment import SegmentLines
from rich.spinner import Spinner

from antiphon.render.layout import line
from antiphon.render.transcript import Transcript

FRAME: Final = 1 / 20  # seconds
SLOWEST_FRAME: Final = 1 / 5


class Screen:
    """Use it with `async with`. Drawing follows a clock, so a burst of updates costs one frame.

    A program that manages the bottom of the terminal itself passes `live`, which is then called
    with the unfinished part in every frame.
    """

    def __init__(
        self, transcript: Transcript, live: Callable[[RenderableType], None] | None = None
    ) -> None:
        self.transcript = transcript
        self._draw = live
        self._spinner = Spinner("dots", line(("Working", "dim")), style="cyan")
        self._live: Live | None = None
        self._paused = False
        self._owner: asyncio.Task[object] | None = None  # while the block is open

    async def __aenter__(self) -> Self:
        self._owner = asyncio.current_task()
        self._start()
        self._frames = asyncio.create_task(self._draw_frames())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._owner = None
        self._frames.cancel()
        await asyncio.wait([self._frames])
        self._stop()
        if not self._frames.cancelled():
            self._frames.result()
        self.transcript.finish()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave the terminal alone, as while the user types an answer."""
        self._stop()
        self.transcript.end_messages()
        self.transcript.flush()
        self._paused = True
        try:
            yield
        finally:
            self._paused = False
            self._start()

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        parts = [*self.transcript.unfinished(), *([self._spinner] if self.transcript.busy else [])]
        lines = console.render_lines(Group("", *parts), options.update(height=None), pad=False)
        # More than a screenful could not be erased.
        yield SegmentLines(lines[-max(console.height - 2, 1) :], new_lines=True)

    async def _draw_frames(self) -> None:
        took = 0.0
        try:
            while True:
                # Leave most of the time for reading, but never let a huge frame build up.
                await asyncio.sleep(min(max(FRAME, 3 * took), SLOWEST_FRAME))
                start = time.monotonic()
                if not self._paused:
                    self.transcript.flush()
                if self._live:
                    self._live.refresh()
                elif self._draw:
                    self._draw("" if self._paused else self)
                took = time.monotonic() - start
        except Exception:  # such as a pipe whose reader has gone
            if self._owner:
                self._owner.cancel()  # so that it leaves the block, and meets the error there
            raise

    def _start(self) -> None:
        console = self.transcript.console
        if console.is_interactive and self._owner and not self._draw:
            self._live = Live(self, console=console, auto_refresh=False, transient=True)
            self._live.start()

    def _stop(self) -> None:
        if self._live:
            live, self._live = self._live, None
            live.update("")
            live.stop()
