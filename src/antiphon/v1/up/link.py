"""What all the sessions of one connection share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Protocol

from antiphon.protocol import v1, v2
from antiphon.protocol.call import Call, Endpoint
from antiphon.protocol.errors import ConnectionClosed
from antiphon.session import SessionState
from antiphon.v1.convert import Later
from antiphon.v1.offer import Serving

if TYPE_CHECKING:
    from antiphon.v1.up.transcript import Transcript


class Scope(NamedTuple):
    """The session in whose name the agent asks for something."""

    session_id: str  # of the root
    roots: Sequence[str]  # `cwd` first
    show: Callable[[v2.SessionUpdate], None]


class Workspace(Protocol):
    """The machine that the client shares with the agent. All I/O on it happens behind this."""

    serving: Serving

    def peek(self, path: str, roots: Sequence[str]) -> str | None:
        """Return a file's text, if that is allowed and cheap."""

    def serve(self, call: Call, scope: Scope) -> None:
        """Do an `fs/*` or `terminal/*` request."""

    def stop(self, session_id: str, *, release: bool) -> None:
        """End a session's commands. With `release`, also forget their output."""


@dataclass
class Link:
    agent: Endpoint
    client: Endpoint
    workspace: Workspace | None
    later: Later
    cancel_timeout: float = 10.0  # the agent's time to obey a cancel
    remembered: Callable[[str], SessionState | None] = lambda session_id: None
    """What the client has of a session, perhaps from an earlier process of the agent."""
    ended: ConnectionClosed | None = None
    capabilities: v1.AgentCapabilities = field(default_factory=v1.AgentCapabilities)
    transcripts: dict[str, Transcript] = field(default_factory=dict)  # children's too
