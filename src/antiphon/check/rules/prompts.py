"""How a prompt is inserted, echoed, held and retried."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Final

from antiphon.check.conversation import Conversation, Message, Session, Subject, on, updates
from antiphon.check.report import SHOULD, Check
from antiphon.protocol.errors import AUTH_REQUIRED, NOT_FOUND, REQUEST_CANCELLED

PROMPTLY = Check("PROMPT-2", "agent", "a prompt is answered on insertion, not after its work")
ECHOED = Check("PROMPT-4", "agent", "a prompt is echoed under the id in its response")
DISTINCT = Check("PROMPT-4", "agent", "distinct prompts get distinct ids")
NOT_BUSY = Check("PROMPT-6", "agent", "a prompt is not refused because work is going on")
IN_ORDER = Check("PROMPT-6", "agent", "prompts are inserted in the order they arrived")
SAME_ID = Check("KEY-2", "agent", "a repeated key gets the original message id")
STARTS = Check("STATE-1", "agent", "the work of a prompt is reported as running")
WITHDRAWN = Check("CANCEL-3", "agent", "session/cancel answers held prompts with -32800")
OWN_IDS = Check("ENT-1", "agent", "a thought and a message have distinct ids", v2=None, v1=SHOULD)

_PATIENCE: Final = 3.0  # seconds from echo to response, ample for a slow store
_NOT_FOR_BEING_BUSY: Final = (REQUEST_CANCELLED, AUTH_REQUIRED, NOT_FOUND)


@dataclass
class _History:
    echoes: dict[str, tuple[int, float | None]] = field(default_factory=dict)  # line and time
    answered: set[str] = field(default_factory=set)
    keys: dict[str, str | None] = field(default_factory=dict)
    unechoed: list[str] = field(default_factory=list)
    overdue: list[str] = field(default_factory=list)  # unechoed, though their work has begun
    latest: tuple[int, int] = (0, 0)  # lines of the last inserted prompt and of its echo
    worked: int = 0  # the last line at which work was reported
    cancel: int = 0  # the line of the first session/cancel during this work
    cancelled: tuple[int, int] = (0, 0)  # lines of that cancel and of the idle that obeyed it
    last_cancel: int = 0
    is_resumed: bool = False


class Prompts(Subject):
    def __init__(self, conversation: Conversation) -> None:
        super().__init__(conversation)
        self._histories: dict[Session, _History] = defaultdict(_History)
        self._last_chunk: tuple[str, str | None] = ("", None)

    @on("session/prompt", version=2)
    def prompt(self, request: Message) -> None:
        history, key = self._histories[request.session], request.body.get("idempotencyKey")
        is_retry = key in history.keys
        if key:
            history.keys.setdefault(key, None)
        # A client that has had no prompt accepted may be one that is only allowed to watch.
        if request.session.working and history.answered and not is_retry:
            request.then(self._answered_while_busy)
        request.then(lambda answer: self._inserted(answer, history, key))

    def _answered_while_busy(self, answer: Message) -> None:
        if not answer.request.refusals and answer.code not in _NOT_FOR_BEING_BUSY:
            self.judge(NOT_BUSY, answer.error is None, answer.outcome)

    def _inserted(self, answer: Message, history: _History, key: str | None) -> None:
        if answer.body is None:
            return
        session, message_id = answer.session, answer.body["messageId"]
        asked = answer.request.place.line
        if original := history.keys.get(key or ""):
            self.judge(SAME_ID, message_id == original, f"{message_id!r} after {original!r}")
            return
        echo = history.echoes.get(message_id)
        if key:
            history.keys[key] = message_id
            if (echo[0] < asked) if echo else history.is_resumed:
                return  # perhaps a retry of what another connection sent
        self.judge(DISTINCT, message_id not in history.answered, f"{message_id!r} again")
        history.answered.add(message_id)
        if max(history.worked, history.last_cancel) < asked and not session.working:
            self.talk.owe(STARTS, session, "no running state")
        elif history.worked > asked:
            self.judge(STARTS, True)
        if echo:
            self.judge(ECHOED, True)
            self._see_timing(answer, history, *echo)
        else:
            self.talk.owe(ECHOED, (session, message_id), f"no user message {message_id!r}")
            history.unechoed.append(message_id)

    def _see_timing(
        self, answer: Message, history: _History, line: int, time: float | None
    ) -> None:
        asked = answer.request.place.line
        if time is not None and answer.time is not None:
            waited = answer.time - time
            self.judge(PROMPTLY, waited < _PATIENCE, f"an answer {waited:.1f} s after the echo")
        (last_asked, last_echo), history.latest = history.latest, (asked, line)
        if last_echo > asked or last_asked > asked:  # the two were pending together
            self.judge(IN_ORDER, (last_asked < asked) == (last_echo < line), "a later one first")
        cancel, idle = history.cancelled
        if asked < cancel and line > idle:
            self.judge(WITHDRAWN, False, "a prompt inserted after the cancelled work had ended")

    @on(*updates("user_message", "user_message_chunk"), version=2)
    def echo(self, update: Message) -> None:
        message_id = update.body["messageId"]
        self._histories[update.session].echoes.setdefault(message_id, (update.line, update.time))
        self.talk.settle(ECHOED, (update.session, message_id))

    @on("update:state_update", version=2)
    def state(self, update: Message) -> None:
        session, history = update.session, self._histories[update.session]
        if update.body["state"] != "idle":
            history.worked = update.line
            self.talk.settle(STARTS, session)
            if not session.working:
                history.overdue, history.unechoed = history.unechoed, []
        elif session.working:
            history.worked = update.line
            while history.overdue:
                self.talk.settle(ECHOED, (session, history.overdue.pop()), False)
            if history.cancel and update.body.get("stopReason") == "cancelled":
                history.cancelled = history.cancel, update.line
            history.cancel = 0
        elif session.live and update.body.get("stopReason") and not update.body.get("background"):
            self.talk.settle(STARTS, session, False)

    @on("session/cancel", "session/close", "session/delete", version=2)
    def cancel(self, message: Message) -> None:
        session, history = message.session, self._histories[message.session]
        history.last_cancel = message.line
        if session.working:
            history.cancel = history.cancel or message.line
        self.talk.settle(STARTS, session, None)
        for request in self.talk.requests("client", session):
            if request.method == "session/prompt":
                request.callbacks.append(self._answered_after_cancel)

    def _answered_after_cancel(self, answer: Message) -> None:
        if answer.code == REQUEST_CANCELLED:
            self.judge(WITHDRAWN, True)

    @on("session/resume", version=2)
    def resume(self, request: Message) -> None:
        history = self._histories[request.session]
        history.is_resumed = True
        if not request.session.active:
            history.keys.clear()  # KEY-3: they last only as long as their messages are retained

    @on(*updates("agent_message_chunk", "agent_thought_chunk"), version=1)
    def chunk(self, update: Message) -> None:
        (last_kind, last_id), message_id = self._last_chunk, update.body.get("messageId")
        self._last_chunk = update.topic, message_id
        if message_id and last_id and last_kind != update.topic:
            self.judge(OWN_IDS, message_id != last_id, f"{message_id!r} for both")
