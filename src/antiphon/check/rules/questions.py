"""What an agent asks the user: permission requests and elicitations."""

from __future__ import annotations

from typing import Final

from antiphon.check.conversation import (
    Conversation,
    Message,
    Request,
    Session,
    Subject,
    on,
    repeated,
)
from antiphon.check.report import MUST, Check
from antiphon.protocol.errors import REQUEST_CANCELLED

DISTINCT_OPTIONS = Check("PERM-1", "agent", "permission options have distinct ids", v1=MUST)
OFFERED_OPTION = Check("PERM-4", "client", "the selected option is one of those offered", v1=MUST)
PERMISSION_WITHDRAWN = Check(
    "CANCEL-5", "agent", "cancelled work withdraws its permission requests"
)
CANCELLED_OUTCOME = Check("CANCEL-6", "client", "a withdrawn permission request gets 'cancelled'")
OFFERED_MODE = Check("ELI-1", "agent", "an elicitation uses a mode the client offered", v1=MUST)
ONE_SCOPE = Check("ELI-2", "agent", "an elicitation names either a session or a pending request")
ELICITATION_WITHDRAWN = Check("ELI-6", "agent", "cancelled work withdraws its elicitations")
CLOSE_WITHDRAWS = Check("CLOSE-1", "agent", "questions are withdrawn before close is answered")

_WITHDRAWALS: Final = {
    "session/request_permission": PERMISSION_WITHDRAWN,
    "elicitation/create": ELICITATION_WITHDRAWN,
}


class Questions(Subject):
    def __init__(self, conversation: Conversation) -> None:
        super().__init__(conversation)
        self._open: dict[Request, bool] = {}  # and whether foreground work asked it

    @on("session/request_permission")
    def permission(self, request: Message) -> None:
        offered = [option["optionId"] for option in request.body["options"]]
        twice = repeated(offered)
        self.judge(DISTINCT_OPTIONS, not twice, twice)
        request.then(lambda answer: self._decided(answer, offered))

    def _decided(self, answer: Message, offered: list[str]) -> None:
        outcome = answer.body["outcome"] if answer.body else {"outcome": None}
        if outcome["outcome"] == "selected":
            self.judge(OFFERED_OPTION, outcome["optionId"] in offered, repr(outcome["optionId"]))
        elif answer.request.withdrawn and answer.code in (None, REQUEST_CANCELLED):
            self.judge(CANCELLED_OUTCOME, answer.error is None, answer.outcome)

    @on("elicitation/create")
    def elicitation(self, request: Message) -> None:
        params, mode = request.body, request.body["mode"]
        if mode in ("form", "url"):
            self.judge(OFFERED_MODE, f"elicitation.{mode}" in self.talk.offers["client"], mode)
            if "requestId" in params:
                is_pending = params["requestId"] in self.talk.pending["client"]
                found = "both" if request.session else "a request that is not pending"
                self.judge(ONE_SCOPE, is_pending and not request.session, found)
            else:
                self.judge(ONE_SCOPE, request.session, "neither")

    @on(*_WITHDRAWALS, version=2)
    def asked(self, request: Message) -> None:
        if request.session:
            self._open[request.request] = request.session.working
            request.then(self._answered)

    def _answered(self, answer: Message) -> None:
        self._open.pop(answer.request, None)
        self.talk.settle(_WITHDRAWALS[answer.topic], answer.request, None)

    @on("$/cancel_request", version=2)
    def withdrawn(self, message: Message) -> None:
        question = self.talk.pending[message.sender].get(message.body["requestId"])
        if question and self._open.pop(question, None) is not None:
            self.talk.settle(_WITHDRAWALS[question.method], question, None)
            is_closing = self.talk.awaits("session/close")
            self.judge(CLOSE_WITHDRAWS if is_closing else _WITHDRAWALS[question.method], True)

    def _of(self, root: Session) -> list[Request]:
        return [asked for asked in self._open if asked.session and asked.session.root is root]

    @on("update:state_update", version=2)
    def state(self, update: Message) -> None:
        session = update.session
        is_cancelled = session.working and update.body.get("stopReason") == "cancelled"
        for question in self._of(session):
            check = _WITHDRAWALS[question.method]
            if not session.working and update.body["state"] != "idle":
                self.talk.settle(check, question, False)  # new work has begun
            elif is_cancelled and self._open[question] and not update.body.get("background"):
                self.talk.owe(check, question, "no $/cancel_request")

    @on("result:session/close", version=2)
    def closed(self, answer: Message) -> None:
        for question in self._of(answer.session):
            del self._open[question]
            self.talk.settle(_WITHDRAWALS[question.method], question, None)
            self.judge(CLOSE_WITHDRAWS, False, f"{question.method} still open")
