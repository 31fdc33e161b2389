"""What an agent wrote to stderr, to explain a failure that ACP only names."""

from __future__ import annotations

from antiphon.client.connection import Connection
from antiphon.protocol import v2
from antiphon.protocol.errors import INTERNAL_ERROR
from antiphon.transport.child import ChildTransport


def explanation_of(error: v2.ErrorObject | None, agent: Connection) -> str | None:
    transport = agent._link.peer.transport
    if not (error and error.code == INTERNAL_ERROR and isinstance(transport, ChildTransport)):
        return None
    tail = transport.take_stderr()
    return f"The agent's stderr ended with:\n{tail}" if tail else None
