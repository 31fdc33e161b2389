"""Prompts that wait for their place in the conversation (PROMPT-6)."""

from __future__ import annotations

from collections import deque
from typing import Any, Final

from antiphon.protocol.call import Call
from antiphon.protocol.errors import INTERNAL_ERROR, RequestError

MAX_HELD_PROMPTS: Final = 256


class HeldPrompts(deque[Call]):
    """Unanswered prompts in arrival order. One that is withdrawn here is never inserted."""

    def hold(self, call: Call) -> None:
        """Queue `call`, or finish it with an error if the queue is full."""
        if len(self) >= MAX_HELD_PROMPTS:
            message = f"The session already holds {MAX_HELD_PROMPTS} prompts, which is the limit"
            call.finish(RequestError(INTERNAL_ERROR, message))
            return

        def withdraw() -> None:  # CANCEL-2
            self.remove(call)
            call.finish(RequestError.cancelled())

        call.on_withdraw = withdraw
        self.append(call)

    def take(self, index: int = 0) -> Call:
        """Remove a prompt, by default the oldest, which can then no longer be withdrawn."""
        call = self[index]
        del self[index]
        call.on_withdraw = None
        return call

    def reject_all(self, error: Exception | None = None) -> None:
        """Answer every prompt held so far with `error`, by default "cancelled" (CANCEL-3)."""
        for call in [self.take() for _ in range(len(self))]:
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
        self._calls[key] = calls = [call]
        answer: Any = call.on_finish

        def answer_all(outcome: object) -> None:
            del self._calls[key], calls[0]
            answer(outcome)
            for retry in calls:
                retry.finish(outcome)

        call.on_finish = answer_all
        return call
