"""Opens a link to an agent, and settles the protocol version."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import NamedTuple, TypeAlias

from antiphon.protocol import v2
from antiphon.protocol.call import Endpoint
from antiphon.protocol.errors import ConnectionClosed, InvalidValue
from antiphon.protocol.limits import Limits
from antiphon.protocol.reader import read
from antiphon.rpc.peer import Peer
from antiphon.rpc.tasks import outcome_of
from antiphon.transport import Transport

OpenTransport: TypeAlias = Callable[[], AbstractAsyncContextManager[Transport]]


class Link(NamedTuple):
    """An initialized connection. `agent` takes v2, and `response` is v2, whatever `version` is."""

    agent: Endpoint
    response: v2.InitializeResponse
    version: int
    peer: Peer
    resources: AsyncExitStack  # closing this closes the link


async def negotiate(
    open_transport: OpenTransport,
    client: Endpoint,
    request: v2.InitializeRequest,
    *,
    offer_v2: bool,
    limits: Limits,
) -> Link:
    """Return a link on which `client` gets what the agent sends, as v2."""
    async with AsyncExitStack() as resources:
        transport = await resources.enter_async_context(open_transport())
        peer = Peer(transport, limits, ignores_noise=True)
        peer.speak(v2.CLIENT_METHODS, v2.AGENT_METHODS)
        peer.start(client)
        resources.push_async_callback(peer.close)
        answer = await outcome_of(peer.request, v2.INITIALIZE.name, request)
        try:
            response = read(v2.InitializeResponse, answer)
        except InvalidValue as error:
            raise ConnectionClosed(
                f"The agent's answer to initialize is invalid: {error}"
            ) from None
        if response.protocol_version != 2:  # INIT-5
            raise ConnectionClosed(f"The agent speaks version {response.protocol_version}")
        return Link(peer, response, 2, peer, resources.pop_all())
