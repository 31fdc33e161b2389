"""A permission request or a question, while it waits for somebody to answer."""

from __future__ import annotations

import asyncio
import math
import secrets
from typing import Any

from antiphon.client.permissions import Permission
from antiphon.client.questions import Question, choices
from antiphon.protocol import v2
from antiphon.protocol.errors import InvalidValue
from antiphon.protocol.model import JsonObject


class Ask:
    def __init__(self, asked: Permission | Question) -> None:
        self.id = secrets.token_hex(8)  # so that a late click cannot answer the next request
        self.asked = asked
        self.problem: InvalidValue | None = None
        self.answer: asyncio.Future[Any] = asyncio.get_running_loop().create_future()

    @property
    def root_id(self) -> str | None:
        """The session in whose view it belongs, or None if it concerns none, as a login."""
        session = self.asked.session
        while session and session.parent:
            session = session.parent
        return session.id if session else None

    def choose(self, choice: str, typed: dict[str, list[str]]) -> None:
        """Answer, unless the form is filled in wrongly. Then `problem` says how."""
        if self.answer.done():
            return
        asked = self.asked
        if isinstance(asked, Permission):
            options = {str(index): option for index, option in enumerate(asked.options)}
            self.answer.set_result(options.get(choice))
        elif choice != "accept":
            self.answer.set_result(False if choice == "decline" else None)
        else:
            try:
                self.answer.set_result(asked.check(_form_values(asked, typed)))
            except InvalidValue as problem:
                self.problem = problem


def _form_values(question: Question, typed: dict[str, list[str]]) -> JsonObject:
    """Controls are named, and choices valued, by position: a name may hold any character."""
    values: JsonObject = {}
    for index, (name, field) in enumerate(question.fields.items()):
        texts = [text for text in typed.get(f"field-{index}", ()) if text]
        if offered := list(choices(field)):
            texts = [value for at, value in enumerate(offered) if str(at) in texts]
        if isinstance(field, v2.BooleanPropertySchema):
            values[name] = bool(texts)
        elif isinstance(field, v2.MultiSelectPropertySchema):
            if texts or name in question.required or field.default:
                values[name] = texts
        elif texts:
            is_text = isinstance(field, v2.StringPropertySchema)
            values[name] = texts[0] if is_text else _number(texts[0], name)
    return values


def _number(text: str, name: str) -> int | float:
    for kind in (int, float):
        try:
            if math.isfinite(number := kind(text)):
                return number
        except (ValueError, OverflowError):
            pass
    raise InvalidValue("is not a number", name)
