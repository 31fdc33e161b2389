"""A terminal's output as HTML. Colours and emphasis stay, and every other escape goes (SEC-1)."""

from __future__ import annotations

import re
from functools import cache, lru_cache
from itertools import islice
from typing import Final, NamedTuple

from markupsafe import Markup, escape
from rich.color import Color, ColorSystem

from antiphon.session.ansi import strip_ansi

_STYLE: Final = re.compile(r"\x1b\[([0-9;:]{0,64})m")
_NAMES: Final = ("dim", "red", "green", "yellow", "blue", "magenta", "cyan", "white")
_EMPHASES: Final = {1: "bold", 2: "faint", 3: "italic", 4: "underline"}
_ENDINGS: Final = {22: {"bold", "faint"}, 23: {"italic"}, 24: {"underline"}}


class _Pen(NamedTuple):
    ink: str = ""
    ground: str = ""
    emphases: frozenset[str] = frozenset()


def coloured(text: str, before: str = "") -> Markup:
    """Draw `text`, starting in the style that the output `before` it left."""
    pen = _Pen()
    for codes in _STYLE.findall(before):
        pen = _restyled(pen, codes)
    first, *rest = _STYLE.split(text)
    pieces = [_span(pen, first)]
    for codes, words in zip(rest[::2], rest[1::2], strict=True):
        pen = _restyled(pen, codes)
        pieces.append(_span(pen, words))
    return Markup("".join(pieces))


def _span(pen: _Pen, text: str) -> str:
    html = escape(text if text.replace("\n", "").isprintable() else strip_ansi(text))
    return f'<span class="{_classes(pen)}">{html}</span>' if html and any(pen) else html


@cache
def _classes(pen: _Pen) -> str:
    ground = pen.ground and f"on-{pen.ground}"
    return " ".join(filter(None, [pen.ink, ground, *sorted(pen.emphases)]))


@lru_cache(maxsize=1024)
def _restyled(pen: _Pen, codes: str) -> _Pen:
    ink, ground, emphases = pen
    numbers = (int(code or 0) for code in re.split("::|[;:]", codes))
    for code in numbers:
        if code == 0:
            ink, ground, emphases = _Pen()
        elif code in _EMPHASES:
            emphases |= {_EMPHASES[code]}
        elif code in _ENDINGS:
            emphases -= _ENDINGS[code]
        elif code // 10 in (3, 4, 9, 10):
            name = _NAMES[code % 10] if code % 10 < 8 else ""
            if code in (38, 48):
                name = _nearest(*islice(numbers, 1 if next(numbers, 0) == 5 else 3))
            ink, ground = (name, ground) if code // 10 in (3, 9) else (ink, name)
    return _Pen(ink, ground, emphases)


def _nearest(*values: int) -> str:
    """A class for a numbered or RGB colour, since the security policy allows no inline style."""
    if len(values) not in (1, 3) or max(values) > 255:
        return ""
    colour = Color.from_rgb(*values) if len(values) == 3 else Color.from_ansi(values[0])
    return _NAMES[(colour.downgrade(ColorSystem.STANDARD).number or 0) % 8]
