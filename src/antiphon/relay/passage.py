"""Joins one local client to a served agent.

The server is a host already, so this keeps no sessions: a second log would fall behind the first,
and ending with the client would stop work that is meant to outlive it.
"""

from __future__ import annotations

import asyncio
from functools import partial
from typing import Any

from msgspec import UNSET

from antiphon.client.negotiation import Link, negotiate
from antiphon.client.targets import Remote, open_link
from antiphon.host.guard import remote_capabilities
from antiphon.host.host import last_answers
from antiphon.host.negotiation import Negotiation
from antiphon.protocol import v2
from antiphon.protocol.call import Call, Endpoint
from antiphon.protocol.capabilities import client_takes
from antiphon.protocol.errors import ConnectionClosed, RequestError
from antiphon.protocol.limits import Limits
from antiphon.rpc.peer import Peer
from antiphon.rpc.tasks import Tasks
from antiphon.transport import HIGH_WATER, Pausable, Transport


async def pass_through(transport: Transport, target: Remote, *, offer_v2: bool = True) -> None:
    """Serve the client on `transport` until it leaves. Raise if the server is lost for good."""
    peer = Peer(transport, Limits())
    passages: list[_Passage] = []

    def connect(client: Endpoint) -> _Passage:
        for earlier in passages:  # INIT-7: the last offer counts
            earlier.abandon()
        passages.append(_Passage(client, peer, target, offer_v2))
        return passages[-1]

    peer.start(Negotiation(peer, connect, v2=True))
    try:
        await asyncio.shield(peer.ended)
        await last_answers(peer)
    finally:
        await asyncio.gather(*(passage.close() for passage in passages))
        await peer.close()
    if passages and (lost := passages[-1].lost):
        raise lost


class _Passage:
    """The `Endpoint` that takes the client's messages."""

    def __init__(self, client: Endpoint, peer: Peer, target: Remote, offer_v2: bool) -> None:
        self.lost: ConnectionClosed | None = None
        self._peer = peer
        self._target = target
        self._offer_v2 = offer_v2
        self._tasks = Tasks()
        self._back = _Back(client, peer.transport, self._tasks)

    def request(self, call: Call) -> None:
        def answered(outcome: Any) -> None:
            del self._back.origins[onward]
            call.finish(outcome)

        if call.method == v2.INITIALIZE.name:
            self._linked = self._tasks.spawn(self._stay_linked(call))
            return
        onward = call.relayed(call.method, call.params, answered)
        self._back.origins[onward] = call
        self._back.link.agent.request(onward)

    def notify(self, method: str, params: Any) -> None:
        self._back.link.agent.notify(method, params)

    def update(self, notification: Any, frame: bytes | None) -> None:
        """Clients send no updates."""

    def abandon(self) -> None:
        self._linked.cancel()

    async def close(self) -> None:
        await self._tasks.close(timeout=5)

    async def _stay_linked(self, initialize: Call) -> None:
        offer, back = initialize.params, self._back
        offer.capabilities = back.offered = remote_capabilities(offer.capabilities or back.offered)
        dial = partial(
            negotiate,
            self._target.open_transport,
            request=offer,
            offer_v2=self._offer_v2,
            limits=self._peer.limits,
        )
        try:
            back.link = await open_link(self._target, dial, back)
        except Exception as error:
            initialize.finish(error)
            return
        async with back.link.resources:
            initialize.finish(back.link.response)
            self.lost = await asyncio.shield(back.link.peer.ended)
            self._peer.input_ended(self.lost)


class _Back:
    """The `Endpoint` that takes the agent's messages."""

    link: Link

    def __init__(self, client: Endpoint, to_client: Transport, tasks: Tasks) -> None:
        self.offered = v2.ClientCapabilities()
        self.origins: dict[Call, Call] = {}  # the client's requests, by the ones we made of them
        self.notify = client.notify
        self._client = client
        self._to_client = to_client
        self._tasks = tasks
        self._pausing = False

    def request(self, call: Call) -> None:
        if not client_takes(self.offered, call.method, call.params):  # such as the editor's files
            raise RequestError.method_not_found(call.method)
        if (ours := getattr(call.params, "request_id", UNSET)) is not UNSET:  # ELI-2
            theirs = (origin.id for onward, origin in self.origins.items() if onward.id == ours)
            call.params.request_id = next(theirs, ours)
        self._client.request(call.relayed(call.method, call.params))

    def update(self, notification: Any, frame: bytes | None) -> None:
        self._client.update(notification, frame)
        if self._to_client.backlog > HIGH_WATER and not self._pausing:
            self._pausing = True
            self._tasks.spawn(self._wait_for_client(self.link.peer.transport))

    async def _wait_for_client(self, source: Transport) -> None:
        assert isinstance(source, Pausable)
        source.pause_reading()
        try:
            await self._to_client.drain()
        finally:
            source.resume_reading()
            self._pausing = False
