"""Folds a recording of either version into the states of its sessions."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, NamedTuple

from antiphon.check.conversation import Message
from antiphon.check.monitor import Monitor
from antiphon.check.recording import Recording
from antiphon.protocol import v1, v2
from antiphon.protocol.call import Call
from antiphon.protocol.errors import InvalidValue, RequestError
from antiphon.protocol.reader import read
from antiphon.session.tree import SessionTree
from antiphon.v1.convert import block_up
from antiphon.v1.up.agent_side import AgentSide
from antiphon.v1.up.link import Link
from antiphon.v1.up.methods import Created, OpenNotification, TurnEnd
from antiphon.v1.up.session import Session


class RecordedSession(NamedTuple):
    cwd: str
    tree: SessionTree


def fold_recording(recording: Recording) -> list[RecordedSession]:
    """Return each session that was set up, as it stood at the end. Invalid messages are skipped."""
    monitor = Monitor()  # it pairs responses with requests, and knows the version
    folds: dict[int, _V1 | _V2] = {1: _V1(), 2: _V2()}
    for _, sender, message, _ in recording:
        monitor.see(sender, message)
        seen, version = monitor.talk.message, monitor.talk.version
        if version and seen.topic and "method" in message:
            with suppress(InvalidValue):
                folds[version].take(seen, message.get("params"))
    return [session for fold in folds.values() for session in fold.sessions()]


class _V2:
    def __init__(self) -> None:
        self._sessions: dict[str, RecordedSession] = {}
        self._trees: dict[str, SessionTree] = {}  # by the id of a root or a child

    def sessions(self) -> list[RecordedSession]:
        return list(self._sessions.values())

    def take(self, seen: Message, params: Any) -> None:
        if seen.body is None:
            return
        if seen.topic.startswith("update:"):
            self._apply(seen.session.id, read(v2.SessionNotification, params).update)
        elif seen.topic == "session/request_permission":
            subject = read(v2.PermissionRequest, params).subject
            if isinstance(subject, v2.ToolCallSubject):  # PERM-2
                self._apply(seen.session.id, subject.tool_call)
        elif seen.topic in ("session/new", "session/resume"):
            if params.get("replayFrom") and seen.session and seen.session.id in self._trees:
                self._rebuild(seen)
            seen.then(lambda answer: self._set_up(answer, params["cwd"]))
        elif seen.topic == "session/set_config_option":
            seen.then(self._configured)

    def _rebuild(self, request: Message) -> None:
        """A replay's ids may be new, so it replaces the state and is not merged into it (RES-9)."""
        session_id = request.session.id
        earlier = self._trees.pop(session_id)
        request.then(lambda answer: answer.error and self._trees.update({session_id: earlier}))

    def _tree(self, session_id: str) -> SessionTree:
        if session_id not in self._trees:
            self._trees[session_id] = SessionTree(session_id)
        return self._trees[session_id]

    def _apply(self, session_id: str, update: v2.SessionUpdate) -> None:
        tree = self._tree(session_id)
        tree.state_of(session_id).apply(update)
        if isinstance(update, v2.SubagentUpdate):
            self._trees[update.session_id] = tree

    def _set_up(self, answer: Message, cwd: str) -> None:
        if answer.body is not None:
            session_id = answer.session.id if answer.session else answer.body["sessionId"]
            tree = self._tree(session_id)
            self._sessions[session_id] = RecordedSession(cwd, tree)
            lists = read(v2.ResumeSessionResponse, answer.body)  # SESS-4
            tree.root.config_options = lists.config_options or []
            tree.root.commands = lists.available_commands or []

    def _configured(self, answer: Message) -> None:
        if answer.body is not None:
            self._apply(answer.session.id, read(v2.ConfigOptionUpdate, answer.body))


class _V1:
    """Plays both ends to the v1 translator's sessions, each of which keeps a record."""

    def __init__(self) -> None:
        self._link = Link(self, self, None, lambda delay, then: None)
        self._agent_side = AgentSide(self._link)
        self._sessions: dict[str, Session] = {}

    def sessions(self) -> list[RecordedSession]:
        return [RecordedSession(each.cwd, each.tree) for each in self._sessions.values()]

    def request(self, call: Call) -> None:
        """The recording has the answers."""

    def notify(self, method: str, params: Any) -> None: ...

    def update(self, notification: Any, frame: bytes | None) -> None: ...

    def take(self, seen: Message, params: Any) -> None:
        if seen.topic.startswith(("update:", "session/update")):
            self._agent_side.update(read(OpenNotification, params), None)
        elif seen.body is None:
            return
        elif seen.topic == "session/request_permission":
            question = Call(seen.topic, read(v1.PermissionRequest, params), lambda outcome: None)
            self._agent_side.request(question)
            seen.then(lambda answer: self._answered(answer, question))
        elif seen.topic == "session/new":
            setup = v2.NewSessionRequest(params["cwd"])
            self._agent_side.creating.append(setup)
            seen.then(lambda answer: self._created(answer, setup))
        elif seen.topic in ("session/load", "session/resume"):
            self._restore(seen)
        elif seen.topic == "session/prompt" and seen.session.id in self._sessions:
            self._prompt(seen, read(v1.PromptRequest, params))

    def _answered(self, answer: Message, question: Call) -> None:
        if transcript := self._link.transcripts.get(answer.session.id):
            transcript.session.turns.answered(question)

    def _created(self, answer: Message, setup: v2.NewSessionRequest) -> None:
        if answer.body is not None:
            reply = read(Created, answer.body)
            self._sessions[reply.session_id] = Session(self._link, reply.session_id, setup)
            self._sessions[reply.session_id].created(reply)
        self._agent_side.created(setup)

    def _restore(self, request: Message) -> None:
        session_id = request.session.id
        known = self._sessions.get(session_id)
        session = known or Session(
            self._link, session_id, v2.NewSessionRequest(request.body["cwd"])
        )
        session.waiting = []
        session.discarding = bool(known)  # what was seen live is fuller than its replay

        def restored(answer: Message) -> None:
            session.waiting, session.discarding = None, False
            if answer.body is not None:
                self._sessions[session_id] = session
                session.created(read(Created, {**answer.body, "sessionId": session_id}))

        request.then(restored)

    def _prompt(self, seen: Message, request: v1.PromptRequest) -> None:
        session = self._sessions[request.session_id]
        blocks = [block_up(block, session.cwd) for block in request.prompt]
        prompt = Call(seen.topic, v2.PromptRequest(session.id, blocks), lambda outcome: None)
        session.turns.prompt(prompt)

        def ended(answer: Message) -> None:
            error = answer.error or {}
            outcome = RequestError(answer.code or 0, error.get("message", ""), error.get("data"))
            turn = session.turns.current
            if turn and turn.prompt is blocks:
                turn.call.finish(read(TurnEnd, answer.body) if answer.body else outcome)
            else:
                prompt.withdraw()  # it was answered while it waited its turn

        seen.then(ended)
