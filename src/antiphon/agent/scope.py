"""Who is speaking in a lane. A scope owns the items it opens and the questions it asks."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Sequence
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

    abandoned = False

    def __init__(self, lane: Lane) -> None:
        self.lane = lane
        self.hosted = lane.worker.hosted
        self.publish: Callable[[v2.SessionNotification], bool] = self.hosted.emit
        self.open_stream: Stream | None = None
        self._questions: Sequence[Call] = ()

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
        else:
            self._questions = [*(each for each in self._questions if not each.finished), question]
            self.hosted.ask(question)

    async def ask_user(self, method: str, params: Any) -> Any:
        return await outcome_of(self.put, method, params)

    def withdraw_questions(self) -> None:
        """CANCEL-5, STATE-9: they count as refused, and later answers are ignored."""
        for question in self._questions:
            question.withdraw()


class Activity(Scope):
    """An author's code running in a task. However it behaves, it can be ended within the grace."""

    done = False
    _ended: asyncio.Event | None = None  # once somebody has to wait
    _task: asyncio.Task[None]

    def __init__(self, lane: Lane) -> None:
        Scope.__init__(self, lane)
        self.cancelled = self.concluding = self._performing = False
        self.result: Any = None
        self.error: BaseException | None = None
        self.children: list[Activity] = []  # those it waits for, which stop with it (SUB-9)
        self._items: list[tuple[str, str]] = []

    def put(self, question: Call) -> None:
        if self.cancelled:
            question.finish(RequestError.cancelled())
        elif self.concluding:
            question.finish(NotSupported("This turn or job has ended; ask through its `session`"))
        else:
            super().put(question)

    def opened(self, table: str, item_id: str) -> None:
        self.open_stream = None
        self._items.append((table, item_id))

    def launch(self, whole: Coroutine[Any, Any, None]) -> None:
        """Run `whole` in this activity's task. It has to end in `perform` or `discard`."""
        worker = self.lane.worker
        worker.activities.add(self)
        self._task = worker.loop.create_task(whole)

    def hand_over(self) -> None:
        """Leave the task to the worker, which cancels it on closing and logs its failure."""
        self.lane.worker.tasks.adopt(self._task)

    async def perform(self, work: Callable[..., Awaitable[Any]], *arguments: Any) -> None:
        self._performing = True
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
        # Not `_task`, which an eager task has yet to be given.
        while self.cancelled and (task := asyncio.current_task()) and task.uncancel():
            pass
        await self._conclude()

    def cancel(self) -> None:
        if self.cancelled or self.concluding:
            return
        self.cancelled = True
        self.withdraw_questions()
        for child in self.children:
            child.cancel()
        if self._performing:
            self._task.cancel()
            self.lane.worker.loop.call_later(CANCEL_GRACE, self._abandon)

    @property
    def failed(self) -> bool:
        return not self.cancelled and self.error is not None and not is_refusal(self.error)

    def report_end(self) -> Awaitable[None]:
        """Tell the clients how the activity ended."""
        raise NotImplementedError

    async def wait(self) -> None:
        if not self.done:
            self._ended = self._ended or asyncio.Event()
            await self._ended.wait()

    def discard(self) -> None:
        self.lane.worker.activities.discard(self)
        self.open_stream = None
        self.done = True
        if self._ended:
            self._ended.set()

    def _abandon(self) -> None:
        if not self.concluding:
            logger.warning("A cancelled handler in session %s did not stop", self.lane.id)
            self.abandoned, self.publish = True, _muted
            self.hand_over()
            self.lane.worker.tasks.spawn(self._conclude())

    async def _conclude(self) -> None:
        if self.concluding:
            return
        self.concluding = True
        try:
            if self._questions:
                self.withdraw_questions()
            for child in self.children:
                child.cancel()
                await child.wait()
            if self._items:
                await self._settle("failed" if self.failed else "cancelled")
            await self.report_end()
        finally:
            self.discard()

    async def _settle(self, status: Literal["failed", "cancelled"]) -> None:
        await self.hosted.published()
        for table, key in self._items:
            if table == "terminals":  # a task that was left behind may still run its program
                self.lane.worker.stop_item(key)
        found = (getattr(self.lane.state, table).get(key) for table, key in self._items)
        for update in settle(filter(None, found), status):  # TOOL-3
            self.lane.emit(update)


def _muted(notification: v2.SessionNotification) -> NoReturn:
    raise asyncio.CancelledError


def cause_of(error: BaseException) -> BaseException:
    """Look into what a `TaskGroup` raised, for its first error that is more than a refusal."""
    if not isinstance(error, BaseExceptionGroup):
        return error
    causes = [cause_of(each) for each in error.exceptions]
    return next((cause for cause in causes if not isinstance(cause, Refused)), causes[0])


def is_refusal(error: BaseException) -> bool:
    return isinstance(cause_of(error), Refused)
