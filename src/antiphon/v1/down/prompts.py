"""A v1 client's prompts in one session. Each stays open until its work has ended."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final

from antiphon.protocol import v1, v2
from antiphon.protocol.call import Call, Endpoint
from antiphon.protocol.errors import INTERNAL_ERROR, REQUEST_CANCELLED, RequestError
from antiphon.protocol.model import JsonObject
from antiphon.session import SessionState
from antiphon.session.endings import Ending, Endings, OpenPrompt
from antiphon.v1.convert import send

_REASONS: Final = ("max_tokens", "max_turn_requests", "refusal", "cancelled")


class Prompts:
    """Prompts go to the agent at once, which may hold them or let them steer (PROMPT-7)."""

    def __init__(self, agent: Endpoint, show: Callable[[v2.SessionUpdate], None]) -> None:
        self._agent = agent
        self._show = show
        self._endings = Endings(SessionState())  # with no keys there is no retry to look up
        self._open: dict[Call, OpenPrompt] = {}
        self._unanswered = 0
        self._own_messages: set[str] = set()
        self._maybe_echoes: list[Any] = []
        self._busy = False

    def send(self, call: Call, request: v2.PromptRequest) -> None:
        def stop() -> None:
            if prompt.message_id is None:
                onward.withdraw()
            else:  # an inserted prompt cannot be withdrawn (CANCEL-2)
                self.cancel(v2.CancelSessionNotification(request.session_id))

        def answered(outcome: Any) -> None:
            self._unanswered -= 1
            if isinstance(outcome, Exception):
                self._show_others()
                cancelled = getattr(outcome, "code", None) == REQUEST_CANCELLED
                self._finish(call, v1.PromptResponse("cancelled") if cancelled else outcome)
                return
            self._own_messages.add(outcome.message_id)
            self._show_others()
            self._endings.answered(prompt, outcome.message_id)
            if call.withdrawn and not call.finished:
                stop()

        def ended(ending: Ending) -> None:
            self._finish(call, _response(ending.status))

        prompt = self._open[call] = self._endings.open(ended)
        self._unanswered += 1
        call.on_withdraw = stop
        onward = Call(call.method, request, answered)
        send(call, self._agent, onward)

    def cancel(self, notification: v2.CancelSessionNotification) -> None:
        self._endings.cancel_sent()
        self._agent.notify(v2.SESSION_CANCEL.name, notification)

    def on_user_message(self, update: v2.SessionUpdate) -> None:
        self._maybe_echoes.append(update)
        self._show_others()
        self._endings.observe(update)

    def on_state(self, update: v2.StateUpdate) -> None:
        was_busy, self._busy = self._busy, update.state != "idle"
        if was_busy and update.stop_reason == "error" and not self._open:
            # No prompt of this client will carry the failure.
            self._show(v2.Notice("error", _error(update).message or "The agent failed"))
        self._endings.observe(update)

    def close(self) -> None:
        for call in list(self._open):
            self._finish(call, v1.PromptResponse("cancelled"))

    def _show_others(self) -> None:
        """Show live messages, but not the echoes of prompts that this client has drawn itself."""
        if not self._unanswered:  # or else it is too early to tell
            messages, self._maybe_echoes = self._maybe_echoes, []
            for update in messages:
                if update.message_id not in self._own_messages:
                    self._show(update)

    def _finish(self, call: Call, outcome: Any) -> None:
        if prompt := self._open.pop(call, None):
            self._endings.forget(prompt)
            call.finish(outcome)


def _response(idle: v2.StateUpdate) -> JsonObject | RequestError:
    if idle.stop_reason == "error":
        return _error(idle)
    response = {"stopReason": idle.stop_reason if idle.stop_reason in _REASONS else "end_turn"}
    if idle.extra and "usage" in idle.extra:  # unstable, and in v1 a part of the response
        response["usage"] = idle.extra["usage"]
    return {**response, "_meta": idle.meta} if idle.meta else response


def _error(idle: v2.StateUpdate) -> RequestError:
    if not idle.error:
        return RequestError(INTERNAL_ERROR, "The agent's work failed")
    return RequestError(idle.error.code, idle.error.message, idle.error.data or None)
