"""The state of a session's work, in the foreground and the background."""

from __future__ import annotations

from antiphon.check.conversation import Conversation, Message, Session, Subject, on
from antiphon.check.report import SHOULD, Check

STOP_REASON = Check("STATE-4", "agent", "the idle that ends work has a stop reason", v2=SHOULD)
ERROR_OBJECT = Check("STATE-5", "agent", "the stop reason 'error' comes with an error", v2=SHOULD)
ALWAYS_LISTED = Check("BG-1", "agent", "once background work is listed, every state lists it")


class Work(Subject):
    def __init__(self, conversation: Conversation) -> None:
        super().__init__(conversation)
        self._listing: set[Session] = set()

    @on("update:state_update", version=2)
    def state(self, update: Message) -> None:
        session, state, reason = update.session, update.body["state"], update.body.get("stopReason")
        if state == "idle" and session.working and session.live:
            self.judge(STOP_REASON, reason, "none")
            if reason == "error":
                self.judge(ERROR_OBJECT, update.body.get("error"), "none")
        is_listed = update.body.get("background") is not None
        if session in self._listing and session.live and not state.startswith("_"):
            self.judge(ALWAYS_LISTED, is_listed, "no list")
        if is_listed:
            self._listing.add(session)
        else:
            self._listing.discard(session)
        session.state = state
