"""Foreground work: the activity that a session's state describes."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import TYPE_CHECKING, Any, Final

from msgspec import structs

from antiphon import tracing
from antiphon.agent.lane import END_TURN, RUNNING, Lane
from antiphon.agent.scope import Activity, cause_of
from antiphon.protocol import v2
from antiphon.protocol.codec import checked
from antiphon.protocol.errors import ConnectionClosed, InvalidValue, RequestError
from antiphon.session.settle import failure

if TYPE_CHECKING:
    from antiphon.agent.turn import UserPrompt

logger = logging.getLogger("antiphon.agent")

_REQUIRES_ACTION: Final = v2.StateUpdate("requires_action")
_CANCELLED: Final = v2.StateUpdate("idle", stop_reason="cancelled")


class Foreground(Activity):
    def __init__(self, lane: Lane, on_end: Callable[[v2.StateUpdate], Awaitable[None]]) -> None:
        Activity.__init__(self, lane)
        self.usage: dict[str, int] = {}  # unstable, so it has no field and travels as `extra`
        self._on_end = on_end
        self._in_tools: dict[object, int] = {}
        self._asking: dict[object, int] = {}

    def run(
        self, prompt: UserPrompt, work: Callable[..., Awaitable[Any]], *arguments: Any
    ) -> Coroutine[Any, Any, None]:
        performance = self.perform(work, *arguments)
        return self._traced(prompt, performance) if tracing.enabled() else performance

    async def _traced(self, prompt: UserPrompt, performance: Awaitable[None]) -> None:
        ids = {"acp.session.id": self.lane.id, "acp.message.id": prompt.message_id}
        kind: Any = "internal" if self.lane.parent else "server"
        span = tracing.Span("acp.turn", kind, ids, prompt.meta)
        try:
            with span.current():
                await performance
        finally:
            span.end(self.lane.status.stop_reason, self.error)

    def tool_running(self, task: object, change: int) -> None:
        _count(self._in_tools, task, change)
        self._report_waiting()

    async def ask_user(self, method: str, params: Any) -> Any:
        task = asyncio.current_task()
        _count(self._asking, task, 1)
        try:
            self._report_waiting()
            return await super().ask_user(method, params)
        finally:
            _count(self._asking, task, -1)
            self._report_waiting()

    def _report_waiting(self) -> None:
        """STATE-3: `requires_action` only while no other task has a tool call going."""
        blocked = self._asking and self._in_tools.keys() <= self._asking.keys()
        status = _REQUIRES_ACTION if blocked else RUNNING
        if not (self.cancelled or self.concluding) and status.state != self.lane.status.state:
            self.lane.report(status)

    def report_end(self) -> Awaitable[None]:
        ending = self._ending()
        if self.usage:
            ending = structs.replace(ending, extra={"usage": self.usage.copy()})
        return self._on_end(ending)

    def _ending(self) -> v2.StateUpdate:
        if self.cancelled:  # CANCEL-4, whatever the handler then did
            return _CANCELLED
        if self.error and self.failed:
            cause = cause_of(self.error)
            if isinstance(cause, ConnectionClosed):  # the handler's own, with its stderr
                return failure(RequestError.naming(cause))
            return failure(RequestError.of(cause))
        if self.result is None:
            return END_TURN
        try:
            return checked(v2.StateUpdate("idle", stop_reason=self.result))
        except InvalidValue as error:
            found = error.problem if isinstance(self.result, str) else f"got {self.result!r:.80}"
            # Kept, so that whoever awaits a subagent does not take this for an empty answer.
            self.error = InvalidValue(f"a handler returns None or a stop reason: {found}")
            logger.error("In session %s, %s", self.lane.id, self.error)
            return failure(RequestError.of(self.error))


def _count(counts: dict[object, int], key: object, change: int) -> None:
    if total := counts.pop(key, 0) + change:
        counts[key] = total
