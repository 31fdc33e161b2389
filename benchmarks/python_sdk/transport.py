"""The Python SDK on stdio, WebSocket and Streamable HTTP. The interop tests use this too.

Imports wait until they are needed, so that an agent starts as fast as the SDK allows.
"""

import os
import socket
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from importlib import import_module
from types import ModuleType
from typing import Any

TOKEN = os.environ.get("ANTIPHON_TOKEN")
HEADERS = {"authorization": f"Bearer {TOKEN}"} if TOKEN else {}


def load(version: int) -> ModuleType:
    return import_module("acp.experimental.v2" if version == 2 else "acp")


async def serve(version: int, new_agent: Callable[[], Any], *, listen: bool) -> None:
    """Serve an agent on stdio, or with `listen` on both network transports, printing the URL."""
    if not listen:
        await load(version).run_agent(new_agent())
        return

    import uvicorn
    from acp.experimental.negotiation import AgentProtocolRouter
    from acp.http.asgi import create_asgi_app
    from starlette.datastructures import Headers
    from starlette.responses import Response

    factory: dict[str, Any] = {f"v{version}": lambda _: new_agent()}
    app = create_asgi_app(AgentProtocolRouter(**factory))

    async def guarded(scope: Any, receive: Any, send: Any) -> None:
        admitted = Headers(scope=scope).get("authorization") == HEADERS.get("authorization")
        await (app if admitted else Response(status_code=401))(scope, receive, send)

    # Compression only costs time on loopback. The protocol must be named for asyncio to turn
    # Nagle's algorithm off.
    config = uvicorn.Config(
        guarded, lifespan="off", log_level="error", ws_per_message_deflate=False
    )
    with socket.socket(proto=socket.IPPROTO_TCP) as listener:
        listener.bind(("127.0.0.1", 0))
        listener.listen()
        print(f"http://127.0.0.1:{listener.getsockname()[1]}/acp", flush=True)
        await uvicorn.Server(config).serve([listener])


@asynccontextmanager
async def reach(version: int, client: Any, target: Sequence[str]) -> AsyncIterator[Any]:
    """Connect `client` to an agent, given its URL or its command."""
    async with (
        _streams(target) as streams,
        load(version).connect_to_agent(client, *streams) as agent,
    ):
        yield agent


@asynccontextmanager
async def _streams(target: Sequence[str]) -> AsyncIterator[tuple[Any, ...]]:
    if target[0].startswith("ws://"):
        from acp.ws.client import create_websocket_stream

        yield (await create_websocket_stream(target[0], headers=HEADERS),)
    elif target[0].startswith("http://"):
        from acp.http.client import create_http_stream

        yield (create_http_stream(target[0], headers=HEADERS),)
    else:
        from acp.core import DEFAULT_STDIO_BUFFER_LIMIT_BYTES as LIMIT
        from acp.transports import spawn_stdio_transport

        async with spawn_stdio_transport(*target, env=os.environ, limit=LIMIT) as child:
            reader, writer, _ = child
            yield writer, reader
