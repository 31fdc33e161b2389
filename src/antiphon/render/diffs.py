"""Draws a diff: each entry of `changes`, with its hunks if the patch has them (DIFF-2)."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import PurePath
from typing import Final, NamedTuple

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.text import Text

from antiphon.protocol import v2
from antiphon.render.layout import Margin, line, shortened, visible
from antiphon.session.patch import Hunk, parse_patch

MAX_LINES: Final = 400  # of one file
MAX_LINE_SIZE: Final = 2_000  # a minified file is one line
MAX_COLOURED: Final = 20_000  # characters of one file's diff, since lexers are slow

_VERBS: Final = {
    v2.FileAdded: ("added", "green"),
    v2.FileDeleted: ("deleted", "red"),
    v2.FileModified: ("modified", "yellow"),
    v2.FileMoved: ("moved", "blue"),
    v2.FileCopied: ("copied", "blue"),
}
_STYLES: Final = {"+": "green", "-": "red", " ": "dim"}
_MORE: Final = (f"… the first {MAX_LINES} lines are shown", "dim")
_FENCED: Final = re.compile(r"(?s)(`{3,}+)diff\n(.*)\n\1\n?")


class FileChange(NamedTuple):
    """One entry of a diff, in words."""

    verb: tuple[str, str]  # with its colour
    name: str
    kind: str  # unless it is a text file
    hunks: list[Hunk]

    @property
    def counts(self) -> list[tuple[str, str]]:
        """The lines added and removed, each with its colour."""
        marks = [row[0] for hunk in self.hunks for row in hunk.lines]
        return [(f" {mark}{marks.count(mark)}", _STYLES[mark]) for mark in "+-" if mark in marks]


def file_changes(diff: v2.Diff, cwd: str | None) -> Iterator[FileChange]:
    """Paths inside `cwd` are made relative to it."""
    hunks = {file.path: file.hunks for file in parse_patch(diff.patch)}
    for change in diff.changes:
        if isinstance(change, v2.UnknownDiffChange):
            yield FileChange((change.tag, "yellow"), str(change.fields.get("path", "")), "", [])
            continue
        name = relative(change.path, cwd)
        if isinstance(change, v2.FileMoved | v2.FileCopied):
            name = f"{relative(change.old_path, cwd)} → {name}"
        kind = f" ({change.file_type})" if change.file_type and change.file_type != "text" else ""
        yield FileChange(_VERBS[type(change)], name, kind, hunks.get(change.path, []))


def numbered(hunk: Hunk) -> Iterator[tuple[int, str, str]]:
    """Yield each line's number, mark and text. A removed line has its old number."""
    old, new, rows = hunk
    for row in rows:
        mark = row[0]
        yield old if mark == "-" else new, mark, row[1:].removesuffix("\n").removesuffix("\r")
        old, new = old + (mark != "+"), new + (mark != "-")


def draw_diff(diff: v2.Diff, cwd: str | None = None) -> RenderableType:
    rows: list[RenderableType] = []
    for file in file_changes(diff, cwd):
        rows.append(line(file.verb, " ", (file.name, "bold"), (file.kind, "dim"), *file.counts))
        rows.append(_Hunks(file))
    return Group(*rows)


def draw_fragment(text: str) -> RenderableType | None:
    """Draw a fenced diff, which is what a v1 edit becomes if its place in the file is unknown."""
    if not (fenced := _FENCED.fullmatch(text)):
        return None
    rows = fenced[2].split("\n", MAX_LINES)
    drawn = [
        line((shortened(row, MAX_LINE_SIZE), _STYLES.get(row[:1], "dim")))
        for row in rows[:MAX_LINES]
    ]
    return Group(*drawn, *([line(_MORE)] if len(rows) > MAX_LINES else []))


def relative(path: str, cwd: str | None) -> str:
    pure = PurePath(path)
    inside = cwd and pure.is_relative_to(cwd) and ".." not in pure.parts
    return str(pure.relative_to(cwd)) if cwd and inside else path


class _Hunks:
    """Lines that stay get the colours of their language, and removed ones are plain red."""

    def __init__(self, file: FileChange) -> None:
        self.file = file

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        hunks = self.file.hunks
        last = max((max(h.old_start, h.new_start) + len(h.lines) for h in hunks), default=0)
        width = len(str(last))
        every = _rows(hunks)
        rows = list(islice(every, MAX_LINES))
        kept = "\n".join(text for _, mark, text in rows if mark != "-")
        coloured = _coloured(kept, self.file.name) if console.color_system else iter(())
        for number, mark, text in rows:
            style = _STYLES.get(mark, "dim")
            body = None if mark == "-" else next(coloured, None)
            if body is not None and mark == " ":
                body.stylize(style)
            gutter = f"{number:>{width}} {mark}" if mark else "⋮".rjust(width)
            yield Margin(gutter, Text(text, style) if body is None else body, style)
        if next(every, None):
            yield line(_MORE)


def _rows(hunks: list[Hunk]) -> Iterator[tuple[int, str, str]]:
    """Yield the lines, safe to draw, with an unmarked one between hunks."""
    for index, hunk in enumerate(hunks):
        if index:
            yield 0, "", ""
        for number, mark, text in numbered(hunk):
            yield number, mark, visible(shortened(text, MAX_LINE_SIZE))


def _coloured(code: str, file_name: str) -> Iterator[Text]:
    from rich.syntax import Syntax

    from antiphon.render.lexers import lexer_for

    if 0 < len(code) <= MAX_COLOURED and (lexer := lexer_for(file_name)):
        text = Syntax("", lexer, theme="ansi_dark").highlight(code)
        if text.plain.removesuffix("\n") in (code, code.removesuffix("\n")):  # a lexer may tidy
            text.justify = text.no_wrap = None
            return iter(text.split(allow_blank=True))
    return iter(())
