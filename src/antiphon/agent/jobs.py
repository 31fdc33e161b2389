"""Work that outlives its turn, listed in the session's `background` (BG-1 to BG-3)."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Generator
from typing import Any, Generic, TypeVar

from antiphon.agent.scope import Activity
from antiphon.protocol import v2
from antiphon.protocol.errors import Refused

T = TypeVar("T")


class Job(Generic[T]):
    """Await it for the work's result; that raises `Refused` if the work was cancelled.

    `id` is that of its tool call, terminal or child session.
    """

    def __init__(
        self, job_id: str, activity: Activity, result: Callable[[], T], *, tied: bool = False
    ) -> None:
        self.id = job_id
        self._activity = activity
        self._result = result
        self._tied = tied  # it stops with the task that awaits it

    @property
    def done(self) -> bool:
        """Whether the work has ended, in whatever way."""
        return self._activity.done

    def cancel(self) -> None:
        """Stop the work."""
        self._activity.cancel()

    def __await__(self) -> Generator[Any, None, T]:
        try:
            yield from self._activity.wait().__await__()
        except asyncio.CancelledError:
            if self._tied:
                self.cancel()
            raise
        if self._activity.cancelled:
            raise Refused("The work was cancelled")
        if self._activity.error:
            raise self._activity.error
        return self._result()


class Background(Activity):
    def start(
        self, item_id: str, listed_as: v2.BackgroundWork, work: Callable[[], Awaitable[T]]
    ) -> Job[T]:
        """List the item, which has been announced (BG-2), and run `work`."""
        self._item_id = item_id
        self.lane.list_background(self._item_id, listed_as)
        self.lane.worker.stoppers[self._item_id] = self.cancel
        self.launch(self.perform(work))
        return Job(self._item_id, self, lambda: self.result)

    def cancel(self) -> None:
        # Deferred, so that work which has not begun still gets to clean up after its start.
        asyncio.get_running_loop().call_soon(super().cancel)

    async def report_end(self) -> None:
        self.lane.worker.stoppers.pop(self._item_id, None)
        self.lane.drop_background(self._item_id)
