"""Serves functions over MCP, on a socket that only our proxy can use."""

from __future__ import annotations

import asyncio
import logging
import os
import secrets
import shutil
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Final

from mcp import types
from mcp.server import Server
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError, UnexpectedToolError
from mcp.server.stdio import stdio_server

from antiphon.protocol import v2
from antiphon.protocol.errors import InvalidValue
from antiphon.rpc.tasks import Tasks

if TYPE_CHECKING:
    from antiphon.client.functions import Functions

logger = logging.getLogger("antiphon.client")

NAME: Final = "client"
UNIX_SOCKETS = True  # where asyncio has them, which is not on Windows

_PROXY: Final = os.path.join(os.path.dirname(__file__), "proxy.py")
_PASS_TIMEOUT: Final = 10.0
_LONGEST_TEMP: Final = 70  # a socket's whole path must fit in 104 bytes


class FunctionServer:
    """A caller must first send the password, which the proxy finds in its environment."""

    def __init__(self, tasks: Tasks, max_message: int) -> None:
        self._tasks = tasks
        self._max_message = max_message
        self._password = secrets.token_hex(16)
        self._address = ""
        self._resources = ExitStack()
        self._callers: set[asyncio.Task[None]] = set()

    async def offer(self, functions: Functions) -> v2.StdioMcpServer:
        """Serve these functions from now on. Return how an agent starts the proxy."""
        self._functions = _registered(functions)
        self._address = self._address or await self._listen()
        password = v2.EnvVariable("ANTIPHON_TOOLS_PASS", self._password)
        return v2.StdioMcpServer(
            NAME, sys.executable, ["-I", "-S", _PROXY, self._address], [password]
        )

    def close(self) -> None:
        """Stop listening and hang up, which ends the proxies and cancels the calls under way."""
        self._resources.close()
        for caller in self._callers:
            caller.cancel()

    async def _listen(self) -> str:
        if sys.platform != "win32" and UNIX_SOCKETS:
            too_long = len(os.fsencode(tempfile.gettempdir())) > _LONGEST_TEMP
            folder = tempfile.mkdtemp(prefix="antiphon-", dir="/tmp" if too_long else None)
            self._resources.callback(shutil.rmtree, folder, ignore_errors=True)
            address = os.path.join(folder, "tools")  # in a folder of mode 0700
            server = await asyncio.start_unix_server(self._accept, address, limit=self._max_message)
        else:
            server = await asyncio.start_server(self._accept, "127.0.0.1", limit=self._max_message)
            address = str(server.sockets[0].getsockname()[1])
        self._resources.callback(server.close)
        return address

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        caller = self._tasks.spawn(self._serve(reader, writer))
        self._callers.add(caller)
        caller.add_done_callback(self._callers.discard)
        caller.add_done_callback(lambda _: writer.transport.abort())

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        expected = f"{self._password}\n".encode()
        try:
            async with asyncio.timeout(_PASS_TIMEOUT):
                if not secrets.compare_digest(await reader.readexactly(len(expected)), expected):
                    return
            server = Server[Any](NAME, on_list_tools=self._list, on_call_tool=self._call)
            lines: Any = _Lines(reader, writer)
            async with stdio_server(lines, lines) as (incoming, outgoing):
                await server.run(incoming, outgoing, server.create_initialization_options())
        except* (OSError, EOFError):
            pass  # the caller left

    async def _list(self, context: object, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=await self._functions.list_tools())

    async def _call(self, context: object, params: types.CallToolRequestParams) -> Any:
        try:
            return await self._functions.call_tool(params.name, params.arguments or {})
        except UnexpectedToolError as error:  # its message can hold secrets
            logger.exception("The tool %r failed", params.name)
            text = f"{params.name} raised {type(error.__cause__ or error).__name__}"
        except ToolError as error:
            text = str(error)
        content = types.TextContent(type="text", text=text)
        return types.CallToolResult(content=[content], is_error=True)


class _Lines:
    """A socket as the text files that `stdio_server` takes."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self.flush = writer.drain

    async def __aiter__(self) -> AsyncIterator[str]:
        async for line in self._reader:
            yield line.decode(errors="replace")

    async def write(self, text: str) -> None:
        self._writer.write(text.encode())


def _registered(functions: Functions) -> MCPServer[Any]:
    if callable(functions):
        raise InvalidValue("expected a list of functions", "tools")
    registry, names = MCPServer[Any](log_level=None), set()
    for index, function in enumerate(functions):
        name = getattr(function, "__name__", "")
        if not callable(function) or not name.isidentifier() or name in names:
            raise InvalidValue("expected a function with a name of its own", "tools", index)
        names.add(name)
        try:
            registry.add_tool(function)
        except Exception as error:
            problem = f"the parameters of {name} cannot be described in JSON: {error}"
            raise InvalidValue(problem, "tools", index) from error
    return registry
