"""Serves one backend's sessions to any number of connections."""

from __future__ import annotations

import asyncio
import logging
from contextlib import suppress
from typing import Self

from antiphon.host.backend import Backend, Caller
from antiphon.host.connection import Connection
from antiphon.host.guard import LOCAL, Guard
from antiphon.host.negotiation import Negotiation
from antiphon.host.registry import CLOSE_PATIENCE, Registry
from antiphon.protocol.call import Endpoint
from antiphon.protocol.errors import StoreError
from antiphon.protocol.limits import Limits
from antiphon.rpc.peer import Peer
from antiphon.store.contract import Store
from antiphon.transport import Transport

logger = logging.getLogger("antiphon.store")

_LAST_ANSWERS = 0.5  # how long requests sent just before the end of input get to be answered


class Host:
    """An async context manager. Leaving it stops all work and closes the store.

    An idle session with no client leaves memory after `linger` seconds.
    """

    def __init__(
        self,
        backend: Backend,
        store: Store,
        *,
        v2: bool = True,
        unstable: bool = False,
        limits: Limits | None = None,
        linger: float = 30.0,
    ) -> None:
        self.limits = limits or Limits()
        registry = Registry
        if store.shared:
            from antiphon.host.shared.registry import SharedRegistry

            registry = SharedRegistry
        self.registry = registry(backend, store, self.limits, linger)
        self._backend = backend
        self._v2 = v2
        self._unstable = unstable

    async def __aenter__(self) -> Self:
        if self.registry.store.shared:
            await _report_if_unusable(self.registry.store)
        await self._backend.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            await self.registry.close_all()
        finally:
            try:
                await self._backend.close()
            finally:
                await asyncio.wait_for(self.registry.store.close(), CLOSE_PATIENCE)

    @property
    def busy(self) -> bool:
        return any(session.busy_here for session in self.registry.open.values())

    async def finish_turns(self) -> None:
        """Take no more prompts, and wait until no session is at work."""
        self.registry.stopping = True
        while self.busy:
            await asyncio.sleep(0.05)

    async def serve(
        self, transport: Transport, *, user: str = "", guard: Guard = LOCAL, alone: bool = False
    ) -> None:
        """Serve one client until it leaves, and close `transport`.

        If the client is `alone`, as on stdio, its sessions end with it and it hears how.
        """

        def connect(client: Endpoint) -> Connection:
            caller = Caller(client, peer, user, guard)
            if self._unstable and client is peer:  # not behind the v1 translator
                from antiphon.host.unstable import UnstableConnection

                return UnstableConnection(caller, self._backend, self.registry)
            return Connection(caller, self._backend, self.registry)

        peer = Peer(transport, self.limits)
        negotiation = Negotiation(peer, connect, self._v2, self._unstable)
        peer.start(negotiation)
        try:
            await asyncio.shield(peer.ended)
            if alone:
                await last_answers(peer)
        finally:
            try:
                if alone:
                    if negotiation.connection:  # a resume that hangs would keep its session locked
                        await negotiation.connection.abandon_requests()
                    await self.registry.close_all()
                if negotiation.connection:
                    await negotiation.connection.close()
            finally:
                await peer.close()


async def _report_if_unusable(store: Store) -> None:
    """Or only the first user would hear of a wrong password. An outage must not stop a start."""
    try:
        await store.get("")
    except StoreError as error:
        logger.error("%s", error)


async def last_answers(peer: Peer) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(_LAST_ANSWERS):
            await peer.finish_answering()
