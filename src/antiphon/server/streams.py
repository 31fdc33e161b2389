"""One client over Streamable HTTP: which of its streams carries what.

Streams are not ordered against each other, so whatever belongs together stays on one. A session
starts on the connection's stream, which every client reads. It moves to its own when the client
makes a request for it while reading that. Subagents, answers and withdrawals follow their session.
"""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

from starlette.exceptions import HTTPException

from antiphon.protocol.errors import ConnectionClosed
from antiphon.server.access import Visitor
from antiphon.transport.network.base import NetworkTransport, Outbox
from antiphon.transport.network.routing import RESUMING, Route, route_of

_MAX_SESSION_STREAMS: Final = 4096


class Streams(NetworkTransport):
    """It ends by itself once no request has been open for `patience` seconds."""

    def __init__(self, visitor: Visitor, one_stream: bool, patience: float) -> None:
        super().__init__()
        self.id = secrets.token_hex(16)
        self.visitor = visitor
        self.one_stream = one_stream
        self.greeting: bytes | None = None
        """The answer to `initialize`, which goes out as the body of its POST."""
        self.greeted = asyncio.Event()
        self._main = Outbox(self)
        self._streams: dict[str | None, Outbox] = {None: self._main}
        self._read: set[str | None] = set()
        self._homes: dict[str | None, Outbox] = {}  # by session
        self._answers: dict[object, Outbox] = {}  # by the id of the client's request
        self._questions: dict[object, Outbox] = {}  # by the id of ours
        self._patience = patience
        self._requests = 0
        self._expiry: asyncio.TimerHandle | None = None

    def send(self, frame: bytes) -> None:
        if self.one_stream and self.greeting:
            self._main.put(frame)
            return
        route = route_of(frame)
        if route.method is None and not self.greeting:
            self.greeting = frame
            self.greeted.set()
        elif route.method is None:
            self._answers.pop(route.id, self._main).put(frame)
        elif (session := route.session) is None:
            self._questions.get(route.cancelled, self._main).put(frame)
        else:
            home = self._homes.get(session, self._main)
            if route.id is not None:
                self._questions[route.id] = home
            elif child := route.child:
                self._homes[child] = home
            home.put(frame)

    def post(self, frame: bytes, route: Route) -> None:
        if route.method is None:
            self._questions.pop(route.id, None)
        elif route.is_request and (session := route.session) and not self.one_stream:
            self._answers[route.id] = self._home_for(session, route.method in RESUMING)
        self.deliver([frame])

    def _home_for(self, session: str, resuming: bool) -> Outbox:
        if session in self._read and (resuming or session not in self._homes):
            self._homes[session] = self._streams[session]
        elif resuming:  # some clients open the stream only once that has succeeded
            self._homes.pop(session, None)
        elif len(self._homes) < _MAX_SESSION_STREAMS:
            self._homes.setdefault(session, self._main)
        return self._homes.get(session, self._main)

    @contextmanager
    def reading(self, session: str | None) -> Iterator[Outbox]:
        """Lend a stream to its one reader. Any session will do: a 404 would mean we are gone."""
        if session in self._read:
            raise HTTPException(409, "That stream has a reader")
        if session not in self._streams:
            if len(self._streams) > _MAX_SESSION_STREAMS:
                raise HTTPException(429, f"Over the limit of {_MAX_SESSION_STREAMS} streams")
            self._streams[session] = Outbox(self)
        self._read.add(session)
        try:
            yield self._streams[session]
        finally:
            self._read.remove(session)
            if self.one_stream:  # our client comes back on a new connection
                self.end(ConnectionClosed("The client closed its stream"))

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self._requests += 1
        if self._expiry:
            self._expiry.cancel()
        try:
            yield
        finally:
            self._requests -= 1
            if not self._requests and not self.reason:
                reason = ConnectionClosed("The client abandoned the connection")
                loop = asyncio.get_running_loop()
                self._expiry = loop.call_later(self._patience, self.end, reason)
