"""Updates on their way to one reader, who may be slow or may never come back.

Pausing the connection for a slow reader would deadlock one that awaits a reply. So past a bound
the feed stops queueing, and the reader later gets `catch_up` across the gap.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, Final

from antiphon.protocol import v2
from antiphon.session.catch_up import catch_up
from antiphon.session.state import SessionState

_NONE_YET: Final[Iterator[v2.SessionUpdate]] = iter(())


class _Gap:
    def __init__(self, before: SessionState) -> None:
        self.before = before
        self.after: SessionState | None = None  # None while it still grows


class Feed:
    ready: Iterator[v2.SessionUpdate] = _NONE_YET
    _gap: _Gap | None = None
    _error: BaseException | None = None

    def __init__(self, state: SessionState, bound: int, loop: asyncio.AbstractEventLoop) -> None:
        self._state = state
        self._bound = self._room = bound
        self._loop = loop
        # Runs of updates, with gaps and marks between them. Only the last run grows.
        self._segments: list[list[v2.SessionUpdate] | _Gap | Callable[[], object]] = []
        self._run: list[v2.SessionUpdate] | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._closed = False

    def is_unused(self) -> bool:
        return self.ready is _NONE_YET and not self._segments

    def push(self, update: v2.SessionUpdate, size: int) -> None:
        """Queue an update that the state has just folded."""
        if self._run is None:
            if self._gap:
                return
            self._run = []
            self._add(self._run)
        self._run.append(update)
        self._room -= size
        if self._room < 0:
            self._run, self._gap = None, _Gap(self._state.copy())
            self._add(self._gap)

    def mark(self, reached: Callable[[], object]) -> None:
        """Call `reached` when the reader has finished with all that is queued now."""
        self._end_segment()
        self._add(reached)

    def close(self, error: BaseException | None = None) -> None:
        """End the feed behind what is queued; with `error`, by raising it."""
        self._error = self._error or error  # a prompt may fail on a session that has ended
        if not self._closed:
            self._closed = True
            self._end_segment()
            if self._waiter:
                self._add([])

    async def read(self) -> AsyncIterator[v2.SessionUpdate]:
        """Yield the updates. A later call goes on from where an earlier one was left."""
        while True:
            for update in self.ready:
                yield update
            if not self._segments and not self._closed:
                await self._arrival()
            if not self._advance():
                return

    async def refill(self) -> bool:
        """Wait for what follows the updates in `ready`. Return False at the end of the feed."""
        if not self._segments and not self._closed:
            await self._arrival()
        return self._advance()

    def _arrival(self) -> asyncio.Future[None]:
        if not self._waiter or self._waiter.done():
            self._waiter = self._loop.create_future()
        return self._waiter

    def _advance(self) -> bool:
        if not self._segments:
            if self._error:
                raise self._error
            return not self._closed
        segment = self._segments.pop(0)
        if not self._segments:
            self._run, self._gap, self._room = None, None, self._bound
        if isinstance(segment, list):
            self.ready = iter(segment)
        elif isinstance(segment, _Gap):
            self.ready = iter(list(catch_up(segment.before, segment.after or self._state)))
        else:
            segment()
        return True

    def _end_segment(self) -> None:
        if self._gap:
            self._gap.after = self._state.copy()
        self._run = self._gap = None

    def _add(self, segment: Any) -> None:
        self._segments.append(segment)
        if waiter := self._waiter:
            self._waiter = None
            if not waiter.done():
                waiter.set_result(None)
