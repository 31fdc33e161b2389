"""The server's end of Streamable HTTP."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from typing import Final

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from antiphon.protocol.errors import INVALID_REQUEST, PARSE_ERROR, ConnectionClosed, RequestError
from antiphon.protocol.frames import error_frame, read_envelope
from antiphon.racing import until_first
from antiphon.server.access import Access, Visitor
from antiphon.server.streams import Streams
from antiphon.transport.network import BATCHING, CONNECTION_ID, SESSION_ID
from antiphon.transport.network.base import one_line
from antiphon.transport.network.events import as_events
from antiphon.transport.network.routing import Route, route_of

_JSON: Final = "application/json"
_KEEP_ALIVE: Final = 15.0
_STREAM_HEADERS: Final = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),  # or nginx holds events back
]


class HttpEndpoint:
    def __init__(self, access: Access, patience: float) -> None:
        self._access = access
        self._patience = patience
        self._connections: dict[str, Streams] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        visitor = await self._access.admit(request)
        if request.method == "GET":
            await self._stream(request, self._connection(request, visitor), send)
            return
        if request.method == "DELETE":
            self._connection(request, visitor).end(ConnectionClosed("The client left"))
            response = Response(status_code=202)
        elif request.method == "POST":
            response = await self._post(request, visitor)
        else:
            raise HTTPException(405, headers={"Allow": "GET, POST, DELETE"})
        await response(scope, receive, send)

    def _connection(self, request: Request, visitor: Visitor) -> Streams:
        if CONNECTION_ID not in request.headers:
            raise HTTPException(400, f"{CONNECTION_ID} is missing")
        streams = self._connections.get(request.headers[CONNECTION_ID])
        if not streams or streams.reason or streams.visitor != visitor:
            raise HTTPException(404, "No such connection")
        return streams

    async def _post(self, request: Request, visitor: Visitor) -> Response:
        if request.headers.get("content-type", "").partition(";")[0].strip().lower() != _JSON:
            raise HTTPException(415, f"Expected {_JSON}")
        frame = one_line(await self._body(request))
        route = route_of(frame)
        if route == Route() and (error := _why_no_message(frame)):
            return Response(error_frame(None, error), 400, media_type=_JSON)
        if route.method == "initialize":
            if CONNECTION_ID in request.headers or route.id is None:
                raise HTTPException(400, f"initialize needs an id, and no {CONNECTION_ID}")
            return await self._initialize(request, visitor, frame)
        streams = self._connection(request, visitor)
        named = request.headers.get(SESSION_ID)
        if named and route.method and route.session not in (None, named):
            raise HTTPException(400, f"{SESSION_ID} differs from the message's sessionId")
        with streams.in_use():
            streams.post(frame, route)
        return Response(status_code=202)

    async def _body(self, request: Request) -> bytes:
        limits = self._access.host.limits
        too_long = HTTPException(413, f"Refused: {limits.too_long}")
        declared = request.headers.get("content-length", "")
        if declared.isdecimal() and int(declared) > limits.message_bytes:
            raise too_long
        body = bytearray()
        try:
            async for data in request.stream():
                body += data
                if len(body) > limits.message_bytes:
                    raise too_long
        except ClientDisconnect:
            raise HTTPException(400, "The body was cut short") from None
        return bytes(body)

    async def _initialize(self, request: Request, visitor: Visitor, frame: bytes) -> Response:
        streams = Streams(visitor, BATCHING in request.headers, self._patience)
        try:
            serving = await self._access.serve(streams, visitor)
        except ConnectionClosed as error:
            raise HTTPException(503, str(error)) from None
        self._connections[streams.id] = streams
        serving.add_done_callback(lambda _: self._connections.pop(streams.id))
        with streams.in_use():
            await streams.started.wait()
            streams.deliver([frame])
            await until_first(streams.greeted.wait(), streams.ended.wait(), _gone(request))
            if not streams.greeting:
                streams.end(ConnectionClosed("The client left"))
                raise HTTPException(503, "The connection ended before initialize was answered")
        headers = {CONNECTION_ID: streams.id} | ({BATCHING: "1"} if streams.one_stream else {})
        return Response(streams.greeting, headers=headers, media_type=_JSON)

    async def _stream(self, request: Request, streams: Streams, send: Send) -> None:
        async def write(body: bytes, more: bool = True) -> None:
            await send({"type": "http.response.body", "body": body, "more_body": more})

        async def keep_alive() -> None:
            while True:
                await write(b":\n\n")  # also at once, for what holds headers back until a body
                await asyncio.sleep(_KEEP_ALIVE)

        accepted = request.headers.get("accept", "*/*")
        if "text/event-stream" not in accepted and "*/*" not in accepted:
            raise HTTPException(406, "Expected Accept: text/event-stream")
        with streams.in_use(), streams.reading(request.headers.get(SESSION_ID)) as outbox:
            await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
            with suppress(OSError):  # how ASGI says that the client has gone
                writing = outbox.write_with(lambda frames: write(as_events(frames)))
                await until_first(writing, keep_alive(), streams.ended.wait(), _gone(request))
                await until_first(write(b"", more=False), asyncio.sleep(1))


async def _gone(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass


def _why_no_message(frame: bytes) -> RequestError | None:
    try:
        read_envelope(frame)
    except msgspec.ValidationError:
        return RequestError(INVALID_REQUEST, "Invalid request: expected one object, and no batch")
    except RecursionError:
        pass  # the peer answers that one by its id
    except ValueError as error:
        return RequestError(PARSE_ERROR, f"Parse error: {error}")
    return None
