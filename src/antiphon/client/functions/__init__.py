"""Python functions that a client offers to an agent, as an MCP server on stdio.

    agent ⇄ stdio ⇄ proxy.py ⇄ private socket ⇄ server.py, in the client's process

Every agent has stdio MCP, and a socket in the file system reaches into a network namespace.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any

from antiphon.extras import needs_extra
from antiphon.protocol import v2
from antiphon.protocol.limits import Limits
from antiphon.rpc.tasks import Tasks

if TYPE_CHECKING:
    from antiphon.client.functions.server import FunctionServer

Functions = Sequence[Callable[..., Any]]


class OfferedFunctions:
    """The servers of one connection: one for each open session that was given functions."""

    def __init__(self, tasks: Tasks, limits: Limits) -> None:
        self._tasks, self._limits = tasks, limits
        self._servers: dict[str, FunctionServer] = {}

    async def open_session(
        self,
        request: v2.NewSessionRequest | v2.ResumeSessionRequest,
        functions: Functions,
        send: Callable[[], Awaitable[str]],
    ) -> str:
        """Add the server to `request`, and `send` that. Both return the session's id."""
        if not functions:
            self.withdraw(session_id := await send())  # RES-1: omitted means none
            return session_id
        with needs_extra("mcp", "Offering functions as tools"):
            from antiphon.client.functions.server import FunctionServer
        # An agent that is at work keeps the servers that it has, so the address must not change.
        known = self._servers.get(getattr(request, "session_id", ""))
        server = known or FunctionServer(self._tasks, self._limits.message_bytes)
        try:
            request.mcp_servers = [*(request.mcp_servers or ()), await server.offer(functions)]
            session_id = await send()
        except BaseException:
            if not known:
                server.close()
            raise
        if self._servers.get(session_id) is not server:
            self.withdraw(session_id)
            self._servers[session_id] = server
        return session_id

    def withdraw(self, session_id: str) -> None:
        if server := self._servers.pop(session_id, None):
            server.close()

    def close(self) -> None:
        for session_id in list(self._servers):
            self.withdraw(session_id)
