"""Puts an agent's permission requests and questions to the user, one line of input at a time."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Final, TypeAlias

import msgspec

from antiphon.client.questions import Answer, Question, choices
from antiphon.protocol import v2
from antiphon.protocol.errors import InvalidValue
from antiphon.render.layout import visible

ReadLine: TypeAlias = Callable[[str], Awaitable[str]]
"""Shows a prompt and returns the reply, or raises `EOFError` if the user will give none."""

_YES_NO: Final = {"y": True, "yes": True, "n": False, "no": False}


async def choose(options: list[v2.PermissionOption], read: ReadLine) -> v2.PermissionOption | bool:
    """Return the option that the user picks. Nothing but a clear yes allows anything."""
    numbered = {str(number): option for number, option in enumerate(options, 1)}
    for number, option in numbered.items():
        _tell(f"    {number}. {option.name} ({option.kind.replace('_', ' ')})")
    while True:
        try:
            reply = (await read("    Your choice (a number, y or N): ")).lower() or "n"
        except EOFError:
            return False
        if reply in numbered:
            return numbered[reply]
        if reply in _YES_NO:
            return _YES_NO[reply]


async def pick(title: str, labels: dict[str, str], otherwise: str, read: ReadLine) -> str:
    """Return the key of the label that the user picks, or an empty string for none."""
    numbered = {str(number): key for number, key in enumerate(labels, 1)}
    _tell(f"\n? {title}")
    for number, key in numbered.items():
        _tell(f"  {number}. {labels[key]}")
    with suppress(EOFError):
        while reply := await read(f"  A number, or Enter to {otherwise}: "):
            if reply in numbered:
                return numbered[reply]
    return ""


async def answer(question: Question, read: ReadLine) -> Answer:
    """Name who asks, and let the user review the answer, decline, or leave by Ctrl-D (ELI-9)."""
    _tell(f"\n? {question.agent.title or question.agent.name} asks: {question.message}")
    try:
        if question.url:
            _tell(f"  {question.url}")
            return await _confirm("  Will you open this address yourself?", read, default=False)
        values: dict[str, Any] = {}
        for name in question.fields:
            values |= await _fill_in(question, name, read)
        return values if await _confirm("  Send this?", read, default=True) else False
    except EOFError:
        return None
    except asyncio.CancelledError:
        _tell("  No longer asked")
        raise


async def _confirm(prompt: str, read: ReadLine, *, default: bool) -> bool:
    while True:
        reply = (await read(f"{prompt} ({'Y/n' if default else 'y/N'}) ")).lower()
        if not reply or reply in _YES_NO:
            return _YES_NO.get(reply, default)


async def _fill_in(question: Question, name: str, read: ReadLine) -> dict[str, Any]:
    field: Any = question.fields[name]
    if field.description:
        _tell(f"  {field.description}")
    offered = [v if v == title else f"{v}: {title}" for v, title in choices(field).items()]
    hint = "y/n" if isinstance(field, v2.BooleanPropertySchema) else ", ".join(offered)
    default = None if field.default is msgspec.UNSET else field.default
    prompt = f"  {field.title or name}" + (f" ({hint})" if hint else "")
    prompt += ": " if default is None else f" [{default}]: "
    while True:
        reply = await read(prompt)
        value = _parsed(field, reply) if reply else default
        if value is None and name not in question.required:
            return {}
        try:
            return {name: question.check_field(name, value)}
        except InvalidValue as error:
            _tell(f"  {error.problem if reply else 'This one is needed.'}")


def _parsed(field: Any, reply: str) -> Any:
    """Return the reply as the field's type, or as it is for the check to refuse."""
    if isinstance(field, v2.BooleanPropertySchema):
        return _YES_NO.get(reply.lower(), reply)
    if isinstance(field, v2.MultiSelectPropertySchema):
        return [part.strip() for part in reply.split(",")]
    if isinstance(field, v2.StringPropertySchema):
        return reply
    try:
        return msgspec.json.decode(reply)
    except msgspec.DecodeError:
        return reply


def _tell(text: str) -> None:
    print(visible(text), file=sys.stderr, flush=True)
