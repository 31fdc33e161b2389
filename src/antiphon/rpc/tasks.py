"""Joins `Call`s to coroutines, and gives each task an owner."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, TypeVar

from antiphon.protocol.call import Call
from antiphon.protocol.errors import ConnectionClosed, RequestError, StoreError

logger = logging.getLogger("antiphon")

T = TypeVar("T")


async def outcome_of(
    send: Callable[[Call], object],
    method: str,
    params: Any,
    on_result: Callable[[Any], object] | None = None,
) -> Any:
    """Make a request through `send`, and return its result or raise its error.

    `on_result` runs in wire order, before any later message. Cancelling withdraws the request.
    """
    future: asyncio.Future[Any] = asyncio.get_running_loop().create_future()

    def finished(outcome: Any) -> None:
        try:
            if on_result and not isinstance(outcome, BaseException):
                on_result(outcome)
        finally:
            if not future.done():
                future.set_result(outcome)

    call = Call(method, params, finished)
    send(call)
    try:
        outcome = await future
    finally:
        call.withdraw()
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome


class Tasks:
    """Owns tasks: keeps them alive, logs their failures, and ends them on `close`."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def __len__(self) -> int:
        return len(self._tasks)

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        return self.adopt(asyncio.create_task(work))

    def adopt(self, task: asyncio.Task[T]) -> asyncio.Task[T]:
        return self._own(task, _log_failure)

    def own(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Like `spawn`, for a task whose failure goes to whoever awaits it."""
        task = asyncio.create_task(work)
        return self._own(task, lambda task: task.cancelled() or task.exception())

    def answer(self, call: Call, work: Coroutine[Any, Any, Any], *, stoppable: bool = True) -> None:
        """Finish `call` with what `work` returns or raises. Withdrawing it stops the work."""
        task = self._own(asyncio.create_task(work), partial(_finish, call))
        if stoppable:
            call.on_withdraw = task.cancel

    async def wait(self) -> None:
        """Wait for the tasks that are running now."""
        if self._tasks:
            await asyncio.wait(self._tasks)

    async def close(self, timeout: float = 1.0) -> None:
        """Cancel every task, and wait up to `timeout` for those that linger."""
        tasks = self._tasks - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        if tasks:
            await asyncio.wait(tasks, timeout=timeout)

    def _own(
        self, task: asyncio.Task[T], when_done: Callable[[asyncio.Task[Any]], object]
    ) -> asyncio.Task[T]:
        def done(task: asyncio.Task[T]) -> None:
            self._tasks.discard(task)
            when_done(task)

        self._tasks.add(task)
        task.add_done_callback(done)
        return task


def _log_failure(task: asyncio.Task[Any]) -> None:
    if not task.cancelled() and (error := task.exception()):
        logger.error("A task failed", exc_info=error)


def _finish(call: Call, task: asyncio.Task[Any]) -> None:
    if task.cancelled():
        call.finish(RequestError.cancelled())
    elif error := task.exception():
        if isinstance(error, StoreError):  # its message says it all, and an outage brings many
            logger.error("Failed to handle %r: %s", call.method, error)
        elif not isinstance(error, RequestError | ConnectionClosed):
            logger.error("Failed to handle %r", call.method, exc_info=error)
        call.finish(error)
    else:
        call.finish(task.result())
