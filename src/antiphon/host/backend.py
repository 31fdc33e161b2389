"""What the host asks of whatever does the work: an author's handlers, or another agent."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol

from antiphon.host.guard import LOCAL, Guard
from antiphon.protocol import v2
from antiphon.protocol.call import Call, Endpoint
from antiphon.protocol.opt_in import Schema
from antiphon.rpc.peer import Peer
from antiphon.session.setup import Setup
from antiphon.store.contract import SessionRecord

if TYPE_CHECKING:
    from antiphon.host.session import HostedSession


class Caller:
    """One connected client, as sessions and backends see it."""

    def __init__(self, client: Endpoint, peer: Peer, user: str, guard: Guard = LOCAL) -> None:
        self.client = client  # takes v2, whichever version `peer` speaks
        self.peer = peer
        self.user = user
        self.guard = guard
        self.schema: Schema = v2  # the unstable one if the agent opted in and the client speaks v2
        self.info = v2.Implementation("", "")
        self.capabilities = v2.ClientCapabilities()
        self.sessions: dict[str, HostedSession] = {}  # active on this connection (SESS-1)
        self.creating: Call | None = None  # its latest `session/new`, as a scope for questions


class Worker(Protocol):
    """A backend's side of one open session. Message ids, state and held prompts are its own."""

    def prompt(self, call: Call) -> None:
        """Insert a valid prompt whose key is new, now or later, and then finish the call."""

    def cancel(self, notification: v2.CancelSessionNotification) -> None:
        """Stop the foreground work of the session, or of one of its subagents."""

    def request(self, call: Call) -> None:
        """Set a config option, or cancel a tool call or terminal. The host checked the params."""

    async def reopen(self, caller: Caller, setup: Setup) -> None:
        """Take the MCP servers and roots of a client that resumes the open session (RES-12)."""

    async def stop(self, request: v2.CloseSessionRequest | None = None) -> None:
        """End all work, background too, and report that it ended (CLOSE-1)."""

    async def close(self) -> None:
        """Free what the stopped session holds."""


class Archive(Protocol):
    """Sessions that a backend keeps by itself, of which the store may know only some."""

    async def unseen(self, caller: Caller, request: v2.ListSessionsRequest) -> list[v2.SessionInfo]:
        """Return those that the store lacks. For a later page, the last answer will do."""

    async def may_hold(self, caller: Caller, session_id: str) -> bool:
        """Whether the store lacks this session, and the caller may ask the backend for it."""

    async def change(self, caller: Caller, call: Call, record: SessionRecord | None) -> Any:
        """Pass on a `session/delete` or `session/set_title`, and return its result."""


class Backend(Protocol):
    @property
    def archive(self) -> Archive | None: ...

    async def start(self) -> None: ...

    async def close(self) -> None: ...

    def initialize(self, caller: Caller, call: Call) -> None:
        """Finish `call` with a v2 `InitializeResponse`."""

    def request(self, caller: Caller, call: Call) -> None:
        """Answer an `auth/*` or extension request."""

    def notify(self, caller: Caller, method: str, params: Any) -> None: ...

    async def admit(self, caller: Caller) -> None:
        """Raise a `RequestError` if the caller must log in before it uses sessions."""

    async def new_session_id(self, caller: Caller, setup: v2.NewSessionRequest) -> str: ...

    async def open(self, session: HostedSession, caller: Caller, setup: Setup) -> Worker:
        """Start to serve a session that is new, loaded from the store, or to be imported."""
