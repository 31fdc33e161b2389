"""What the SQL stores share: how names and records become columns, and come back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from msgspec import DecodeError, structs

from antiphon.protocol.codec import decode
from antiphon.protocol.errors import InvalidValue
from antiphon.store.contract import SessionRecord

UNREADABLE = (DecodeError, InvalidValue, UnicodeDecodeError)
"""What reading a damaged row raises."""


def pack(name: str) -> bytes:
    """Return `name` as bytes that sort as it does. SQL text holds no NUL or lone surrogate."""
    return name.encode("utf-8", "surrogatepass")


def unpack(name: bytes) -> str:
    return name.decode("utf-8", "surrogatepass")


def record_of(row: Sequence[Any]) -> SessionRecord:
    """Read `id, user, cwd, record`. The columns win, since JSON loses lone surrogates."""
    id, user, cwd, body = row
    record: SessionRecord = decode(SessionRecord, body)
    return structs.replace(record, id=unpack(id), user=unpack(user), cwd=unpack(cwd))
