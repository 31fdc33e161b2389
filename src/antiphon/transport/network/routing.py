"""The few members of a message that decide which HTTP stream it belongs to. No I/O."""

from __future__ import annotations

from typing import Any, Final

import msgspec
from msgspec import Struct

from antiphon.protocol.codec import without_lone_surrogates

RESUMING: Final = ("session/resume", "session/load")

_NoObject = list[Any] | str | float | bool | None


class _Update(Struct, rename="camel", gc=False):
    session_update: Any = None
    session_id: Any = None


class _Payload(Struct, rename="camel", gc=False):
    session_id: Any = None
    request_id: Any = None
    update: _Update | _NoObject = None


class Route(Struct, gc=False):
    id: int | str | float | None = None
    method: str | None = None
    params: _Payload | _NoObject = None
    result: _Payload | _NoObject = None

    @property
    def is_request(self) -> bool:
        return self.method is not None and self.id is not None

    @property
    def session(self) -> str | None:
        """The session that the params or the result name."""
        return _text(getattr(self.params or self.result, "session_id", None))

    @property
    def child(self) -> str | None:
        """The subagent's session that an update announces."""
        update = getattr(self.params, "update", None)
        if type(update) is _Update and update.session_update == "subagent_update":
            return _text(update.session_id)
        return None

    @property
    def cancelled(self) -> int | str | None:
        """The id of the request that this message withdraws."""
        request_id = getattr(self.params, "request_id", None)
        withdraws = self.method == "$/cancel_request" and isinstance(request_id, int | str)
        return request_id if withdraws else None


_DECODER: Final = msgspec.json.Decoder(Route)


def route_of(frame: bytes) -> Route:
    """Return an empty route for what is no message. The peer is the one to say so."""
    for mend in bytes, without_lone_surrogates:
        try:
            return _DECODER.decode(mend(frame))
        except (ValueError, RecursionError):
            continue
    return Route()


def _text(value: Any) -> str | None:
    return value if type(value) is str else None
