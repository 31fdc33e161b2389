"""Keeps the event loop from sleeping between the exchanges of a fast conversation.

Going to sleep and waking up with cold caches takes a process longer than a small turn does.
So while the peer answers within microseconds the loop polls, and runs its other work as usual.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from time import monotonic
from typing import Final

WINDOW: Final = 0.0005
"""Seconds to poll after an exchange. An exchange that comes within them is quick."""
_SLICE: Final = 0.00002  # by which polling may delay a timer or another descriptor
_WORTHWHILE: Final = 16  # quick exchanges, which save more than one window in vain costs
_LONGEST_PAUSE: Final = 512  # quick exchanges


class Wakeful:
    """Backs off where polling does not pay, as when the peer needs our core in order to answer."""

    def __init__(self, read_if_ready: Callable[[], bool]) -> None:
        loop = asyncio.get_running_loop()
        self._read_if_ready = read_if_ready
        self._call_soon = loop.call_soon
        # asyncio's queue of callbacks. Any other loop is taken to be busy: a subclass such as Qt's
        # may have a read queued elsewhere, which would block for ever if we took its data.
        plain = type(loop) is asyncio.SelectorEventLoop
        self._other_work = getattr(loop, "_ready", True) if plain else True
        self._until = 0.0
        self._pause = _WORTHWHILE
        self._quick = -self._pause  # counts through the pause, and then those that we poll for
        self._polling = False

    def exchanged(self) -> None:
        """Note that the peer wrote, after we did."""
        now = monotonic()
        self._quick += now < self._until
        self._until = now + WINDOW
        if not self._polling and self._quick >= 0:
            self._polling = True
            self._call_soon(self._poll)

    def _poll(self) -> None:
        now = monotonic()
        if now < self._until:
            slice_end = now + _SLICE
            while not self._other_work and not self._read_if_ready() and monotonic() < slice_end:
                pass
            self._call_soon(self._poll)  # with a callback waiting, the loop does not sleep
            return
        paid = self._quick >= _WORTHWHILE
        self._pause = 1 if paid else min(2 * self._pause, _LONGEST_PAUSE)
        self._quick, self._polling = -self._pause, False
