"""Elicitations: an agent's questions to the user, by form or by URL.

A handler is any function, plain or async, that takes a `Question`. It returns the form's values,
True to consent to a URL, False to decline, or None to dismiss the question.
"""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeAlias

import msgspec

from antiphon.protocol import v2
from antiphon.protocol.codec import to_json
from antiphon.protocol.errors import InvalidValue, RequestError
from antiphon.protocol.model import JsonObject, Unknown

if TYPE_CHECKING:
    from antiphon.client.session import Session

Answer: TypeAlias = JsonObject | bool | None
QuestionHandler: TypeAlias = "Callable[[Question], Answer | Awaitable[Answer]]"


class Question:
    """It has either `fields` or a `url`. `session` is None if it concerns a request, as a login."""

    def __init__(
        self,
        agent: v2.Implementation,
        session: Session | None,
        request: v2.FormElicitation | v2.UrlElicitation,
    ) -> None:
        self.agent = agent
        """Who asks. Name it to the user (ELI-9)."""
        self.session = session
        self.request = request
        self.message = request.message
        self.url = request.url if isinstance(request, v2.UrlElicitation) else None
        self.fields: dict[str, v2.ElicitationPropertySchema] = {}
        self.required: list[str] = []
        self.completed = asyncio.Event()
        """Set when the agent says that the flow at `url` has finished."""
        if isinstance(request, v2.FormElicitation):
            self.fields = request.requested_schema.properties
            self.required = request.requested_schema.required or []
        for name, field in self.fields.items():
            if isinstance(getattr(field, "items", field), Unknown):  # ELI-4
                raise RequestError.invalid_params(f"the field {name[:80]!r} cannot be shown")

    def check(self, values: JsonObject) -> JsonObject:
        """Return `values` as they would be sent, or raise `InvalidValue` naming the field."""
        if missing := [name for name in self.required if name not in values]:
            raise InvalidValue("is missing", missing[0])
        return {name: self.check_field(name, value) for name, value in to_json(values).items()}

    def check_field(self, name: str, value: Any) -> Any:
        """Like `check`, for one field, so that a form can object as it is filled in."""
        if name not in self.fields:
            raise InvalidValue("is no field of the form", name)
        try:
            return msgspec.convert(value, _shape(self.fields[name]))
        except msgspec.ValidationError as error:
            raise InvalidValue(str(error), name) from None

    def response(self, answer: Answer) -> v2.ElicitationResponse:
        """Return a handler's answer as it is sent."""
        if answer is None:
            return v2.ElicitationCancelled()
        if answer is False:
            return v2.ElicitationDeclined()
        if self.url:
            return v2.ElicitationAccepted()
        return v2.ElicitationAccepted(self.check({} if answer is True else answer))


def choices(field: v2.ElicitationPropertySchema) -> dict[str, str]:
    """Return the values of a single or multiple choice, with their titles; else nothing."""
    source: Any = field.items if isinstance(field, v2.MultiSelectPropertySchema) else field
    titled = getattr(source, "one_of", None) or getattr(source, "any_of", None) or ()
    plain = getattr(source, "enum", None) or ()
    return {value: value for value in plain} | {option.const: option.title for option in titled}


def _shape(field: Any) -> Any:
    values = tuple(choices(field))
    text: Any = Literal[values] if values else str
    match field:
        case v2.StringPropertySchema() if not values:
            return _bounded(str, min_length=field.min_length, max_length=field.max_length)
        case v2.MultiSelectPropertySchema():
            return _bounded(list[text], min_length=field.min_items, max_length=field.max_items)
        case v2.IntegerPropertySchema():
            return _bounded(int, ge=field.minimum, le=field.maximum)
        case v2.NumberPropertySchema():
            return _bounded(float, ge=field.minimum, le=field.maximum)
        case v2.BooleanPropertySchema():
            return bool
    return text


def _bounded(shape: Any, **bounds: Any) -> Any:
    most = sys.float_info.max if shape is float else sys.maxsize  # that msgspec takes
    given: JsonObject = {
        name: max(-most, min(bound, most))
        for name, bound in bounds.items()
        if isinstance(bound, int | float)
    }
    return Annotated[shape, msgspec.Meta(**given)]
