"""What `connect` can reach: a command, a URL, or an agent in this process."""

from __future__ import annotations

from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Final, NamedTuple, Protocol, runtime_checkable

from antiphon.client.negotiation import Dial, Link
from antiphon.extras import needs_extra
from antiphon.protocol.call import Endpoint
from antiphon.protocol.limits import Limits
from antiphon.transport import Transport
from antiphon.transport.child import ChildTransport
from antiphon.transport.process import Command, Folder

RECONNECT: Final = 60.0


@runtime_checkable
class Reachable(Protocol):
    """Anything that opens transports to an agent, as `antiphon.Agent` does."""

    def open_transport(self) -> AbstractAsyncContextManager[Transport]:
        """Return a context with a fresh transport. The client closes that before it leaves."""


class Program(NamedTuple):
    """An agent that is started for each connection."""

    command: Command
    cwd: Folder
    env: Mapping[str, str]

    @asynccontextmanager
    async def open_transport(self) -> AsyncIterator[Transport]:
        yield ChildTransport(self.command, cwd=self.cwd, env=self.env)


class Remote:
    """A served agent. A cut connection is made again for up to `reconnect` seconds."""

    def __init__(
        self, url: str, token: str | None, limits: Limits, reconnect: float = RECONNECT
    ) -> None:
        from antiphon.transport.network.address import Address

        self.address = Address(url, token)
        self.reconnect = reconnect
        self._max_frame = limits.message_bytes

    def open_transport(self) -> AbstractAsyncContextManager[Transport]:
        with needs_extra("remote", "Connecting to a URL"):
            if self.address.is_websocket:
                from antiphon.transport.network.websocket import open_transport
            else:
                from antiphon.transport.network.http import open_transport
        return open_transport(self.address, self._max_frame)


async def open_link(target: Reachable, dial: Dial, client: Endpoint) -> Link:
    link = await dial(client)
    # In v1 a prompt has no key and a message no id, so nothing could be repeated or matched.
    if not isinstance(target, Remote) or not target.reconnect or link.version == 1:
        return link
    from antiphon.client.reconnect import lasting

    return lasting(link, dial, client, target.reconnect)
