"""The ASGI application: the protocol at `/acp`, the page at `/`, and `/health`."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.routing import Route, WebSocketRoute

from antiphon.agent.app import Agent
from antiphon.host.host import Host
from antiphon.server import page
from antiphon.server.access import Access
from antiphon.server.http import HttpEndpoint
from antiphon.server.websocket import WebSocketEndpoint
from antiphon.transport.network import CONNECTION_ID


class App(Starlette):
    """Made by `create_app`. It runs by itself, or mounted under any prefix."""

    def __init__(self, access: Access, abandon_after: float) -> None:
        self.access = access
        routes = [
            Route("/acp", HttpEndpoint(access, abandon_after)),
            WebSocketRoute("/acp", WebSocketEndpoint(access)),
            Route("/health", self._health),
            *page.routes(access),
        ]
        cors = Middleware(
            CORSMiddleware,
            allow_origins=access.origins,
            allow_methods=["GET", "POST", "DELETE"],
            allow_headers=["*"],
            expose_headers=[CONNECTION_ID],
        )
        middleware = [cors] if access.origins else []
        super().__init__(routes=routes, middleware=middleware, lifespan=self.lifespan)

    @asynccontextmanager
    async def lifespan(self, _: object = None) -> AsyncIterator[None]:
        """Start the agent, and stop it in good order. Give this to an app that mounts this one."""
        await self.access.start()
        try:
            yield
        finally:
            await self.access.close()

    async def _health(self, request: Request) -> PlainTextResponse:
        if self.access.host.registry.stopping:
            return PlainTextResponse("stopping", 503)
        return PlainTextResponse("ok")


def create_app(agent: Agent | Host, *, abandon_after: float = 60.0, **options: Any) -> App:
    """Return an ASGI application that serves `agent`. The options are those of `Access`.

    An HTTP connection ends once it has had no open stream or request for `abandon_after` seconds.
    """
    host = agent if isinstance(agent, Host) else agent.host()
    return App(Access(host, **options), abandon_after)
