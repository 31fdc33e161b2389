"""Calls an application's `on_update` for one session, in order."""

from __future__ import annotations

import asyncio
import inspect
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeAlias

from antiphon.client.feed import Feed
from antiphon.protocol import v2
from antiphon.protocol.errors import AntiphonError
from antiphon.rpc.tasks import Tasks

if TYPE_CHECKING:
    from antiphon.client.session import Session

logger = logging.getLogger("antiphon.client")

UpdateCallback: TypeAlias = "Callable[[Session, v2.SessionUpdate], Any]"


class Callbacks:
    """Awaits an async callback for one update after another, behind a feed."""

    @classmethod
    def start(
        cls, session: Session, callback: UpdateCallback | None, tasks: Tasks
    ) -> Callbacks | None:
        if callback is None:
            return None
        if any(map(inspect.iscoroutinefunction, (callback, type(callback).__call__))):
            return cls(session, callback, tasks)

        # A plain callback runs at once, and so sees the state exactly as each update left it.
        def call(update: v2.SessionUpdate) -> None:
            try:
                if inspect.iscoroutine(result := callback(session, update)):
                    result.close()
                    raise TypeError("on_update returned a coroutine: declare it with `async def`")
            except Exception:
                logger.exception("on_update failed")

        session._view.on_update = call
        return None

    def __init__(self, session: Session, callback: UpdateCallback, tasks: Tasks) -> None:
        self._feed: Feed = session._view.open_feed()
        self._task = tasks.spawn(self._run(session, callback))

    async def finished(self) -> None:
        """Wait for the callbacks of all updates so far, unless one of them is what waits."""
        if not self._task.done() and asyncio.current_task() is not self._task:
            reached: asyncio.Future[None] = asyncio.get_running_loop().create_future()
            self._feed.mark(lambda: reached.set_result(None))
            await asyncio.wait([reached, self._task], return_when=asyncio.FIRST_COMPLETED)

    async def ending(
        self, updates: AsyncIterator[v2.SessionUpdate]
    ) -> AsyncIterator[v2.SessionUpdate]:
        """Yield `updates`, and end only when their callbacks have finished."""
        async for update in updates:
            yield update
        await self.finished()

    async def _run(self, session: Session, callback: UpdateCallback) -> None:
        with suppress(AntiphonError):  # the connection's end is reported to those who wait on it
            async for update in self._feed.read():
                try:
                    await callback(session, update)
                except Exception:
                    logger.exception("on_update failed")
