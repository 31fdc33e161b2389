"""Opens a link to an agent, and settles the protocol version."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import Any, Final, NamedTuple, Protocol, TypeAlias

from antiphon.protocol import v2
from antiphon.protocol.call import Endpoint
from antiphon.protocol.codec import to_json
from antiphon.protocol.errors import (
    UNSUPPORTED_VERSION,
    ConnectionClosed,
    InvalidValue,
    RequestError,
)
from antiphon.protocol.limits import Limits
from antiphon.protocol.model import JsonObject
from antiphon.protocol.opt_in import Schema
from antiphon.protocol.reader import read
from antiphon.rpc.peer import Peer
from antiphon.rpc.tasks import outcome_of
from antiphon.session import SessionState
from antiphon.transport import Transport
from antiphon.v1.offer import Serving, v1_offer

OpenTransport: TypeAlias = Callable[[], AbstractAsyncContextManager[Transport]]
Remembered: TypeAlias = Callable[[str], SessionState | None]
"""What the client already has of a session, whose ids a restarted v1 agent may use again."""

_NOTHING: Final = Serving()
_NEEDS_V2: Final = "The agent speaks only ACP v2. Turn that on with v2=True, --v2 or ANTIPHON_V2=1"


class Line(Protocol):
    """What a link runs on: a `Peer`, or one after another if the link reconnects."""

    ended: asyncio.Future[ConnectionClosed]

    @property
    def transport(self) -> Transport: ...

    def input_ended(self, reason: ConnectionClosed) -> None: ...


class Link(NamedTuple):
    """An initialized connection. `agent` takes v2, and `response` is v2, whatever `version` is."""

    agent: Endpoint
    response: v2.InitializeResponse
    version: int
    peer: Line
    resources: AsyncExitStack  # closing this closes the link


Dial: TypeAlias = Callable[[Endpoint], Awaitable[Link]]


async def negotiate(
    open_transport: OpenTransport,
    client: Endpoint,
    request: v2.InitializeRequest,
    *,
    offer_v2: bool,
    limits: Limits,
    serving: Serving = _NOTHING,
    cancel_timeout: float = 10.0,
    schema: Schema = v2,
    remembered: Remembered = lambda session_id: None,
) -> Link:
    """Return a link on which `client` gets what the agent sends, as v2."""
    refusal: Exception | None = None
    for version in (2, 1) if offer_v2 else (1,):
        async with AsyncExitStack() as resources:
            transport = await resources.enter_async_context(open_transport())
            peer = Peer(transport, limits, ignores_noise=True)
            peer.speak(schema.CLIENT_METHODS, schema.AGENT_METHODS)
            peer.start(client)
            resources.push_async_callback(peer.close)
            try:
                handshake = _Handshake(
                    peer, client, request, serving, cancel_timeout, remembered, resources
                )
                return await handshake.offer(version, schema)
            except (RequestError, ConnectionClosed) as error:
                if isinstance(error, ConnectionClosed) and not getattr(transport, "local", False):
                    raise  # the network's doing, and no reason to settle for v1
                # Some v1 agents fail or exit on a version that they do not know (INIT-5).
                if version == 1 and getattr(error, "code", None) == UNSUPPORTED_VERSION:
                    raise refusal or ConnectionClosed(_NEEDS_V2) from error
                refusal = error
    raise refusal or AssertionError


class _Handshake(NamedTuple):
    peer: Peer
    client: Endpoint
    request: v2.InitializeRequest
    serving: Serving
    cancel_timeout: float
    remembered: Remembered
    resources: AsyncExitStack

    async def offer(self, version: int, schema: Schema) -> Link:
        old = v1_offer(self.request, self.serving)
        # With both versions' fields, an agent that answers in v1 has our v1 capabilities too.
        answer = await self._send(old | to_json(self.request) if version == 2 else old)
        try:
            if _version_of(answer) == 2:
                if version == 1:
                    raise RequestError(UNSUPPORTED_VERSION, "The agent answered v1 with v2")
                response = read(schema.AGENT_METHODS[v2.INITIALIZE.name].result, answer)
                return Link(self.peer, response, 2, self.peer, self.resources.pop_all())
            offered = old["clientCapabilities"]
            if version == 2 and (offered["terminal"] or any(offered["fs"].values())):
                # The official SDKs' routers drop these from a v2 offer, and accept a repeat.
                answer = await self._send(old)
            return self._translated(answer)
        except InvalidValue as error:
            problem = f"The agent's answer to initialize is invalid: {error}"
            raise ConnectionClosed(problem) from None

    async def _send(self, params: JsonObject) -> Any:
        return await outcome_of(self.peer.request, v2.INITIALIZE.name, params)

    def _translated(self, answer: Any) -> Link:
        from antiphon.client.workspace import LocalWorkspace
        from antiphon.v1 import up

        peer, workspace = self.peer, None
        # Only an agent on this machine means our files by the paths in its diffs.
        if any(self.serving) or getattr(peer.transport, "local", False):
            workspace = LocalWorkspace(self.serving)
            self.resources.push_async_callback(workspace.close)
        later = asyncio.get_running_loop().call_later
        link = up.Link(peer, self.client, workspace, later, self.cancel_timeout, self.remembered)
        translator = up.Up(link)
        response = translator.accept(self.request, answer)
        peer.speak(up.CLIENT_METHODS, up.AGENT_METHODS)
        peer.handler = translator.agent_side
        peer.ended.add_done_callback(lambda ended: translator.end(ended.result()))
        return Link(translator, response, 1, peer, self.resources.pop_all())


def _version_of(answer: Any) -> int:
    """Judge by shape too: some v1 agents repeat whatever number they were sent."""
    version = answer.get("protocolVersion") if isinstance(answer, dict) else None
    if type(version) is not int:
        raise InvalidValue("expected an integer", "protocolVersion")
    if version not in (1, 2):  # INIT-5
        raise ConnectionClosed(f"The agent speaks ACP version {version}, not 1 or 2")
    return 2 if version == 2 and "info" in answer else 1
