"""Runs start hooks, and later their clean-up and the stop hooks, all in one task.

Libraries built on anyio, MCP's among them, must leave a context in the task that entered it.
"""

from __future__ import annotations

import asyncio
import inspect
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
)
from typing import Any, Final, TypeAlias

from antiphon.rpc.extensions import settled

logger = logging.getLogger("antiphon.agent")

Hook: TypeAlias = Callable[..., Any]

_STOP_TIMEOUT: Final = 10.0


class Lifespan:
    def __init__(self, starts: Sequence[Hook], stops: Sequence[Hook], *arguments: Any) -> None:
        self._starts, self._stops, self._arguments = starts, stops, arguments
        self._task: asyncio.Task[None] | None = None
        self._stopping = asyncio.Event()

    async def start(self) -> None:
        """Run the start hooks. If one raises, those before it are cleaned up and this raises."""
        if not self._starts and not self._stops:
            return
        started = asyncio.get_running_loop().create_future()
        self._stopping.clear()
        task = asyncio.create_task(self._run(started))
        try:
            await asyncio.wait([started, task], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            self._stopping.set()  # in case the hooks have got through, or swallow the cancel
            if not started.done():
                task.cancel()
            await asyncio.wait([task], timeout=_STOP_TIMEOUT)
            raise
        if not started.done():
            await task
        self._task = task

    async def stop(self) -> None:
        task, self._task = self._task, None
        if task:
            self._stopping.set()
            try:
                await asyncio.wait_for(task, _STOP_TIMEOUT)
            except TimeoutError:
                logger.error("The stop or close hooks were cancelled after %g s", _STOP_TIMEOUT)

    async def _run(self, started: asyncio.Future[None]) -> None:
        stops = iter(self._stops)  # so that each runs once
        try:
            async with AsyncExitStack() as stack:
                for hook in self._starts:
                    await _enter(stack, hook(*self._arguments))
                started.set_result(None)
                await self._run_when_stopping(stops)
        except Exception:
            if not started.done():
                raise
            # That may be long before the stop, if a hook's task group lost a task.
            logger.exception("A start or open hook failed after its yield")
            await self._run_when_stopping(stops)

    async def _run_when_stopping(self, hooks: Iterator[Hook]) -> None:
        await self._stopping.wait()
        for hook in hooks:
            try:
                await settled(hook(*self._arguments))
            except Exception:  # the others still have to clean up
                logger.exception("A stop or close hook failed")


async def _enter(stack: AsyncExitStack, result: Any) -> None:
    """Run a hook up to its `yield`, if it has one. The rest is not told of another's failure."""
    scope: Any = result
    if inspect.isasyncgen(result):
        scope = asynccontextmanager(lambda: result)()
    elif inspect.isgenerator(result):
        scope = contextmanager(lambda: result)()
    if inspect.isawaitable(scope):
        await scope
    elif isinstance(scope, AbstractAsyncContextManager):
        await scope.__aenter__()
        stack.push_async_callback(scope.__aexit__, None, None, None)
    elif isinstance(scope, AbstractContextManager):
        scope.__enter__()
        stack.callback(scope.__exit__, None, None, None)
