"""What a resume sends, and in which order."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Final

from antiphon.check.conversation import Conversation, Message, Session, Subject, on, updates
from antiphon.check.report import MUST, SHOULD, Check
from antiphon.protocol.errors import INVALID_PARAMS

UNASKED = Check(
    "RES-2", "agent", "a resume replays only when asked to", v1=MUST, needs="session.resume"
)
BAD_CURSOR = Check("RES-2", "agent", "a cursor of an unknown type gets -32602")
STATE_LAST = Check("RES-3", "agent", "a resume reports the state after any replay, then responds")
ONE_MARKER = Check("RES-4", "agent", "each replay, and nothing else, ends with one replay_complete")
NO_OLD_STATES = Check("RES-7", "agent", "history holds no state_update")
NO_OLD_NOTICES = Check("RES-7", "agent", "history holds no notice", v2=SHOULD)
UPSERT_FIRST = Check("RES-8", "agent", "an upsert sets the content before chunks are replayed")
CHILD_MARKER = Check("SUB-11", "agent", "each replayed child has its own replay_complete")

# Each kind of chunk, with the upsert that starts it, the id that they share and the field it sets.
_CHUNKS: Final = {
    **{
        f"update:{kind}_chunk": (f"update:{kind}", "messageId", "content")
        for kind in ("user_message", "agent_message", "agent_thought", "session_message")
    },
    "update:tool_call_content_chunk": ("update:tool_call_update", "toolCallId", "content"),
    "update:terminal_output_chunk": ("update:terminal_update", "terminalId", "output"),
    "update:compaction_summary_chunk": ("update:compaction_update", "compactionId", "summary"),
}
_UPSERTS: Final = {upsert: (key, grown) for upsert, key, grown in _CHUNKS.values()}


@dataclass
class _Resume:
    replays: bool
    is_quiet: bool  # the session was not active, so no live update can have been in flight
    markers: int = 0
    state: str = ""
    has_prompts: bool = False
    was_busy: bool = False  # so its user messages may be news
    started: set[tuple[str, str]] = field(default_factory=set)
    children: list[Session] = field(default_factory=list)

    @property
    def in_history(self) -> bool:
        return self.replays and self.is_quiet and not self.markers


class Replay(Subject):
    def __init__(self, conversation: Conversation) -> None:
        super().__init__(conversation)
        self._resumes: dict[Session, _Resume] = {}

    @on("session/resume")
    def resume(self, request: Message) -> None:
        session = request.session
        cursor = request.body.get("replayFrom") if self.talk.version == 2 else None
        if cursor and cursor["type"] != "start" and not cursor["type"].startswith("_"):
            request.must_fail(BAD_CURSOR, INVALID_PARAMS)
        if session.resuming > 1:
            self._forget(session)  # there is no telling which update belongs to which
        else:
            self._resumes[session] = _Resume(bool(cursor), is_quiet=not session.active)
            request.then(self._answered)

    def _forget(self, session: Session) -> None:
        if resume := self._resumes.pop(session, None):
            for child in resume.children:
                del self._resumes[child]

    def _answered(self, answer: Message) -> None:
        resume = self._resumes.get(answer.session)
        if resume and answer.error is None:
            self.judge(STATE_LAST, resume.state, "no state_update there")
            if resume.replays:
                self.judge(ONE_MARKER, resume.markers, "no replay_complete")
            elif not resume.was_busy:
                self.judge(UNASKED, not resume.has_prompts, "earlier user messages")
            for child in resume.children:
                self.judge(CHILD_MARKER, self._resumes[child].markers, f"none for {child.id!r}")
        self._forget(answer.session)

    @on("update:replay_complete", version=2)
    def marker(self, update: Message) -> None:
        resume = self._resumes.get(update.session)
        if resume and resume.replays and not resume.markers:
            if resume.is_quiet:
                self.judge(NO_OLD_STATES, True)
                self.judge(NO_OLD_NOTICES, True)
            resume.markers, resume.state = 1, ""
        elif resume or update.session.live:
            self.judge(ONE_MARKER, False, "a replay_complete that ends no replay")

    @on("update:state_update", version=2)
    def state(self, update: Message) -> None:
        if resume := self._resumes.get(update.session):
            resume.state = update.body["state"]
            resume.was_busy |= resume.state != "idle"
            if resume.in_history and not update.session.parent:
                self.judge(NO_OLD_STATES, False, f"the state {resume.state}")

    @on("update:notice", version=2)
    def notice(self, update: Message) -> None:
        if (resume := self._resumes.get(update.session)) and resume.in_history:
            self.judge(NO_OLD_NOTICES, False, "a notice")

    @on(*updates("user_message", "user_message_chunk"))
    def prompt(self, update: Message) -> None:
        # A prompt that this client sent right behind its resume is news.
        if (resume := self._resumes.get(update.session)) and update.session.requests == 1:
            resume.has_prompts = True

    @on("update:subagent_update", version=2)
    def child(self, update: Message) -> None:
        child = self.talk.session(update.body["sessionId"])
        resume = self._resumes.get(update.session.root)
        if resume and resume.replays and child.parent and child not in self._resumes:
            resume.children.append(child)
            self._resumes[child] = _Resume(True, resume.is_quiet)

    @on(*_UPSERTS, version=2)
    def upsert(self, update: Message) -> None:
        key, grown = _UPSERTS[update.topic]
        if (resume := self._resumes.get(update.session)) and grown in update.body:
            resume.started.add((update.topic, update.body[key]))

    @on(*_CHUNKS, version=2)
    def chunk(self, update: Message) -> None:
        if (resume := self._resumes.get(update.session)) and resume.in_history:
            upsert, key, _ = _CHUNKS[update.topic]
            item = upsert, update.body[key]
            self.judge(UPSERT_FIRST, item in resume.started, f"a chunk of {item[1]!r} first")
            resume.started.add(item)
