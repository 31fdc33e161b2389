"""The ASGI application: the protocol at `/acp`, the page at `/`, and `/health`."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.routing import BaseRoute, Route

from antiphon.agent.app import Agent
from antiphon.host.host import Host
from antiphon.server.access import Access


class App(Starlette):
    """Made by `create_app`. It runs by itself, or mounted under any prefix."""

    def __init__(self, access: Access) -> None:
        self.access = access
        routes: list[BaseRoute] = [Route("/health", self._health)]
        if find_spec("antiphon.server.page"):
            routes += import_module("antiphon.server.page").routes(access)
        super().__init__(routes=routes, lifespan=self.lifespan)

    @asynccontextmanager
    async def lifespan(self, _: object = None) -> AsyncIterator[None]:
        """Start the agent, and stop it in good order. Give this to an app that mounts this one."""
        await self.access.start()
        try:
            yield
        finally:
            await self.access.close()

    async def _health(self, request: Request) -> PlainTextResponse:
        return PlainTextResponse("ok")


def create_app(agent: Agent | Host, **options: Any) -> App:
    """Return an ASGI application that serves `agent`. The options are those of `Access`."""
    return App(Access(agent if isinstance(agent, Host) else agent.host(), **options))
