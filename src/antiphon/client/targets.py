"""What `connect` can reach: a command, a URL, or an agent in this process."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import NamedTuple, Protocol, runtime_checkable

from antiphon.transport import Transport
from antiphon.transport.child import ChildTransport
from antiphon.transport.process import Command


@runtime_checkable
class Reachable(Protocol):
    """Anything that opens transports to an agent, as `antiphon.Agent` does."""

    def open_transport(self) -> AbstractAsyncContextManager[Transport]:
        """Return a context with a fresh transport. The client closes that before it leaves."""


class Program(NamedTuple):
    """An agent that is started for each connection."""

    command: Command
    cwd: str | os.PathLike[str] | None
    env: Mapping[str, str]

    @asynccontextmanager
    async def open_transport(self) -> AsyncIterator[Transport]:
        yield ChildTransport(self.command, cwd=self.cwd, env=self.env)
