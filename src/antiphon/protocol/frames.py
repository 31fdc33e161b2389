"""JSON-RPC 2.0 messages, one to a frame (FRAME-1)."""

from __future__ import annotations

import codecs
import re
from functools import cache
from typing import Any, Final, Literal

import msgspec
from msgspec import UNSET, Raw, Struct

from antiphon.protocol.codec import decoder, encode, encode_as_is, shaped, without_lone_surrogates
from antiphon.protocol.errors import RequestError
from antiphon.protocol.model import Method

UPDATE: Final = "session/update"
PROMPT: Final = "session/prompt"
RequestId = int | str


class Oversized(bytes):
    """The start of a frame that passed the size limit. The transport discarded the rest."""

    __slots__ = ()


class Envelope(Struct, gc=False):
    """Any message, with its payload unread and nothing yet assumed about the other members."""

    jsonrpc: Any = None
    id: Any = UNSET
    method: Any = UNSET
    params: Raw = Raw()
    result: Raw = Raw()
    error: Raw = Raw()

    @property
    def request_id(self) -> RequestId | None:
        """The id, if it is one that can be answered (FRAME-3)."""
        return self.id if type(self.id) in (int, str) else None


_ENVELOPE: Final = msgspec.json.Decoder(Envelope)
_UPDATE_FRAME: Final = b'{"jsonrpc":"2.0","method":"session/update","params":%b}'


class _Notification(Struct, tag_field="jsonrpc", tag="2.0", gc=False):
    method: str
    params: Any


class _Request(Struct, tag_field="jsonrpc", tag="2.0", gc=False):
    id: RequestId
    method: str
    params: Any


class _Result(Struct, tag_field="jsonrpc", tag="2.0", gc=False):
    id: RequestId
    result: Any


def read_envelope(frame: bytes) -> Envelope:
    """Raise `ValidationError` for JSON that is no object, and `ValueError` for what is no JSON."""
    try:
        return _ENVELOPE.decode(frame)
    except msgspec.DecodeError:
        mended = without_lone_surrogates(frame.removeprefix(codecs.BOM_UTF8))
        # Syntax first: `[INFO] ready` is no JSON, though it starts like an array.
        return _ENVELOPE.decode(decoder(Raw).decode(mended))


def read_head(frame: bytes) -> Envelope:
    """Return the members ahead of the payload of a frame that cannot be read whole."""
    head = re.match(rb'\s*\{[^{\[]*?"(params|result|error)"\s*:', frame[:1024])
    try:
        return read_envelope(head[0] + b"null}") if head else Envelope()
    except ValueError:
        return Envelope()


@cache
def exact_decoder(method: Method[Any, Any]) -> msgspec.json.Decoder[Any]:
    """Return a decoder for strictly valid messages of `method`, which it reads in one pass."""
    members: list[Any] = [("jsonrpc", Literal["2.0"]), ("method", Literal[method.name])]
    members += [("params", method.params), *([("id", RequestId)] if method.result else [])]
    return decoder(msgspec.defstruct("Exact", members, forbid_unknown_fields=True, gc=False))


def update_frame(notification: Any) -> bytes:
    update = notification.update
    if not update._reshape or not getattr(update, update._reshape[0]):
        try:
            return _UPDATE_FRAME % encode_as_is(notification)
        except ValueError:  # which `encode` mends or explains
            pass
    return notification_frame(UPDATE, notification)


def notification_frame(method: str, params: Any) -> bytes:
    return encode(_Notification(method, shaped(params)))


def request_frame(request_id: RequestId, method: str, params: Any) -> bytes:
    return encode(_Request(request_id, method, shaped(params)))


def result_frame(request_id: RequestId, result: Any) -> bytes:
    return encode(_Result(request_id, shaped(result)))


def error_frame(request_id: RequestId | None, error: RequestError) -> bytes:
    data = {} if error.data is None else {"data": error.data}
    body = {"code": error.code, "message": error.message, **data}
    return encode({"jsonrpc": "2.0", "id": request_id, "error": body})
