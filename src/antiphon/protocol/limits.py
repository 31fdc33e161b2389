"""The bounds on one connection, and the checks of a message against them."""

from __future__ import annotations

from typing import Any

from msgspec import Raw, Struct, json, structs

from antiphon.protocol.errors import InvalidValue
from antiphon.protocol.model import Unknown

MIB = 1024 * 1024
_WORTH_COUNTING = 16 * 1024  # past this, walking the value is quicker than scanning its bytes


class Limits(Struct, frozen=True, kw_only=True):
    """Past a limit the message gets an error that names it, and the connection lives."""

    message_bytes: int = 64 * MIB
    nesting: int = 128
    pending_requests: int = 4096
    """How many of the peer's requests may be unanswered at once."""
    backlog_bytes: int = 32 * MIB
    """How far a reader may fall behind before it has to catch up from the session's state."""

    @property
    def trivial_bytes(self) -> int:
        """A message no longer than this is within every limit."""
        return min(2 * self.nesting, self.message_bytes)

    @property
    def too_long(self) -> InvalidValue:
        return InvalidValue(f"the message is longer than the limit of {self.message_bytes} bytes")

    @property
    def too_deep(self) -> InvalidValue:
        return InvalidValue(f"the message is nested deeper than the limit of {self.nesting} levels")

    def may_be_too_deep(self, frame: bytes) -> bool:
        if len(frame) > _WORTH_COUNTING:
            return True
        # Twice as fast as `count`, which looks at one byte at a time.
        return len(frame) - len(frame.replace(b"{", b"").replace(b"[", b"")) > self.nesting

    def check(self, frame: bytes, payload: Any, spare: int = 0) -> None:
        """Raise `InvalidValue` if `frame`, whose params or result is `payload`, is past a limit."""
        size = len(frame)
        if size + spare > self.message_bytes:
            raise self.too_long
        if size <= 2 * self.nesting or not self.may_be_too_deep(frame):
            return
        level = [payload]
        for _ in range(self.nesting):
            level = [json.decode(value) if type(value) is Raw else value for value in level]
            level = [value for value in level if isinstance(value, _CONTAINERS)]
            if not level:
                return
            level = [child for value in level for child in _children(value)]
        raise self.too_deep


_CONTAINERS = (dict, list, Struct, Unknown)


def _children(value: Any) -> Any:
    if isinstance(value, list):
        return value
    if isinstance(value, Struct):
        return structs.astuple(value)
    return (value if isinstance(value, dict) else value.fields).values()
