"""The client's `Endpoint`: takes what the agent sends to the session or handler that it is for."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Final
from weakref import WeakValueDictionary

from antiphon.client.permissions import Permission, Policy
from antiphon.client.session import Session
from antiphon.protocol import v2
from antiphon.protocol.call import Call
from antiphon.protocol.capabilities import client_takes
from antiphon.protocol.errors import RequestError
from antiphon.protocol.model import Custom
from antiphon.rpc.extensions import Extensions, settled

if TYPE_CHECKING:
    from antiphon.client.connection import Connection
    from antiphon.client.questions import Question, QuestionHandler

logger = logging.getLogger("antiphon.client")

_MAX_UNCLAIMED: Final = 256
_ABOUT_CHILDREN: Final = frozenset({v2.SubagentUpdate, v2.ReplayComplete})


class Inbox:
    def __init__(
        self,
        connection: Connection,
        on_permission: Policy,
        on_question: QuestionHandler | None,
        extensions: Extensions,
    ) -> None:
        self.sessions: dict[str, Session] = {}
        self.auth_status: v2.AuthStatus | None = None
        self._connection = connection
        self._tasks = connection._tasks
        self._on_permission = on_permission
        self._on_question = on_question
        self._extensions = extensions
        # Updates may overtake the response or announcement that names their session (SESS-5).
        self._unclaimed: dict[str, Session] = {}
        self._awaiting_completion: WeakValueDictionary[str, Question] = WeakValueDictionary()

    def claim(self, session_id: str) -> Session:
        session = self.sessions[session_id] = self._session(session_id)
        self._unclaimed.pop(session_id, None)
        return session

    def forget(self, session_id: str) -> None:
        """End a session and its descendants."""
        self._connection._functions.withdraw(session_id)
        self._end(session_id)

    def _end(self, session_id: str) -> None:
        family = [session_id]  # no recursion, since the agent decides how deep this goes
        for each in family:
            if session := self.sessions.pop(each, None) or self._unclaimed.pop(each, None):
                family += session.children
                session._end()

    def expect_resume(self, request: v2.ResumeSessionRequest) -> None:
        if request.replay_from:  # RES-9: rebuild, since ids may have changed
            self._end(request.session_id)
        session = self.claim(request.session_id)
        session._view.stand_down()  # history is in the state; it is no news
        _doubt_children(session)

    def take_outcome(self, request: Any, outcome: Any) -> None:
        """Apply a response in its place among the updates (CFG-3, ANN-1)."""
        if isinstance(outcome, BaseException):
            resumed = isinstance(request, v2.ResumeSessionRequest)
            session = self.sessions.get(request.session_id) if resumed else None
            if session and not session._setup:
                self.forget(session.id)
        elif isinstance(outcome, v2.NewSessionResponse | v2.ResumeSessionResponse):
            named: Any = outcome if isinstance(outcome, v2.NewSessionResponse) else request
            session = self.claim(named.session_id)
            session._setup = request
            session.state.config_options = outcome.config_options or []  # SESS-4
            session.state.commands = outcome.available_commands or []
            session._view.stand_by()
        elif isinstance(request, v2.CloseSessionRequest | v2.DeleteSessionRequest):
            self.forget(request.session_id)
        elif isinstance(outcome, v2.AuthStatus):
            self.set_auth_status(outcome)
        elif session := self.sessions.get(getattr(request, "session_id", "")):
            if isinstance(outcome, v2.SetConfigOptionResponse):
                session.state.config_options = outcome.config_options
            elif isinstance(outcome, v2.SetSessionTitleResponse):
                session.state.info.title = outcome.title

    def _session(self, session_id: str) -> Session:
        session = self.sessions.get(session_id) or self._unclaimed.get(session_id)
        if not session:
            if len(self._unclaimed) >= _MAX_UNCLAIMED:
                self._unclaimed.pop(next(iter(self._unclaimed)))._end()
            session = self._unclaimed[session_id] = Session(self._connection, session_id)
            session._view.stand_by()
        return session

    def update(self, notification: v2.SessionNotification, frame: bytes | None) -> None:
        update = notification.update
        try:
            session = self.sessions[notification.session_id]
        except KeyError:
            session = self._session(notification.session_id)
        if type(update) in _ABOUT_CHILDREN:
            self._track_children(session, update)
        session._view.receive(update, frame)

    def _track_children(self, session: Session, update: v2.SessionUpdate) -> None:
        if not isinstance(update, v2.SubagentUpdate):
            _doubt_children(session)  # what was replayed is history
        elif update.session_id not in self.sessions:  # SUB-1
            if update.session_id in self._unclaimed and _descends(session, update.session_id):
                return  # SUB-2
            child = session.children[update.session_id] = self.claim(update.session_id)
            child.parent = session

    def notify(self, method: str, params: Any) -> None:
        if isinstance(params, v2.AuthStatus):
            self.set_auth_status(params)
        elif isinstance(params, v2.CompleteElicitationNotification):
            question = self._awaiting_completion.pop(params.elicitation_id, None)
            if question:  # ELI-7
                question.completed.set()
        self._extensions.notify(self._tasks, method, params)

    def set_auth_status(self, status: v2.AuthStatus) -> None:
        if isinstance(status.state, Custom):  # AUTH-5
            status.state = "unknown"
        self.auth_status = status

    def request(self, call: Call) -> None:
        if call.method == v2.SESSION_REQUEST_PERMISSION.name:
            self._ask_permission(call)
        elif call.method == v2.ELICITATION_CREATE.name and self._on_question:
            self._ask_question(call, self._on_question)
        else:
            self._extensions.request(self._tasks, call)

    def _ask_permission(self, call: Call) -> None:
        session = self._session(call.params.session_id)
        permission = Permission(session, call.params)
        if isinstance(permission.subject, v2.ToolCallSubject):  # PERM-2
            session._view.receive(permission.subject.tool_call, None)
        self._answer(call, self._on_permission, permission)

    def _ask_question(self, call: Call, handler: QuestionHandler) -> None:
        from antiphon.client.questions import Question

        request, connection = call.params, self._connection
        if not client_takes(connection.client_capabilities, call.method, request):  # ELI-1
            call.finish(RequestError.invalid_params("mode: not one that this client advertised"))
            return
        session = self._session(request.session_id) if request.session_id else None
        try:
            question = Question(connection.info, session, request)
        except RequestError as error:
            call.finish(error)
            return
        if question.url:
            self._awaiting_completion[request.elicitation_id] = question
        self._answer(call, handler, question)

    def _answer(self, call: Call, handler: Callable[[Any], Any], asked: Any) -> None:
        async def decide() -> None:
            try:
                call.finish(asked.response(await settled(handler(asked))))
            except Exception:
                logger.exception("The handler of %s failed, so it is dismissed", call.method)
            finally:
                call.finish(asked.response(None))

        def withdrawn() -> None:  # CANCEL-6
            call.finish(asked.response(None))
            task.cancel()

        task = self._tasks.spawn(decide())
        call.on_withdraw = withdrawn


def _descends(session: Session, ancestor_id: str) -> bool:
    while session.id != ancestor_id and session.parent:
        session = session.parent
    return session.id == ancestor_id


def _doubt_children(session: Session) -> None:
    """Forget the children's states and capabilities until they are announced again (SUB-10)."""
    for child in session.state.subagents.values():
        child.state = child.capabilities = None
