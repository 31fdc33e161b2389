"""The pieces that everything is drawn with. Others' text enters only through `line` (SEC-1)."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import IO, Final

from rich.cells import cell_len, chop_cells
from rich.color import ColorSystem
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.segment import Segment
from rich.text import Text

from antiphon.session.ansi import CONTROLS

_HIDDEN: Final = re.compile(f"[\r{CONTROLS}]")
_NEVER_WRAP: Final = 10**9
_NARROWEST: Final = 8  # columns, however many margins there are
_ROWS_A_SEGMENT: Final = 100  # Rich pays for each segment, but splits a long one in quadratic time


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # Rich would exit on the spot, leaving an agent at work


def make_console(file: IO[str] | None = None) -> Console:
    """Return a console that interprets nothing in a string, and wraps only for a terminal."""
    console = _Console(file=file, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = _NEVER_WRAP
    return console


def visible(text: str) -> str:
    """Spell out control characters. Removing them could hide part of what the user approves."""
    return _HIDDEN.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    """As `visible`, with one space for each run of white space."""
    return " ".join(visible(text).split())


def shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}… {len(text) - limit:,} more characters"


def line(*parts: str | tuple[str, str]) -> Text:
    """Join strings and `(string, style)` pairs, taking each string as it stands."""
    text = Text()
    for part in parts:
        words, style = (part, "") if isinstance(part, str) else part
        text.append(visible(words), style)
    return text


class Margin:
    """Draws `body` beside a mark. Later lines get `rest` instead, by default blank space."""

    def __init__(
        self, mark: str, body: RenderableType, style: str = "", *, rest: str | None = None
    ) -> None:
        self.mark = mark
        self.body = body
        self.style = style
        self.rest = " " * cell_len(mark) if rest is None else rest

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        width = max(options.max_width - cell_len(self.mark), _NARROWEST)
        inner = options.update(width=width, height=None)
        mark, style = self.mark, console.get_style(self.style or "none")
        for segments in Segment.split_lines(console.render(self.body, inner)):
            yield Segment(mark if any(part.text for part in segments) else mark.rstrip(), style)
            yield from segments
            yield Segment.line()
            mark = self.rest


def quoted(body: RenderableType, style: str = "dim") -> Margin:
    return Margin("│ ", body, style, rest="│ ")


class Lines:
    """Text that is already safe, cut at the margin or between `words`. Far faster than `Text`."""

    def __init__(self, text: str, style: str = "", *, words: bool = False) -> None:
        self._split = _wrapped if words else _cut
        self.text = text
        self.style = style

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        rows = _rows(self.text, console, options.max_width, self._split)
        style = console.get_style(self.style or "none")
        for start in range(0, len(rows), _ROWS_A_SEGMENT):
            yield Segment("\n".join(rows[start : start + _ROWS_A_SEGMENT]), style)
            yield Segment.line()


class Flood:
    """Safe text of any length, beside a margin. It costs Rich one segment, not five for each row.

    The margin's escapes are in that segment, so it cannot be measured or drawn inside another.
    """

    def __init__(self, text: str, *margin: tuple[str, str]) -> None:
        self.text = text
        self.margin = margin

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        colours = None if console.legacy_windows else console.color_system and ColorSystem.STANDARD
        margin, width = "", options.max_width
        for mark, name in self.margin:
            style = console.get_style(name)
            style = style.without_color if console.no_color else style
            margin += style.render(mark, color_system=colours or None)
            width -= len(mark)
        rows = _rows(self.text, console, max(width, _NARROWEST), _cut)
        bare = margin.rstrip()
        yield Segment("".join([f"{margin}{row}\n" if row else f"{bare}\n" for row in rows]))


def _rows(
    text: str, console: Console, width: int, split: Callable[[str, int], list[str]]
) -> list[str]:
    if not console.is_terminal:
        return text.split("\n")
    return [piece for row in text.expandtabs().split("\n") for piece in split(row, width)]


def _wrapped(row: str, width: int) -> list[str]:
    if len(row) <= width or cell_len(row) != len(row):
        return _cut(row, width)
    return re.findall(rf".{{1,{width}}}$|.{{0,{width - 1}}} |.{{{width}}}", row)


def _cut(row: str, width: int) -> list[str]:
    if not row.isascii():
        return [row] if 2 * len(row) <= width else chop_cells(row, width)
    if len(row) <= width:
        return [row]
    return [row[start : start + width] for start in range(0, len(row), width)]
