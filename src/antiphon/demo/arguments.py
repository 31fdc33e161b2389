"""Reads a slash command's input. A `RequestError` ends the turn, and the user sees all of it."""

from __future__ import annotations

import re
import shlex

from antiphon import RequestError


def number(text: str, name: str) -> float:
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", text.strip()):
        raise RequestError.invalid_params(f"expected {name} as a number")
    return float(text)


def words(text: str, usage: str, count: int | None = None) -> list[str]:
    """Split as a shell does, so that quotes can hold spaces."""
    try:
        found = shlex.split(text)
    except ValueError:
        found = []
    if not found or count not in (None, len(found)):
        raise RequestError.invalid_params(f"expected {usage}")
    return found


def word_and_rest(text: str, usage: str) -> tuple[str, str]:
    """Split off the first word, which may be in double quotes, and leave the rest as it is."""
    if not (match := re.fullmatch(r'\s*(?:"([^"]+)"|(\S+))\s?(.*)', text, re.DOTALL)):
        raise RequestError.invalid_params(f"expected {usage}")
    return match[1] or match[2], match[3]
