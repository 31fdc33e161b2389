"""What the rules know of a conversation: ids and statuses, never content."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, Final, NamedTuple, TypeVar

from msgspec import Struct

from antiphon.check.masking import Masker
from antiphon.check.report import Breach, Check, Report, Side
from antiphon.protocol.codec import encode
from antiphon.protocol.model import JsonObject

Handler = TypeVar("Handler", bound=Callable[..., None])

OTHER: Final[dict[Side, Side]] = {"client": "agent", "agent": "client"}
IN_FLIGHT: Final = 1.0
"""Seconds after which a message is taken to have arrived, if the conversation has times."""
_EXCERPT: Final = 400
_MAX_UNDECIDED: Final = 1000


@dataclass(slots=True, eq=False)
class Session:
    id: str
    active: bool = False
    closed: bool = False
    whole: bool = False  # its history has been seen from the start
    resuming: int = 0  # loads and resumes under way
    requests: int = 0  # the client's unanswered requests that name it
    state: str = "idle"
    parent: Session | None = None

    @property
    def root(self) -> Session:
        session = self
        while session.parent:
            session = session.parent
        return session

    @property
    def working(self) -> bool:
        return self.state in ("running", "requires_action")

    @property
    def live(self) -> bool:
        """Whether its updates tell of the present, and not perhaps of history."""
        return not self.root.resuming


@dataclass(slots=True, eq=False)
class Request:
    """A request that awaits its answer."""

    method: str
    sender: Side
    place: Place
    session: Session | None = None
    result_shape: Any = None
    withdrawn: bool = False
    twins: int = 0  # later requests that wrongly took its id
    refusals: list[tuple[Check, int | None]] = field(default_factory=list)
    callbacks: list[Callable[[Message], object]] = field(default_factory=list)


class Place(NamedTuple):
    """Where a message was, to report it later."""

    line: int
    head: bytes


class Message(Struct, gc=False):
    """`body` is the params, the update or the result. It has been read, so its shape is sound."""

    sender: Side
    line: int
    time: float | None
    source: Any
    topic: str = ""  # see `on`
    body: Any = None
    error: JsonObject | None = None
    session: Any = None
    request: Any = None  # the one that this message is, or answers

    @property
    def code(self) -> int | None:
        return self.error.get("code") if self.error else None

    @property
    def outcome(self) -> str:
        return "success" if self.error is None else f"error {self.code}"

    @property
    def place(self) -> Place:
        data = self.source if isinstance(self.source, bytes) else encode(self.source)
        return Place(self.line, data[:_EXCERPT])

    def then(self, callback: Callable[[Message], object]) -> None:
        """Call back with this request's answer. Its `body` is None unless it is a sound result."""
        self.request.callbacks.append(callback)

    def must_fail(self, check: Check, code: int | None) -> None:
        """Expect this request to be refused with `code`, or with any code if that is None."""
        self.request.refusals.append((check, code))


class Conversation:
    """The facts that several subjects share, and the way to give a verdict."""

    def __init__(self, report: Report, scenario: str) -> None:
        self.report = report
        self.scenario = scenario
        self.version: int | None = None
        self.message = Message("client", 0, None, b"")
        self.offers: dict[Side, set[str]] = {"client": set(), "agent": set()}
        self.pending: dict[Side, dict[Any, Request]] = {"client": {}, "agent": {}}
        self.sessions: dict[str, Session] = {}
        self.debts: dict[tuple[Check, Hashable], tuple[Side, str, Place]] = {}
        self._undecided: list[tuple[Check, bool, str, Side, Place]] | None = []

    def session(self, session_id: str) -> Session:
        session = self.sessions.get(session_id)
        if session is None:
            session = self.sessions[session_id] = Session(session_id)
        return session

    def awaits(self, *methods: str) -> Request | None:
        """Return an unanswered request of the client's for one of `methods`, if there is one."""
        return next((r for r in self.pending["client"].values() if r.method in methods), None)

    def requests(self, sender: Side, session: Session) -> list[Request]:
        """Return the unanswered requests of `sender` that name `session`."""
        return [request for request in self.pending[sender].values() if request.session is session]

    def judge(
        self,
        check: Check,
        kept: object,
        found: str = "",
        side: Side | None = None,
        place: Place | None = None,
    ) -> None:
        """Record that `check` was exercised, by default by the current message and its sender."""
        side = side or self.message.sender
        if self._undecided is not None:
            self._undecided.append((check, bool(kept), found, side, place or self.message.place))
            if len(self._undecided) >= _MAX_UNDECIDED:
                self.decide()
        elif level := check.v2 if self.version == 2 else check.v1:
            if kept:
                self.report.passes[check, side] += 1
            else:
                line, head = place or self.message.place
                excerpt = Masker().text(head).decode(errors="replace").strip()
                facts = (check.expected, found[:_EXCERPT], line, excerpt, self.scenario)
                self.report.add(check, Breach(check.rule, level, side, *facts))

    def decide(self) -> None:
        """Record the verdicts that waited for the version, which says whether they apply."""
        undecided, self._undecided = self._undecided, None
        for verdict in undecided or ():
            self.judge(*verdict)

    def owe(self, check: Check, key: Hashable, missing: str, side: Side = "agent") -> None:
        """Note that the current message obliges `side` to send something later."""
        if (check, key) not in self.debts:
            self.debts[check, key] = side, missing, self.message.place

    def settle(self, check: Check, key: Hashable, kept: bool | None = True) -> None:
        """Judge a debt, if there is one. With `kept` None it lapses unjudged."""
        debt = self.debts.pop((check, key), None)
        if debt and kept is not None:
            side, missing, place = debt
            self.judge(check, kept, missing, side, place)


class Subject:
    """Watches one part of the protocol, through the methods marked with `on`."""

    def __init__(self, conversation: Conversation) -> None:
        self.talk = conversation
        self.judge = conversation.judge


def on(*topics: str, version: int | None = None) -> Callable[[Handler], Handler]:
    """Give a subject's method each sound message about one of `topics`.

    A topic is a method, "result:" and a method, "update:" and a kind of update, "request" (any in
    the schema), "extension" (any other request) or "agent" (whatever it sends about a session).
    """

    def mark(handler: Handler) -> Handler:
        handler.watches = topics, version  # type: ignore[attr-defined]
        return handler

    return mark


def updates(*kinds: str) -> list[str]:
    return [f"update:{kind}" for kind in kinds]


def repeated(values: list[Any]) -> str:
    """Describe a value that occurs twice, or return an empty string."""
    seen = set()
    for value in values:
        if value in seen:
            return f"{value!r} twice"
        seen.add(value)
    return ""
