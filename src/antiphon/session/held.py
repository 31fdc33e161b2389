"""Prompts that wait for their place in the conversation (PROMPT-6)."""

from __future__ import annotations

from collections import deque
from functools import partial
from typing import Final

from antiphon.protocol.call import Call
from antiphon.protocol.errors import INTERNAL_ERROR, RequestError

MAX_HELD_PROMPTS: Final = 256


class HeldPrompts:
    """Unanswered prompts in arrival order. One that is withdrawn here is never inserted."""

    def __init__(self) -> None:
        self._calls: deque[Call] = deque()

    def __len__(self) -> int:
        return len(self._calls)

    def hold(self, call: Call) -> None:
        """Queue `call`, or finish it with an error if the queue is full."""
        if len(self._calls) >= MAX_HELD_PROMPTS:
            message = f"The session already holds {MAX_HELD_PROMPTS} prompts, which is the limit"
            call.finish(RequestError(INTERNAL_ERROR, message))
            return

        def withdraw() -> None:  # CANCEL-2
            self._calls.remove(call)
            call.finish(RequestError.cancelled())

        call.on_withdraw = withdraw
        self._calls.append(call)

    def peek(self) -> Call | None:
        return self._calls[0] if self._calls else None

    def take(self) -> Call:
        """Remove the oldest prompt, which can then no longer be withdrawn."""
        call = self._calls.popleft()
        call.on_withdraw = None
        return call

    def reject_all(self, error: Exception | None = None) -> None:
        """Answer every prompt held so far with `error`, by default "cancelled" (CANCEL-3)."""
        calls, self._calls = self._calls, deque()
        for call in calls:
            call.finish(error or RequestError.cancelled())


class Retries:
    """Unanswered prompts by idempotency key. Those of one key share one answer (KEY-2)."""

    def __init__(self) -> None:
        self._calls: dict[str, list[Call]] = {}

    def __len__(self) -> int:
        return len(self._calls)

    def join(self, key: str, call: Call) -> Call | None:
        """Return the call that does the work for all of them, or None if that is under way."""
        if calls := self._calls.get(key):
            calls.append(call)
            call.on_withdraw = calls[0].withdraw  # CANCEL-2
            return None
        self._calls[key] = [call]
        return call.relayed(call.method, call.params, partial(self._answer, key))

    def _answer(self, key: str, outcome: object) -> None:
        for call in self._calls.pop(key):
            call.finish(outcome)
