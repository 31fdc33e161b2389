"""How cancelled work ends.

Work may end by itself just as a cancel is on its way. So an ordinary ending is a breach only if the
agent must have known: it was waiting for an answer sent after the cancel, or time had passed.
"""

from __future__ import annotations

from dataclasses import dataclass

from antiphon.check.conversation import IN_FLIGHT, Conversation, Message, Session, Subject, on
from antiphon.check.report import MUST, SHOULD, Check
from antiphon.protocol.errors import AUTH_REQUIRED, INVALID_PARAMS, NOT_FOUND

ENDS_CANCELLED = Check("CANCEL-4", "agent", "cancelled work ends as 'cancelled'", v1=MUST)
KEEPS_WORKING = Check(
    "PROMPT-6", "agent", "a second prompt does not cancel the first", v2=None, v1=SHOULD
)


@dataclass
class _Cancel:
    line: int
    time: float | None
    is_known: bool = False


class Cancellation(Subject):
    def __init__(self, conversation: Conversation) -> None:
        super().__init__(conversation)
        self._cancels: dict[Session, _Cancel] = {}
        self._turns: dict[Session, list[int]] = {}  # v1: the lines of the pending prompts

    @on("session/cancel")
    def cancel(self, message: Message) -> None:
        session = message.session
        is_working = session.working or self._turns.get(session)
        if is_working and not session.parent and session not in self._cancels:
            cancel = self._cancels[session] = _Cancel(message.line, message.time)
            self.talk.owe(ENDS_CANCELLED, session, "no ending")
            for question in self.talk.requests("agent", session):
                if question.method == "session/request_permission":
                    question.callbacks.append(lambda answer: _learn(cancel, answer))

    def _ended(self, ending: Message, reason: str | None) -> None:
        cancel = self._cancels.pop(ending.session, None)
        if not cancel:
            return
        self.talk.settle(ENDS_CANCELLED, ending.session, None)
        waited = ending.time - cancel.time if ending.time and cancel.time else 0
        # A failure at that very moment is the abort showing through, not chance.
        if reason in ("cancelled", "error") or cancel.is_known or waited > IN_FLIGHT:
            found = ending.outcome if ending.error else f"the stop reason {reason}"
            self.judge(ENDS_CANCELLED, reason == "cancelled", found)

    @on("update:state_update", version=2)
    def state(self, update: Message) -> None:
        if update.body["state"] == "idle":
            self._ended(update, update.body.get("stopReason"))

    @on("session/prompt", version=1)
    def turn(self, request: Message) -> None:
        self._turns.setdefault(request.session, []).append(request.line)
        request.then(self._turn_ended)

    def _turn_ended(self, answer: Message) -> None:
        session, asked = answer.session, answer.request.place.line
        turns = self._turns[session]
        turns.remove(asked)
        reason = answer.body["stopReason"] if answer.body else "error"
        cancel = self._cancels.get(session)
        if answer.code in (AUTH_REQUIRED, INVALID_PARAMS, NOT_FOUND):  # it never began
            if cancel and not turns:
                del self._cancels[session]
                self.talk.settle(ENDS_CANCELLED, session, None)
        elif cancel and asked < cancel.line:
            self._ended(answer, reason)
        elif turns and turns[-1] > asked and not answer.request.withdrawn:
            self.judge(KEEPS_WORKING, reason != "cancelled", "'cancelled' with no cancel")

    @on("$/cancel_request")
    def withdraw(self, message: Message) -> None:
        if request := self.talk.pending[message.sender].get(message.body["requestId"]):
            request.withdrawn = True

    @on("session/cancel", "session/close", "session/delete", version=1)
    def stop(self, message: Message) -> None:
        for request in self.talk.requests("client", message.session):
            request.withdrawn = True


def _learn(cancel: _Cancel, answer: Message) -> None:
    is_blocked = answer.session.state != "running"
    cancel.is_known |= is_blocked and not answer.request.withdrawn
