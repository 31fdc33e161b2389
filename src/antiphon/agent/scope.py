"""Who is speaking in a lane. A scope owns the items it opens and the questions it asks."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, Final, Literal, NoReturn

from antiphon.agent.lane import Lane
from antiphon.protocol import v2
from antiphon.protocol.call import Call
from antiphon.protocol.errors import NotSupported, Refused, RequestError
from antiphon.rpc.tasks import outcome_of
from antiphon.session.settle import settle

if TYPE_CHECKING:
    from antiphon.agent.message import Stream

logger = logging.getLogger("antiphon.agent")

CANCEL_GRACE: Final = 0.75
"""Seconds that cancelled code gets to clean up, before its work is ended without it."""


class Scope:
    """The scope of a session itself, which lasts as long as it is open."""

    def __init__(self, lane: Lane) -> None:
        self.lane = lane
        self.hosted = lane.worker.hosted
        self.publish: Callable[[v2.SessionNotification], bool] = self.hosted.emit
        self.open_stream: Stream | None = None
        self.abandoned = False
        self._questions: set[Call] = set()
        self._may_ask = True

    def emit(self, update: v2.SessionUpdate) -> bool:
        return self.publish(v2.SessionNotification(self.lane.id, update))

    async def send(self, update: v2.SessionUpdate) -> None:
        if self.publish(v2.SessionNotification(self.lane.id, update)):
            await self.hosted.pace()

    def raise_if_abandoned(self) -> None:
        if self.abandoned:
            raise asyncio.CancelledError
        if self.hosted.closed:
            raise self.hosted.closed_error

    def opened(self, table: str, item_id: str) -> None:
        """Note a new item. What is said next comes after it, so it is a new message."""
        self.open_stream = None

    def tool_running(self, task: object, change: int) -> None:
        """Note that `task` entered or left a tool call."""

    def put(self, question: Call) -> None:
        if not self.lane.worker.is_open:
            question.finish(NotSupported("A session cannot ask anything while it opens or closes"))
        elif not self._may_ask:
            question.finish(RequestError.cancelled())
        else:
            self._questions = {other for other in self._questions if not other.finished}
            self._questions.add(question)
            self.hosted.ask(question)

    async def ask_user(self, method: str, params: Any) -> Any:
        return await outcome_of(self.put, method, params)

    def withdraw_questions(self, *, for_good: bool = True) -> None:
        """CANCEL-5, STATE-9: they count as refused, and later answers are ignored."""
        self._may_ask = not for_good
        for question in self._questions:
            question.withdraw()


class Activity(Scope):
    """An author's code running in a task. However it behaves, it can be ended within the grace."""

    def __init__(self, lane: Lane) -> None:
        super().__init__(lane)
        self.cancelled = False
        self.result: Any = None
        self.error: BaseException | None = None
        self.children: list[Activity] = []  # those it waits for, which stop with it (SUB-9)
        self.done = asyncio.Event()
        self._items: list[tuple[str, str]] = []
        self._task: asyncio.Task[Any] | None = None
        self.concluding = False
        lane.worker.activities.add(self)

    def opened(self, table: str, item_id: str) -> None:
        self.open_stream = None
        self._items.append((table, item_id))

    async def perform(self, work: Callable[..., Awaitable[Any]], *arguments: Any) -> None:
        task = self._task = asyncio.current_task()
        try:
            if not self.cancelled:
                self.result = await work(*arguments)
        except asyncio.CancelledError:
            self.cancelled = True
        except (SystemExit, KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:
            self.error = error
            if not is_refusal(error) and not isinstance(error, RequestError):
                logger.exception("A handler failed in session %s", self.lane.id)
        self._task = None
        while task and task.uncancel():
            pass
        await self._conclude()

    def cancel(self) -> None:
        if self.cancelled or self.concluding:
            return
        self.cancelled = True
        self.withdraw_questions()
        for child in self.children:
            child.cancel()
        if self._task:
            self._task.cancel()
            asyncio.get_running_loop().call_later(CANCEL_GRACE, self._abandon)

    @property
    def failed(self) -> bool:
        return not self.cancelled and self.error is not None and not is_refusal(self.error)

    async def report_end(self) -> None:
        """Tell the clients how the activity ended."""

    def discard(self) -> None:
        self.lane.worker.activities.discard(self)
        self.open_stream = None
        self.done.set()

    def _abandon(self) -> None:
        if not self.concluding:
            logger.warning("A cancelled handler in session %s did not stop", self.lane.id)
            self.abandoned, self.publish = True, _muted
            self.lane.worker.tasks.spawn(self._conclude())

    async def _conclude(self) -> None:
        if self.concluding:
            return
        self.concluding = True
        try:
            self.withdraw_questions()
            for child in self.children:
                child.cancel()
                await child.done.wait()
            if self._items:
                await self._settle("failed" if self.failed else "cancelled")
            await self.report_end()
        finally:
            self.discard()

    async def _settle(self, status: Literal["failed", "cancelled"]) -> None:
        await self.hosted.published()
        found = (getattr(self.lane.state, table).get(key) for table, key in self._items)
        for update in settle(filter(None, found), status):  # TOOL-3
            self.lane.emit(update)


def _muted(notification: v2.SessionNotification) -> NoReturn:
    raise asyncio.CancelledError


def is_refusal(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(is_refusal, error.exceptions))
    return isinstance(error, Refused)
