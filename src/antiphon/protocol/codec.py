"""Turns typed values into JSON and back: by msgspec when it can, by the reader when it cannot."""

from __future__ import annotations

import os
import re
from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec import structs

from antiphon.protocol.binary import is_base64
from antiphon.protocol.errors import InvalidValue
from antiphon.protocol.model import Custom, Model, Unknown
from antiphon.protocol.reader import read

T = TypeVar("T")


def _encode_other(value: Any) -> Any:
    if isinstance(value, Unknown):
        return {value.tag_field: value.tag, **value.fields}
    if isinstance(value, Custom):
        return str(value)
    if isinstance(value, msgspec.Raw):
        return msgspec.json.decode(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise InvalidValue(f"{type(value).__name__} cannot be sent as JSON")


encode_as_is = msgspec.json.Encoder(enc_hook=_encode_other).encode
"""msgspec's bare encoder, for hot paths that fall back to `encode`."""


def encode(value: Any) -> bytes:
    """Return `value` as JSON. A lone surrogate, which UTF-8 cannot hold, becomes U+FFFD."""
    if getattr(value, "_reshape", None):
        value = shaped(value)
    try:
        try:
            return encode_as_is(value)
        except UnicodeEncodeError:
            return encode_as_is(_mended(to_json(value)))
    except InvalidValue:
        raise
    except (TypeError, ValueError, RecursionError) as error:  # such as a bad key, or a cycle
        raise InvalidValue(f"the value cannot be sent as JSON: {error}") from None


def _mended(plain: Any) -> Any:
    if isinstance(plain, str):
        return plain.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(plain, dict):
        return {_mended(key): _mended(value) for key, value in plain.items()}
    return [*map(_mended, plain)] if isinstance(plain, list | tuple) else plain


def to_json(value: Any) -> Any:
    """Return `value` as the dicts, lists and scalars that would go on the wire."""
    return msgspec.to_builtins(shaped(value), enc_hook=_encode_other, str_keys=True)


def shaped(value: Any) -> Any:
    """Return `value`, with plain objects wherever msgspec would write the wrong keys."""
    for name in getattr(value, "_reshape", ()):
        inner = getattr(value, name)
        if not inner:
            continue
        if name == "extra":
            return {**inner, **to_json(structs.replace(value, extra=msgspec.UNSET))}
        if name in value._bare and isinstance(inner, Model):
            reshaped = to_json(inner)
            del reshaped[inner.__struct_config__.tag_field]
        else:
            reshaped = shaped(inner)
        if reshaped is not inner:
            value = structs.replace(value, **{name: reshaped})
    return value


@cache
def decoder(shape: Any) -> msgspec.json.Decoder[Any]:
    """Return msgspec's strict decoder for `shape`, built on first use."""
    return msgspec.json.Decoder(shape)


def decode(shape: Any, data: bytes | msgspec.Raw) -> Any:
    """Read the JSON `data` as a `shape`, leniently (READ-1 to READ-4), or raise `InvalidValue`."""
    try:
        return decoder(shape).decode(data)
    except msgspec.ValidationError:
        pass
    try:
        return read(shape, msgspec.json.decode(data))
    except msgspec.ValidationError as error:  # a number that no float can hold
        raise InvalidValue(str(error)) from None


def checked(value: T, shape: Any = None) -> T:
    """Return a copy of what an author built, as a peer would read it, if it is valid to send.

    Raises `InvalidValue`, naming the field, if it is not.
    """
    shape = shape or type(value)
    data = encode(value)
    result: T
    try:
        result = decoder(shape).decode(data)
    except msgspec.ValidationError:
        pass
    else:
        if not _may_hold_bad_base64(result, data):  # which msgspec does not check
            return result
    result = read(shape, msgspec.json.decode(data), strict=True)
    return result


def _may_hold_bad_base64(value: Any, data: bytes) -> bool:
    own = getattr(value, "data", None)  # as in an image or a terminal's output
    known_good = type(own) is str and is_base64(own)
    return data.count(b'"data":"') > known_good or b'"blob":"' in data


_SURROGATE = rb"\\\\|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(\\u[dD][89a-fA-F][0-9a-fA-F]{2})"


def without_lone_surrogates(data: bytes) -> bytes:
    """Replace the escapes that JavaScript writes for half a character, which msgspec refuses."""
    return re.sub(_SURROGATE, lambda match: rb"\ufffd" if match[1] else match[0], data)
