"""The client's end of Streamable HTTP: a POST for each message, and streams for the answers."""

from __future__ import annotations

import asyncio
from collections import Counter, deque
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any, Final
from urllib.parse import quote

import httpx2

from antiphon.protocol.errors import INTERNAL_ERROR, ConnectionClosed, RequestError
from antiphon.protocol.frames import error_frame
from antiphon.transport import Transport
from antiphon.transport.network import BATCHING, CONNECTION_ID, SESSION_ID, refusal
from antiphon.transport.network.address import Address
from antiphon.transport.network.base import FLUSH_TIMEOUT, NetworkTransport, one_line
from antiphon.transport.network.events import EventSplitter
from antiphon.transport.network.ordering import Ordering
from antiphon.transport.network.routing import Route, route_of

_TIMEOUT: Final = httpx2.Timeout(60, connect=10)  # a quiet stream has a comment every 15 s
_POOL: Final = httpx2.Limits(max_connections=None, keepalive_expiry=2)  # servers allow 5 s
_PARALLEL_POSTS: Final = 8
# Any other failure is the connection's.
_BAD_MESSAGE: Final = {400: "as invalid", 409: "as a conflict", 413: "as over its size limit"}
_SETTLE: Final = 0.1
_UNKNOWN: Final = (None, None)
_VISIBLE_ASCII: Final = "".join(map(chr, range(ord("!"), ord("~") + 1)))


