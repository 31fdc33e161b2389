"""What servers say to each other: letters to a session's owner, and its notes to everybody."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Final, Self, TypeAlias

from msgspec import UNSET, Raw, Struct, field

from antiphon.protocol import v2
from antiphon.protocol.codec import decode, decoder, encode
from antiphon.protocol.errors import NotSupported, RequestError
from antiphon.protocol.model import Method
from antiphon.session.settle import error_object

PATIENCE: Final = 30.0
"""Seconds for which a server waits for a silent owner or store."""

LETTER_LIFE: Final = 20.0
"""Seconds after which a request is void. It is less than `PATIENCE`, since clocks differ."""

# A letter's method is a client's, or one of these, which refer to an earlier `id`.
WITHDRAW: Final = "withdraw"
SHOWN: Final = "shown"  # the question is in front of a client of the sender
ANSWER: Final = "answer"

Methods: TypeAlias = Mapping[str, Method[Any, Any]]


class Message(Struct):
    id: str
    method: str
    body: Raw

    def params(self, methods: Methods) -> Any:
        known = methods.get(self.method)
        return decode(known.params if known else Any, self.body)


class Letter(Message):
    fence: int
    """The claim that it is for. A later owner ignores it, and is sent what is still wanted."""
    sender: str
    expires: float
    roots: list[str] = field(default_factory=list)
    has_more_setup: bool = False  # MCP servers or a system prompt, which stay with the sender


class Question(Message, tag=True):
    """A request to the session's clients. It stands until it is `Settled`."""


class Announcement(Message, tag=True):
    """A notification to the session's clients."""


class Settled(Struct, tag=True):
    id: str


class Receipt(Struct, tag=True):
    """The owner has the letter. A held prompt may now wait for as long as that owner lives."""

    id: str


class Outcome(Struct, tag=True, omit_defaults=True):
    """How a letter's request ended or, in an `ANSWER`, a question."""

    id: str
    result: Raw = Raw()
    error: v2.ErrorObject | None = None
    unsupported: bool = False

    @classmethod
    def of(cls, subject: str, outcome: Any) -> Self:
        if not isinstance(outcome, BaseException):
            return cls(subject, body_of(outcome))
        error = error_object(RequestError.of(outcome))
        return cls(subject, error=error, unsupported=isinstance(outcome, NotSupported))

    def value(self, method: str, methods: Methods) -> Any:
        if not (error := self.error):
            known = methods.get(method)
            return decode(known.result if known else Any, self.result)
        if self.unsupported:
            return NotSupported(error.message)
        return RequestError(error.code, error.message, None if error.data is UNSET else error.data)


Note: TypeAlias = Question | Announcement | Settled | Receipt | Outcome


def body_of(value: Any) -> Raw:
    return Raw(encode(value))


def write_note(note: Note) -> str:
    return encode(note).decode()


def read_notes(texts: list[str] | None) -> list[Note]:
    return [decoder(Note).decode(text) for text in texts or ()]
