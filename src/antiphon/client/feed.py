"""Updates on their way to one reader, who may be slow or may never come back.

Pausing the connection for a slow reader would deadlock one that awaits a reply. So past a bound
the feed stops queueing, and the reader later gets `catch_up` across the gap.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from antiphon.protocol import v2
from antiphon.session.catch_up import catch_up
from antiphon.session.state import SessionState


class _Gap:
    def __init__(self, before: SessionState) -> None:
        self.before = before
        self.after: SessionState | None = None  # None while it still grows


class Feed:
    def __init__(self, state: SessionState, bound: int) -> None:
        self._state = state
        self._bound = self._room = bound
        # Runs of updates, with gaps and marks between them. Only the last run grows.
        self._segments: list[list[v2.SessionUpdate] | _Gap | Callable[[], object]] = []
        self._run: list[v2.SessionUpdate] | None = None
        self._gap: _Gap | None = None
        self.ready: Iterator[v2.SessionUpdate] = iter(())
        self._waiter: asyncio.Future[None] | None = None
        self._closed = False
        self._error: BaseException | None = None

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
        if not self._closed:
            self._closed, self._error = True, error
            self._end_segment()
            self._wake()

    async def read(self) -> AsyncIterator[v2.SessionUpdate]:
        """Yield the updates. A later call goes on from where an earlier one was left."""
        for update in self.ready:
            yield update
        while await self.refill():
            for update in self.ready:
                yield update

    async def refill(self) -> bool:
        """Wait for what follows the updates in `ready`. Return False at the end of the feed."""
        while not self._segments:
            if self._error:
                raise self._error
            if self._closed:
                return False
            if not self._waiter or self._waiter.done():
                self._waiter = asyncio.get_running_loop().create_future()
            await self._waiter
        self._next_segment()
        return True

    def _next_segment(self) -> None:
        segment = self._segments.pop(0)
        if not self._segments:
            self._run, self._gap, self._room = None, None, self._bound
        if isinstance(segment, list):
            self.ready = iter(segment)
        elif isinstance(segment, _Gap):
            self.ready = iter(list(catch_up(segment.before, segment.after or self._state)))
        else:
            segment()

    def _end_segment(self) -> None:
        if self._gap:
            self._gap.after = self._state.copy()
        self._run = self._gap = None

    def _add(self, segment: Any) -> None:
        self._segments.append(segment)
        self._wake()

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)
