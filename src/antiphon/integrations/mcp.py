"""Connects the MCP servers that a client names for a session (SESS-8)."""

from __future__ import annotations

import asyncio
import re
import sys
from collections.abc import AsyncIterator, Collection
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING, Any, Final, TextIO, cast

from antiphon.extras import needs_extra
from antiphon.protocol import v2
from antiphon.protocol.errors import InvalidValue
from antiphon.protocol.limits import Limits
from antiphon.rpc.tasks import Tasks
from antiphon.transport.network.address import is_loopback
from antiphon.transport.process import environment

if TYPE_CHECKING:
    from mcp import Client
    from mcp.types import CallToolResult
    from mcp.types import Tool as Definition

    from antiphon.agent.app import Agent
    from antiphon.agent.session import AgentSession

_Named = v2.StdioMcpServer | v2.HttpMcpServer
_SHORTEST_SECRET: Final = 6  # masking a value such as "1" would garble every error


class McpServers:
    """Gives each session of `agent` its MCP servers, for as long as it is open.

    They start with the session without holding it up. One that fails, or takes more than `timeout`
    seconds to list its tools, is reported by a notice and left out.
    """

    def __init__(self, agent: Agent, *, timeout: float = 30.0) -> None:
        self._timeout = timeout
        agent.on_open(self._connect)

    async def tools(self, session: AgentSession) -> dict[str, McpTool]:
        """Return the tools that the servers have now, by names that any model's API accepts."""
        tools: dict[str, McpTool] = {}
        servers: list[_Server] = [each for each in session.locals.get(self, ()) if each.in_use]
        listed = await asyncio.gather(*(self._list(server, session) for server in servers))
        for server, definitions in zip(servers, listed, strict=True):
            for definition in definitions:
                name = _model_name(f"{server.name}__{definition.name}", taken=tools)
                tools[name] = McpTool(server, definition)
        return tools

    async def _list(self, server: _Server, session: AgentSession) -> list[Definition]:
        try:
            async with asyncio.timeout(self._timeout):
                return await server.list_tools()
        except Exception as error:
            server.stop()
            title = f"The MCP server {server.name!r} is not available"
            await session.notice(title, _cause(error), "warning")
            return []

    async def _connect(self, session: AgentSession) -> AsyncIterator[None]:
        if session.mcp_servers:
            with needs_extra("mcp", "Connecting to MCP servers"):
                await asyncio.to_thread(__import__, "mcp")  # slow, and other sessions are at work
        tasks = Tasks()
        servers = [_Server(s, session, tasks) for s in session.mcp_servers if isinstance(s, _Named)]
        session.locals[self] = servers
        try:
            yield
        finally:
            for server in servers:
                server.stop()
            await tasks.wait()


class McpTool:
    """A tool of one server. `definition` has its description and `input_schema`."""

    def __init__(self, server: _Server, definition: Definition) -> None:
        self.server = server.name
        self.definition = definition
        self.client = server.client
        """The `mcp.Client`, for the server's resources and prompts."""
        self._secrets = server.secrets

    async def call(self, arguments: dict[str, Any]) -> CallToolResult:
        """Run the tool. Every failure is a result with `is_error`, and holds no secret (SEC-4)."""
        from mcp import MCPError
        from mcp.types import CallToolResult, TextContent

        try:
            result = await self.client.call_tool(self.definition.name, arguments)
        except Exception as error:
            text = error.message if isinstance(error, MCPError) else _cause(error)
        else:
            if not result.is_error:
                return result
            text = "\n".join(part.text for part in result.content if isinstance(part, TextContent))
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return CallToolResult(content=[TextContent(type="text", text=text)], is_error=True)


class _Server:
    """Each has a task of its own, since a failing connection cancels the task that opened it."""

    client: Client

    def __init__(self, named: _Named, session: AgentSession, tasks: Tasks) -> None:
        from anyio import CancelScope

        self.name = named.name
        settings = named.env if isinstance(named, v2.StdioMcpServer) else named.headers
        self._settings = {setting.name: setting.value for setting in settings or ()}
        self._settled = asyncio.Event()
        self._scope = CancelScope()  # asyncio's own cancel would break off mcp's clean-up
        self._task = tasks.own(self._run(named, session))
        self._task.add_done_callback(lambda _: self._settled.set())

    @property
    def in_use(self) -> bool:
        return not self._scope.cancel_called

    def stop(self) -> None:
        self._scope.cancel()

    @property
    def secrets(self) -> list[str]:
        """Each value, and its last word too, as in `Bearer WORD`."""
        found = (text for value in self._settings.values() for text in (value, *value.split()[-1:]))
        return [text for text in found if len(text) >= _SHORTEST_SECRET]

    async def list_tools(self) -> list[Definition]:
        await self._settled.wait()
        if self._task.done():
            raise self._task.exception() or ConnectionError
        page = await self.client.list_tools()
        definitions = list(page.tools)
        while page.next_cursor:
            page = await self.client.list_tools(cursor=page.next_cursor)
            definitions += page.tools
        return definitions

    async def _run(self, named: _Named, session: AgentSession) -> None:
        from mcp import Client, StdioServerParameters, stdio_client

        async with AsyncExitStack() as stack:
            stack.enter_context(self._scope)
            if isinstance(named, v2.StdioMcpServer):
                program = StdioServerParameters(
                    command=named.command,
                    args=named.args or [],
                    env=environment(self._settings, inherit=False),  # mcp adds PATH and the like
                    cwd=session.cwd,
                )
                transport = stdio_client(program, cast(TextIO, sys.__stderr__))
            else:
                transport = _over_http(named.url, self._settings)
            self.client = await stack.enter_async_context(Client(transport))
            self._settled.set()
            await asyncio.Event().wait()


@asynccontextmanager
async def _over_http(url: str, headers: dict[str, str]) -> AsyncIterator[Any]:
    import httpx2
    from mcp.client.streamable_http import streamable_http_client

    headers = {name: value.strip() for name, value in headers.items()}
    if not all(map(str.isprintable, headers.values())):  # the libraries would log it
        raise InvalidValue("a value holds a control character", "headers")
    # With a transport of its own it takes no proxy, which would see the headers.
    direct = httpx2.AsyncHTTPTransport() if is_loopback(httpx2.URL(url).host) else None
    timeout = httpx2.Timeout(30, read=None)
    async with (
        httpx2.AsyncClient(headers=headers, timeout=timeout, transport=direct) as http,
        streamable_http_client(
            url,
            http_client=http,
            max_sse_event_size=Limits().message_bytes,  # a screenshot is past mcp's 1 MiB
            keep_open_on_network_error=True,
        ) as streams,
    ):
        yield streams


def _cause(error: BaseException) -> str:
    """Say why in our own words. The libraries' messages can quote a URL, a header or the server."""
    from httpx2 import TransportError
    from mcp import MCPError
    from mcp.types import CONNECTION_CLOSED

    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    match error:
        case TimeoutError():
            return "It did not answer in time"
        case OSError(strerror=str(text)):
            return text
        case TransportError() | MCPError(__cause__=TransportError()):
            return "It cannot be reached"
        case InvalidValue():
            return str(error)
        case MCPError(code=code):
            closed = code == CONNECTION_CLOSED
            return "It closed the connection" if closed else f"It answered with the error {code}"
    return type(error).__name__


def _model_name(name: str, taken: Collection[str]) -> str:
    stem = unique = re.sub(r"[^A-Za-z0-9_-]|^[^A-Za-z]", "_", name)[:64]
    number = 1
    while unique in taken:
        number += 1
        unique = f"{stem[:58]}_{number}"
    return unique