class _Http(NetworkTransport):
    def __init__(self, client: httpx2.AsyncClient, address: Address) -> None:
        super().__init__()
        self._client = client
        self._address = address
        self._id: str | None = None
        self._one_stream = False
        self._tasks: set[asyncio.Task[None]] = set()
        self._posting = asyncio.Semaphore(_PARALLEL_POSTS)
        self._ordering = Ordering()
        # Each of these is by session, with None for the connection itself.
        self._streams: dict[str | None, asyncio.Event] = {}  # set once it is open
        self._lanes: dict[str | None, deque[tuple[bytes, Route]]] = {}
        self._reads: Counter[str | None] = Counter()
        # Open requests by id: the method and session of ours, and the session of the agent's.
        self._sent: dict[object, tuple[str | None, str | None]] = {}
        self._received: dict[object, str | None] = {}

    def send(self, frame: bytes) -> None:
        if self.reason:
            return
        route = route_of(frame)
        if route.method is None:
            session = self._received.pop(route.id, None)
        elif route.cancelled is not None:
            _, session = self._sent.get(route.cancelled, _UNKNOWN)  # it must not pass its target
        else:
            session = route.session
        if route.is_request:
            self._sent[route.id] = route.method, session
            if not self._one_stream:
                self._ordering.sent(route)
        self.backlog += len(frame)
        if session not in self._lanes:
            self._lanes[session] = deque()
            self._spawn(self._post_in_order(session))
        self._lanes[session].append((frame, route))

    async def hang_up(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        if self._id:
            with suppress(httpx2.HTTPError, OSError, TimeoutError):
                async with asyncio.timeout(FLUSH_TIMEOUT):
                    await self._client.delete(self._address.url, headers=self._headers(None))

    def _spawn(self, job: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(job)
        self._tasks.add(task)
        task.add_done_callback(self._job_ended)

    def _job_ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            if not isinstance(error, ConnectionClosed):
                cause = str(error) or type(error).__name__
                error = ConnectionClosed(f"The connection to {self._address.name} failed: {cause}")
            self.end(error)

    def _headers(self, session: str | None, **more: str) -> dict[str, str]:
        headers = self._address.headers | more
        if self._id:
            headers[CONNECTION_ID] = self._id
        if session is not None and not self._one_stream:
            headers[SESSION_ID] = quote(session, safe=_VISIBLE_ASCII)
        return headers

    # Sending

    async def _post_in_order(self, session: str | None) -> None:
        lane = self._lanes[session]
        while lane:
            frame, route = lane.popleft()
            if route.method == "initialize" and self._id:
                self._fail(route, "Over HTTP a connection is initialized only once")
            else:
                if session is not None and not self._one_stream:
                    await self._listen(session).wait()  # or the server may answer elsewhere
                async with self._posting:
                    await self._post(frame, route, session)
            self.written(len(frame))
        del self._lanes[session]

    async def _post(self, frame: bytes, route: Route, session: str | None) -> None:
        headers = self._headers(session, **{"Content-Type": "application/json"})
        posting = self._client.stream("POST", self._address.url, content=frame, headers=headers)
        async with posting as response:
            body = bytearray()
            async for data in response.aiter_bytes():
                body += data
                if len(body) > self.max_frame:  # the peer refuses it by its start
                    break
        self._address.keep_cookies(response.headers.get_list("Set-Cookie"))
        if response.status_code in _BAD_MESSAGE and route.is_request and self._id:
            why = _BAD_MESSAGE[response.status_code]
            self._fail(route, f"The server refused {route.method} {why}")
        elif not response.is_success:
            raise refusal(self._address.name, response.status_code)
        elif route.method == "initialize":
            self._id = response.headers.get(CONNECTION_ID)
            if not self._id:
                raise ConnectionClosed(f"{self._address.name} is no ACP endpoint")
            self._one_stream = BATCHING in response.headers
            self._listen(None)
        if response.status_code == 200 and body:
            self._take([one_line(bytes(body))], None)

    def _fail(self, route: Route, problem: str) -> None:
        assert isinstance(route.id, int | str)
        self._take([error_frame(route.id, RequestError(INTERNAL_ERROR, problem))], None)

    # Receiving

    def _listen(self, session: str | None) -> asyncio.Event:
        if session not in self._streams:
            self._streams[session] = asyncio.Event()
            self._spawn(self._read(session))
        return self._streams[session]

    async def _read(self, session: str | None) -> None:
        headers = self._headers(session, Accept="text/event-stream")
        async with self._client.stream("GET", self._address.url, headers=headers) as response:
            if response.status_code != 200:
                raise refusal(self._address.name, response.status_code)
            self._streams[session].set()
            events = EventSplitter(self.max_frame)
            async for data in response.aiter_bytes():
                self._reads[session] += 1
                self._take(events.feed(data), session)
                await self.may_read()
        if session is None or any(session == waiting for _, waiting in self._sent.values()):
            raise ConnectionClosed(f"{self._address.name} closed the connection")
        del self._streams[session]  # as a server may when the session is closed

    def _take(self, frames: list[bytes], stream: str | None) -> None:
        if self._one_stream:
            for frame in frames:
                if b'"id"' in frame:  # which spares reading each update twice
                    self._note(route_of(frame))
            self.deliver(frames)
            return
        ordered = []
        for frame in frames:
            route = route_of(frame)
            answered, its_session = self._note(route)
            if session := route.session if route.method is None else route.child:
                self._listen(session)  # the TypeScript server queues a child's traffic there
            if answered == "session/load":
                self._spawn(self._take_after_replay(frame, its_session))
            else:
                ordered += self._ordering.received(frame, route, stream)
        self.deliver(ordered)

    def _note(self, route: Route) -> tuple[str | None, str | None]:
        """Return the method and the session of the request that a message answers."""
        if route.is_request:
            self._received[route.id] = route.session
        return self._sent.pop(route.id, _UNKNOWN) if route.method is None else _UNKNOWN

    async def _take_after_replay(self, response: bytes, session: str | None) -> None:
        """The TypeScript server answers a load beside its replay, and v1 marks no end of that."""
        reads = None
        while reads != self._reads[session]:
            reads = self._reads[session]
            await asyncio.sleep(_SETTLE)
        self._take([response], None)


@asynccontextmanager
async def open_transport(address: Address, max_frame: int) -> AsyncIterator[Transport]:
    async with httpx2.AsyncClient(
        timeout=_TIMEOUT,
        limits=_POOL,
        # With a transport of its own it takes no proxy, which would see the token.
        transport=httpx2.AsyncHTTPTransport(limits=_POOL) if address.is_loopback else None,
    ) as client:
        transport = _Http(client, address)
        try:
            yield transport
        finally:
            await transport.hang_up()
