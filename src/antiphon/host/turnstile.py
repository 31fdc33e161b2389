"""Lets one writer through at a time, and keeps all else behind it in order."""

from __future__ import annotations

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any, TypeAlias

logger = logging.getLogger("antiphon.rpc")

Place: TypeAlias = "asyncio.Future[None] | None"


class Turnstile:
    """Unlike with a lock, a place is taken without waiting, and plain calls can queue too."""

    def __init__(self) -> None:
        self.taken = False
        self._waiting: deque[Callable[[], object] | asyncio.Future[None]] = deque()

    def take(self) -> Place:
        """Return what to await first, if anybody is ahead. In any case, `leave` afterwards."""
        if not self.taken:
            self.taken = True
            return None
        place = asyncio.get_running_loop().create_future()
        self._waiting.append(place)
        return place

    def leave(self, place: Place) -> None:
        if place and place.cancelled():  # it never got through
            return
        while self._waiting:
            step = self._waiting.popleft()
            if callable(step):
                try:
                    step()
                except Exception:  # whoever queued it has moved on, and the rest must get through
                    logger.exception("Failed to send what waited for a commit")
            elif not step.done():
                step.set_result(None)
                return
        self.taken = False

    async def alone(self, work: Coroutine[Any, Any, None]) -> None:
        """Take a place, do `work` when it is reached, and leave."""
        place = self.take()
        try:
            if place:
                await place
            await work
        finally:
            work.close()  # in case it never began
            self.leave(place)

    def in_order(self, step: Callable[[], object]) -> None:
        """Run `step` once those who are ahead of it have left."""
        if self.taken:
            self._waiting.append(step)
        else:
            step()
