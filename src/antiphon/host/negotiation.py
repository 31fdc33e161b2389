"""Settles a connection's protocol version, and lets nothing through until then."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from antiphon.protocol import v2
from antiphon.protocol.call import Call, Endpoint
from antiphon.protocol.errors import (
    INVALID_REQUEST,
    UNSUPPORTED_VERSION,
    InvalidValue,
    RequestError,
)
from antiphon.protocol.opt_in import schema_for
from antiphon.protocol.reader import read
from antiphon.rpc.peer import Peer

Connection = TypeVar("Connection", bound=Endpoint)


class Negotiation(Generic[Connection]):
    """The peer's handler. Each `initialize` gets a fresh connection, and the last success wins."""

    def __init__(
        self,
        peer: Peer,
        connect: Callable[[Endpoint], Connection],
        v2: bool,
        unstable: bool = False,
    ) -> None:
        self.connection: Connection | None = None
        self._peer = peer
        self._connect = connect
        self._versions = [1, 2] if v2 else [1]
        self._schema = schema_for(unstable)
        self._inner: Endpoint | None = None
        self._may_initialize = True

    def request(self, call: Call) -> None:
        if call.method == "initialize":
            self._initialize(call)
        elif self._inner:
            self._may_initialize = False
            self._inner.request(call)
        else:  # INIT-6
            raise RequestError(INVALID_REQUEST, "Invalid request: send initialize first")

    def notify(self, method: str, params: Any) -> None:
        if self._inner:
            self._inner.notify(method, params)

    def update(self, notification: Any, frame: bytes | None) -> None:
        """Clients send no updates."""

    def _initialize(self, call: Call) -> None:
        if not self._may_initialize:  # INIT-7
            raise RequestError(INVALID_REQUEST, "Invalid request: already initialized")
        requested = _requested_version(call.params)
        version = max((known for known in self._versions if known <= requested), default=None)
        if version is None:  # INIT-3
            data = {"requested": requested, "supported": self._versions}
            raise RequestError(UNSUPPORTED_VERSION, "Unsupported protocol version", data)
        dialect: Any = self._schema
        if version == 1:
            from antiphon.protocol import v1

            dialect = v1
        try:
            params = read(dialect.InitializeRequest, call.params)
        except InvalidValue as error:
            if version == requested:
                raise RequestError.invalid_params(error) from None
            params = v2.InitializeRequest(version, v2.Implementation("unknown", "0"))  # INIT-4
        inner, connection = self._open(version)

        def answered(outcome: Any) -> None:
            self._may_initialize = True
            if not isinstance(outcome, Exception):
                self._inner, self.connection = inner, connection
                self._peer.speak(dialect.AGENT_METHODS, dialect.CLIENT_METHODS)
            call.finish(outcome)

        self._may_initialize = False  # one at a time
        inner.request(call.relayed(call.method, params, answered))

    def _open(self, version: int) -> tuple[Endpoint, Connection]:
        """Return what takes the client's messages, and the connection behind that."""
        if version == 2:
            connection = self._connect(self._peer)
            return connection, connection
        import shutil

        from antiphon.v1.down import Down

        later = asyncio.get_running_loop().call_later
        down = Down(self._peer, self._peer.limits, later, shutil.which)
        connection = down.agent = self._connect(down.agent_side)
        return down, connection


def _requested_version(params: Any) -> int:
    version = params.get("protocolVersion") if isinstance(params, dict) else None
    if type(version) is not int or not 0 <= version <= 65535:  # INIT-2
        raise RequestError.invalid_params("protocolVersion: expected an integer from 0 to 65535")
    return version
