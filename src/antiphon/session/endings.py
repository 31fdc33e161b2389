"""When a prompt's work has ended: at the first `idle` that ends active work after its echo.

The echo and that `idle` may each come before or after the response that names the message
(PROMPT-5), so they are remembered for as long as any prompt is open.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final

from msgspec import Struct

from antiphon.protocol import v2
from antiphon.session.state import SessionState

_ECHOES: Final = frozenset({v2.UserMessage, v2.UserMessageChunk})
OBSERVED: Final = _ECHOES | {v2.StateUpdate}
"""The only updates that `Endings.observe` needs, for callers on a hot path."""


class Ending(Struct, gc=False):
    status: v2.StateUpdate
    timeline_end: int  # the work's items lie before this index


class OpenPrompt(Struct, eq=False, gc=False):
    """A prompt that was sent and whose work has not ended."""

    known_items: int
    alone: bool
    spared: bool  # sent after a cancel, whose ending is therefore not its own
    message_id: str | None = None


class Endings:
    """Watches one session's updates and tells each open prompt when its work is over."""

    def __init__(self, state: SessionState) -> None:
        self.state = state
        self._active = state.busy
        self._cancelling = False
        self._open: dict[OpenPrompt, Callable[[Ending], object]] = {}
        self._echoed: set[str] = set()  # messages whose work goes on
        self._ended: dict[str, Ending] = {}

    def open(self, on_end: Callable[[Ending], object]) -> OpenPrompt:
        """Start to watch for a prompt that is being sent now."""
        alone = not self._active and not self._open
        prompt = OpenPrompt(len(self.state.timeline), alone, self._cancelling)
        self._open[prompt] = on_end
        return prompt

    def cancel_sent(self) -> None:
        """Note a cancel. It concerns the prompts that are open, and no later one (CANCEL-3)."""
        self._cancelling = self._active or bool(self._open)
        for prompt in self._open:
            prompt.spared = False

    def answered(self, prompt: OpenPrompt, message_id: str) -> None:
        """Note the response, which names the prompt's message."""
        prompt.message_id = message_id
        message = self.state.user_messages.get(message_id)
        if message_id in self._ended:
            self._end(prompt, self._ended[message_id])
        elif message and message.index < prompt.known_items and message_id not in self._echoed:
            self.inserted_earlier(prompt)
        elif prompt.alone:
            # No other work can be meant, so an agent that omits the echo strands nobody.
            self._echoed.add(message_id)

    def inserted_earlier(self, prompt: OpenPrompt) -> None:
        """Note that an answered prompt was a retry (KEY-2), so no echo and no new work follow."""
        if not self._active:
            self._end(prompt, Ending(self.state.status, len(self.state.timeline)))
        elif prompt.message_id is not None:
            self._echoed.add(prompt.message_id)

    def forget(self, prompt: OpenPrompt) -> None:
        """Stop watching, because the prompt failed or nobody waits for it any more."""
        self._open.pop(prompt, None)
        if not self._open:
            self._cancelling &= self._active
            self._echoed.clear()
            self._ended.clear()

    def observe(self, update: Any) -> None:
        """Take an update that the state has just folded."""
        if type(update) in _ECHOES:
            if self._open and update.message_id not in self._ended:
                self._echoed.add(update.message_id)
        elif isinstance(update, v2.StateUpdate):
            if update.state != "idle":
                self._active = True
            elif self._active:  # a repeated `idle` ends nothing (STATE-6)
                self._end_work(Ending(update, len(self.state.timeline)))

    def _end_work(self, ending: Ending) -> None:
        self._active = self._cancelling = False
        while self._echoed:
            self._ended[self._echoed.pop()] = ending
        for prompt in [*self._open]:
            if prompt.message_id in self._ended:
                self._end(prompt, ending)
            prompt.spared = False

    def _end(self, prompt: OpenPrompt, ending: Ending) -> None:
        if prompt.spared and ending.status.stop_reason == "cancelled" and prompt.message_id:
            self._ended.pop(prompt.message_id, None)
            self._echoed.add(prompt.message_id)
        elif on_end := self._open.get(prompt):
            self.forget(prompt)
            on_end(ending)
