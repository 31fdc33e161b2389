"""Who gets in, and what they may do. Every way into the host leads through here."""

from __future__ import annotations

import asyncio
import hmac
import os
import re
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from typing import Final, NamedTuple, TypeAlias

from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection

from antiphon.client.targets import Reachable
from antiphon.host.guard import Guard
from antiphon.host.host import Host
from antiphon.protocol.errors import ConnectionClosed, InvalidValue, refuse_text
from antiphon.rpc.extensions import settled
from antiphon.rpc.tasks import Tasks
from antiphon.settings import token_setting
from antiphon.transport import Transport
from antiphon.transport.memory import MemoryTransport

_LOOPBACK: Final = frozenset({"localhost", "127.0.0.1", "::1"})
_HOST: Final = re.compile(r"(?:\[([\da-f:.]+)\]|([\w.-]+))(?::\d+)?")
_ORIGIN: Final = re.compile(rf"null|[a-z][\w+.-]*://{_HOST.pattern}")


class Visitor(NamedTuple):
    """Whose sessions a client sees. The user of the server's own tokens has the empty name."""

    user: str = ""
    watch_only: bool = False


Identity: TypeAlias = Visitor | str | None
Authenticate: TypeAlias = Callable[[str | None, HTTPConnection], Identity | Awaitable[Identity]]


class Access:
    """The door to a host, which it starts for the first visitor.

    Args:
        token: Gives full access. By default `ANTIPHON_TOKEN`, or else a random one.
        watch_token: Lets its bearer list, resume and leave the same sessions.
        authenticate: `authenticate(token, request)`, plain or async, returns a user's name, a
            `Visitor`, or None to refuse. With it there is no `token` unless you give one.
        root: The folder that holds every session's folders.
        allow_stdio_mcp: Whether clients may name MCP servers for the agent to start.
        hosts: The names that this server goes by, beside loopback and its own address.
        origins: Other sites whose scripts may connect, such as `https://app.example`.
        max_connections: How many clients may be connected at once.
        max_sessions: How many sessions may be in memory at once.
    """

    def __init__(
        self,
        host: Host,
        *,
        token: str | None = None,
        watch_token: str | None = None,
        authenticate: Authenticate | None = None,
        root: str | os.PathLike[str] = ".",
        allow_stdio_mcp: bool = False,
        hosts: Collection[str] = (),
        origins: Collection[str] = (),
        max_connections: int = 2048,
        max_sessions: int = 2048,
    ) -> None:
        self.host = host
        self.root = os.path.realpath(root)
        refuse_text(origins, "origins")
        self.origins = frozenset(map(_origin, origins))
        self.token = token_setting(token) if token or not authenticate else None
        if not self.token and not authenticate:
            self.token = secrets.token_urlsafe(32)
        if not os.path.isdir(self.root):
            raise InvalidValue(f"{self.root} is not a folder", "root")
        if watch_token and token_setting(watch_token) == self.token:
            raise InvalidValue("must differ from the token", "watch_token")
        self._watch_token = watch_token and token_setting(watch_token)
        self._authenticate = authenticate
        refuse_text(hosts, "hosts")
        self._hosts = _LOOPBACK | set(map(_host_name, hosts))
        self._guard = Guard(self.root, stdio_mcp=allow_stdio_mcp, max_sessions=max_sessions)
        self._max_connections = max_connections
        self._connections = Tasks()
        self._starting = asyncio.Lock()
        self._started = self._closed = False

    @property
    def connections(self) -> int:
        """How many clients are connected."""
        return len(self._connections)

    def check_address(self, request: HTTPConnection) -> None:
        """Raise 403 for a request that another site had a browser make."""
        host = request.headers.get("host", "").lower()
        parts = _HOST.fullmatch(host)
        name = parts and (parts[1] or parts[2])
        own_address = (request.scope.get("server") or [None])[0]
        if not name or (name not in self._hosts and name != own_address):  # DNS rebinding
            raise HTTPException(403, "This server does not go by that Host. See --allow-host")
        origin = request.headers.get("origin")
        allowed = {f"http://{host}", f"https://{host}", *self.origins}
        if origin is not None and origin.lower() not in allowed:
            raise HTTPException(403, "That Origin is not allowed")

    async def admit(self, request: HTTPConnection, token: str | None = None) -> Visitor:
        """Return who makes `request`, or raise 401 or 403. `token` stands in for its bearer's."""
        self.check_address(request)
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        token = token or (bearer.strip() if scheme.lower() == "bearer" else None)
        if _matches(token, self.token):
            return Visitor()
        if _matches(token, self._watch_token):
            return Visitor(watch_only=True)
        identity = self._authenticate and await settled(self._authenticate(token, request))
        if isinstance(identity, Visitor):
            return identity
        if isinstance(identity, str) and identity:
            return Visitor(identity)
        raise HTTPException(401, "The token is missing or wrong", {"WWW-Authenticate": "Bearer"})

    async def serve(self, transport: Transport, visitor: Visitor) -> asyncio.Task[None]:
        """Start to serve a visitor, and return the task that ends with their connection.

        Raises `ConnectionClosed` if the server is full or has stopped.
        """
        await self.start()
        if self.connections >= self._max_connections:
            raise ConnectionClosed(f"Over the limit of {self._max_connections} connections")
        guard = self._guard._replace(watch_only=visitor.watch_only)
        return self._connections.spawn(self.host.serve(transport, user=visitor.user, guard=guard))

    def reach(self, visitor: Visitor) -> Reachable:
        """Return a target for `antiphon.connect` in this process, guarded like a remote client."""
        return _Door(partial(self._open_transport, visitor))

    @asynccontextmanager
    async def _open_transport(self, visitor: Visitor) -> AsyncIterator[Transport]:
        ours, theirs = MemoryTransport.pair()
        serving = await self.serve(ours, visitor)
        try:
            yield theirs
        finally:
            await theirs.close()
            await asyncio.wait([serving])

    async def start(self) -> None:
        """Start the host, unless it is running."""
        async with self._starting:
            if self._closed:
                raise ConnectionClosed("The server has stopped")
            if not self._started:
                await self.host.__aenter__()
                self._started = True

    async def close(self) -> None:
        """Stop all work, let the clients hear how it ended, and disconnect them."""
        async with self._starting:
            running, self._started, self._closed = self._started, False, True
        if running:
            try:
                await self.host.registry.close_all()
                await self._connections.close(timeout=5)
            finally:
                await self.host.__aexit__()


class _Door(NamedTuple):
    open_transport: Callable[[], AbstractAsyncContextManager[Transport]]


def _host_name(given: str) -> str:
    """Leave out a port, as the check does."""
    if re.search(r"[/*,\s]", given):
        raise InvalidValue(f"expected one name, such as agent.example, got {given!r}", "hosts")
    parts = _HOST.fullmatch(given.lower())
    return (parts[1] or parts[2]) if parts else given.lower()  # an IPv6 address may come bare


def _origin(given: str) -> str:
    """Spell it as a browser does."""
    origin = given.lower().rstrip("/")
    if not _ORIGIN.fullmatch(origin):
        problem = f"expected one site, such as https://app.example, got {given!r}"
        raise InvalidValue(problem, "origins")
    return re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", origin)


def _matches(given: str | None, secret: str | None) -> bool:
    return bool(given and secret and given.isascii() and hmac.compare_digest(given, secret))
