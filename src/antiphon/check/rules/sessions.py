"""Which sessions exist and are active: setup, listing, closing, deleting and children."""

from __future__ import annotations

from typing import Final

from antiphon.check.conversation import Conversation, Message, Session, Subject, on, updates
from antiphon.check.report import MUST, SHOULD, Check
from antiphon.check.rules.refusals import NOT_ACTIVE
from antiphon.protocol.errors import AUTH_REQUIRED, INVALID_PARAMS, NOT_FOUND

UNIQUE_ID = Check("SESS-2", "agent", "a new session has an id of its own", v1=MUST)
RESPONSE_FIRST = Check(
    "SESS-5", "agent", "requests, options and commands follow the session/new response", v2=SHOULD
)
KNOWN = Check("SESS-1", "agent", "a session is set up or announced before it is used", v1=MUST)
ONE_PARENT = Check("SUB-2", "agent", "a child keeps its parent and is not its ancestor", v1=MUST)
HANDS_OFF = Check("SUB-5", "client", "a child is only sent cancellations")
CHILD_REFUSED = Check("SUB-6", "agent", "other requests to a child get -32602", v2=SHOULD)
CHILD_UNLISTED = Check("SUB-6", "agent", "children are not listed")
IDLE_BEFORE_CLOSE = Check("CLOSE-1", "agent", "work ends before session/close is answered")
SILENT = Check("CLOSE-2", "agent", "nothing more is sent about a closed session")
CLOSES_AGAIN = Check("CLOSE-3", "agent", "closing an inactive session succeeds", v2=SHOULD)
UNLISTED = Check(
    "DEL-1", "agent", "a deleted session is not listed", v1=MUST, needs="session.delete"
)
GONE = Check("DEL-1", "agent", "a deleted session gets -32002", needs="session.delete")
TITLED = Check("TITLE-1", "agent", "an empty title is never stored", needs="session.title")

_ENDINGS: Final = ("session/close", "session/delete")
_RESUMES: Final = ("session/resume", "session/load")
_FOR_INACTIVE: Final = (*_RESUMES, "session/set_title")
_ITEM_CANCELS: Final = ("tool_call/cancel", "terminal/cancel")
_SETTINGS: Final = updates("config_option_update", "available_commands_update")


class Sessions(Subject):
    def __init__(self, conversation: Conversation) -> None:
        super().__init__(conversation)
        self._deleted: dict[str, int] = {}  # the line that confirmed it
        self._ahead: set[Session] = set()

    @on("request")
    def request(self, request: Message) -> None:
        session, method = request.session, request.topic
        if request.sender == "agent" or not session:
            return
        if session.parent:
            self.judge(HANDS_OFF, method in _ITEM_CANCELS, method)
            if method not in _ITEM_CANCELS:
                request.must_fail(CHILD_REFUSED, INVALID_PARAMS)
        elif method in _ENDINGS:
            if not session.active and not session.requests:
                request.then(self._closed_again)
        elif session.id in self._deleted:
            request.must_fail(GONE, NOT_FOUND)
        elif not (session.active or session.resuming or method in _FOR_INACTIVE):
            request.must_fail(NOT_ACTIVE, NOT_FOUND if self.talk.version == 2 else None)
        session.requests += 1
        session.resuming += method in _RESUMES
        request.then(self._answered)

    def _answered(self, answer: Message) -> None:
        session = answer.session
        session.requests -= 1
        session.resuming -= answer.topic in _RESUMES
        if answer.error is not None:
            return
        if answer.topic in _RESUMES:
            session.active, session.closed = True, False
        elif answer.topic in _ENDINGS and not session.parent:
            if session.active:
                self.judge(IDLE_BEFORE_CLOSE, not session.working, f"the state {session.state}")
                self.judge(SILENT, True)
            session.active, session.closed, session.state = False, True, "idle"
            if answer.topic == "session/delete":
                self._deleted[session.id] = answer.line

    def _closed_again(self, answer: Message) -> None:
        if answer.code != AUTH_REQUIRED and not answer.request.refusals:
            self.judge(CLOSES_AGAIN, answer.error is None, answer.outcome)

    @on("result:session/new")
    def created(self, answer: Message) -> None:
        session = answer.session = self.talk.session(answer.body["sessionId"])
        is_taken = session.active or session.closed or session.parent
        self.judge(UNIQUE_ID, not is_taken, f"{session.id!r} again")
        if session not in self._ahead:
            self.judge(RESPONSE_FIRST, True)
        session.active, session.closed, session.whole = True, False, True

    @on("extension")
    def extension(self, request: Message) -> None:
        if request.topic == "session/fork":
            request.then(self._forked)

    def _forked(self, answer: Message) -> None:
        if isinstance(answer.body, dict):
            self.talk.session(str(answer.body.get("sessionId"))).active = True

    @on("agent")
    def mention(self, message: Message) -> None:
        root = message.session.root
        if root.active or root.requests:
            self.judge(KNOWN, True)
        elif root.closed:
            self.judge(SILENT, False, message.topic)
        elif not self.talk.awaits("session/new", "session/fork"):
            self.judge(KNOWN, False, f"the unknown session {root.id!r}")
        elif message.request or message.topic in _SETTINGS:
            self._ahead.add(root)
            self.judge(RESPONSE_FIRST, False, message.topic)

    @on("update:subagent_update")
    def child(self, update: Message) -> None:
        parent, child = update.session, self.talk.session(update.body["sessionId"])
        is_new = not (child.parent or child.active or child is parent.root)
        self.judge(
            ONE_PARENT, is_new or child.parent is parent, f"{child.id!r} under {parent.id!r}"
        )
        if is_new:
            child.parent, child.whole = parent, parent.whole and parent.live

    @on("session/list")
    def listing(self, request: Message) -> None:
        request.then(self._listed)

    def _listed(self, answer: Message) -> None:
        if answer.body is None:
            return
        listed = {info["sessionId"] for info in answer.body["sessions"]}
        asked = answer.request.place.line
        if deleted := {name for name, line in self._deleted.items() if line < asked}:
            self.judge(UNLISTED, not listed & deleted, f"{sorted(listed & deleted)} in the list")
        if children := {name for name, session in self.talk.sessions.items() if session.parent}:
            found = f"{sorted(listed & children)} in the list"
            self.judge(CHILD_UNLISTED, not listed & children, found)

    @on("result:session/set_title")
    def titled(self, answer: Message) -> None:
        self.judge(TITLED, answer.body["title"], "an empty title")
