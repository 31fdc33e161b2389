"""The client's end of Streamable HTTP: a POST for each message, and streams for the answers."""

from __future__ import annotations

import asyncio
import io
import ssl
from collections import Counter, deque
from collections.abc import AsyncIterator, Coroutine
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any, Final
from urllib.parse import quote

import aiohttp

from antiphon.protocol.errors import INTERNAL_ERROR, ConnectionClosed, RequestError
from antiphon.protocol.frames import error_frame
from antiphon.transport import Transport
from antiphon.transport.network import BATCHING, CONNECTION_ID, SESSION_ID, refusal
from antiphon.transport.network.address import Address
from antiphon.transport.network.base import (
    FLUSH_TIMEOUT,
    SILENCE_TIMEOUT,
    NetworkTransport,
    one_line,
    read_in_small_pieces,
)
from antiphon.transport.network.events import EventSplitter
from antiphon.transport.network.ordering import Ordering
from antiphon.transport.network.routing import Route, route_of

_KEEP_ALIVE: Final = 2  # servers allow 5 s
_LARGEST_RAW_BODY: Final = 1024 * 1024  # past this, aiohttp wants a file
_PARALLEL_POSTS: Final = 8
# Any other failure is the connection's.
_BAD_MESSAGE: Final = {400: "as invalid", 409: "as a conflict", 413: "as over its size limit"}
_SETTLE: Final = 0.1
_UNKNOWN: Final = (None, None)
_VISIBLE_ASCII: Final = "".join(map(chr, range(ord("!"), ord("~") + 1)))


class _Http(NetworkTransport):
    def __init__(self, client: aiohttp.ClientSession, address: Address) -> None:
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
            with suppress(aiohttp.ClientError, OSError):
                async with asyncio.timeout(FLUSH_TIMEOUT), self._request("DELETE", None, {}):
                    pass

    def _spawn(self, job: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(job)
        self._tasks.add(task)
        task.add_done_callback(self._job_ended)

    def _job_ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            if not isinstance(error, ConnectionClosed):
                cause = _cause(error)
                error = ConnectionClosed(f"The connection to {self._address.name} failed: {cause}")
            self.end(error)

    def _request(
        self, method: str, session: str | None, headers: dict[str, str], body: Any = None
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        headers |= self._address.headers
        if self._id:
            headers[CONNECTION_ID] = self._id
        if session is not None and not self._one_stream:
            headers[SESSION_ID] = quote(session, safe=_VISIBLE_ASCII)
        url = self._address.url
        return self._client.request(method, url, headers=headers, data=body, allow_redirects=False)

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
        content = frame if len(frame) <= _LARGEST_RAW_BODY else io.BytesIO(frame)
        posting = self._request("POST", session, {"Content-Type": "application/json"}, content)
        async with posting as response:
            body = bytearray()  # if it is too long, the peer refuses it by its start
            while len(body) <= self.max_frame and (data := await response.content.readany()):
                body += data
        self._address.keep_cookies(response.headers.getall("Set-Cookie", []))
        if response.status in _BAD_MESSAGE and route.is_request and self._id:
            why = _BAD_MESSAGE[response.status]
            self._fail(route, f"The server refused {route.method} {why}")
        elif not 200 <= response.status < 300:
            raise refusal(self._address.name, response.status)
        elif route.method == "initialize":
            self._id = response.headers.get(CONNECTION_ID)
            if not self._id:
                raise ConnectionClosed(f"{self._address.name} is no ACP endpoint")
            self._one_stream = BATCHING in response.headers
            self._listen(None)
        if response.status == 200 and body:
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
        async with self._request("GET", session, {"Accept": "text/event-stream"}) as response:
            if response.status != 200:
                raise refusal(self._address.name, response.status)
            self._streams[session].set()
            events = EventSplitter(self.max_frame)
            async for data in response.content.iter_any():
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


class _Connector(aiohttp.TCPConnector):
    async def connect(self, *arguments: Any, **options: Any) -> aiohttp.connector.Connection:
        connection = await super().connect(*arguments, **options)
        read_in_small_pieces(connection.transport)
        return connection


@asynccontextmanager
async def open_transport(address: Address, max_frame: int) -> AsyncIterator[Transport]:
    # aiohttp's own context has read SSL_CERT_FILE already, on import.
    tls = ssl.create_default_context() if address.url.startswith("https") else True
    async with aiohttp.ClientSession(
        connector=_Connector(limit=0, keepalive_timeout=_KEEP_ALIVE, ssl=tls),
        proxy=address.proxy,
        # A quiet stream has a comment every 15 s.
        timeout=aiohttp.ClientTimeout(sock_connect=10, sock_read=SILENCE_TIMEOUT),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=["Accept-Encoding"],  # compression would hold events back
    ) as client:
        transport = _Http(client, address)
        try:
            yield transport
        finally:
            await transport.hang_up()


def _cause(error: BaseException) -> str:
    """aiohttp's own messages can quote the URL's query, or a proxy's password."""
    match error:
        case aiohttp.ClientConnectorError():
            return str(error.os_error)
        case aiohttp.ClientHttpProxyError():
            return f"the proxy answered with HTTP status {error.status}"
        case aiohttp.ClientResponseError():
            return "the answer was no HTTP"
        case TimeoutError():
            return "it timed out"
        case aiohttp.ClientConnectionError() | aiohttp.ClientPayloadError():
            return "it was cut"
    return type(error).__name__
