"""A session's prompts, sent to a v1 agent one at a time, and the states that v2 reports of them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct

from antiphon.protocol import v1, v2
from antiphon.protocol.call import Call
from antiphon.protocol.errors import REQUEST_CANCELLED, ConnectionClosed, RequestError
from antiphon.session import Terminal
from antiphon.session.held import HeldPrompts, Retries
from antiphon.session.ids import new_id
from antiphon.session.settle import failure, settle
from antiphon.v1.convert import blocks_down
from antiphon.v1.up.methods import TurnEnd

if TYPE_CHECKING:
    from antiphon.v1.up.session import Session


class Turn(Struct):
    call: Call  # the v1 prompt
    prompt: list[v2.ContentBlock]
    first_item: int
    cancelled: bool = False
    overdue: bool = False  # cancelled long ago, and still not ended


class Turns:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._agent = session.link.agent
        self.current: Turn | None = None
        self._held = HeldPrompts()
        self._message_of_key: dict[str, str] = {}
        self._retries = Retries()
        self._questions: dict[Call, Callable[[], None]] = {}  # the agent's, and how to drop each

    def prompt(self, call: Call) -> None:
        key = call.params.idempotency_key
        if key in self._message_of_key:  # KEY-2
            call.finish(v2.PromptResponse(self._message_of_key[key]))
        elif not (self.current or self._held):
            self._start(call)
        elif first := self._retries.join(key, call) if key else call:
            self._held.hold(first)
            self._start_next()

    def cancel(self, meta: Any) -> None:
        self._held.reject_all()
        if turn := self.current:
            link = self._session.link
            if not turn.cancelled:
                link.later(link.cancel_timeout, partial(self._stop_waiting_for, turn))
            turn.cancelled = True
            notification = v1.CancelSessionNotification(self._session.id, meta)
            self._agent.notify(v1.SESSION_CANCEL.name, notification)
            if link.workspace:
                link.workspace.stop(self._session.id, release=False)
        self._drop_questions()

    def abandon(self, *, agent_stopped: bool) -> None:
        """End the work now. Unless the agent has stopped, later prompts still wait for it."""
        if self.current:
            self._report_end(self.current, v2.StateUpdate("idle", stop_reason="cancelled"))
        if agent_stopped:
            self.current = None

    def ask(self, call: Call, onward: Call, no_answer: Any) -> None:
        """Put a question to the user. v1 demands `no_answer` to it if the turn is cancelled."""

        def drop() -> None:
            call.finish(no_answer)  # first: the client's answer to a withdrawal reads as a reject
            onward.withdraw()

        if self.current and self.current.cancelled:
            call.finish(no_answer)
            return
        self._questions[call] = drop
        self._report_progress()
        self._session.link.client.request(onward)

    def answered(self, call: Call) -> None:
        self._questions.pop(call, None)
        self._report_progress()

    def _stop_waiting_for(self, turn: Turn) -> None:
        turn.overdue = True
        self._start_next()

    def _start_next(self) -> None:
        if self.current and self.current.overdue and self._held:
            self.abandon(agent_stopped=True)
        while not self.current and self._held:
            self._start(self._held.take())

    def _start(self, call: Call) -> None:
        def ended(outcome: Any) -> None:
            if turn is self.current:
                self._ended(turn, outcome)
            elif not call.finished:  # it could not be sent, so it was not inserted (PROMPT-3)
                call.finish(outcome)

        request: v2.PromptRequest = call.params
        params = v1.PromptRequest(request.session_id, blocks_down(request.prompt), request.meta)
        root = self._session.root
        turn = Turn(Call(call.method, params, ended), request.prompt, len(root.state.timeline))
        self._agent.request(turn.call)
        if turn.call.finished:
            return
        # v1 gives no sign of insertion, so whatever goes wrong from here on is a stop reason.
        self.current, message_id = turn, new_id()
        if request.idempotency_key:
            self._message_of_key[request.idempotency_key] = message_id
        root.show(v2.UserMessage(message_id, request.prompt))
        root.show(v2.StateUpdate("running"))
        call.finish(v2.PromptResponse(message_id))

    def _ended(self, turn: Turn, outcome: Any) -> None:
        if isinstance(outcome, ConnectionClosed):  # the client learns that for itself
            self.current = None
            self._held.reject_all(outcome)
            return
        idle = _idle(turn, outcome)
        if idle.stop_reason != "end_turn":
            turn.cancelled = True
            self._drop_questions()
        self.current = None
        self._report_end(turn, idle)
        self._start_next()

    def _report_end(self, turn: Turn, idle: v2.StateUpdate) -> None:
        root = self._session.root
        state = root.state
        if not state.busy:  # closing has reported it
            return
        if state.tool_calls or state.terminals or state.compactions:
            self._settle(turn, "failed" if idle.stop_reason == "error" else "cancelled")
        root.end_message()
        root.show(idle)

    def _settle(self, turn: Turn, status: Literal["failed", "cancelled"]) -> None:
        root = self._session.root
        items = root.state.timeline[turn.first_item :]
        # A terminal that can be cancelled is one that the client runs, and will report on.
        ours = (item for item in items if not (isinstance(item, Terminal) and item.capabilities))
        for update in list(settle(ours, status)):
            root.show(update)

    def _drop_questions(self) -> None:
        questions, self._questions = self._questions, {}
        for drop in questions.values():
            drop()

    def _report_progress(self) -> None:
        root = self._session.root
        state: v2.State = "requires_action" if self._questions else "running"
        if self.current and not self.current.cancelled and root.state.status.state != state:
            root.show(v2.StateUpdate(state))


def _idle(turn: Turn, outcome: TurnEnd | RequestError) -> v2.StateUpdate:
    """Agents end a cancelled turn in any way at all, but v2 has one (CANCEL-4)."""
    if turn.cancelled or getattr(outcome, "code", None) == REQUEST_CANCELLED:
        return v2.StateUpdate("idle", stop_reason="cancelled")
    if isinstance(outcome, RequestError):
        return failure(outcome)
    idle = v2.StateUpdate("idle", stop_reason=outcome.stop_reason, meta=outcome.meta)
    if outcome.usage:
        idle.extra = {"usage": outcome.usage}
    return idle
