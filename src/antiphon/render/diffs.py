"""Draws a diff: each entry of `changes`, with its hunks if the patch has them (DIFF-2)."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from pathlib import PurePath
from typing import Final, NamedTuple

from rich.console import Group, RenderableType

from antiphon.protocol import v2
from antiphon.render.layout import Margin, line, shortened
from antiphon.session.patch import Hunk, parse_patch

MAX_LINES: Final = 400  # of one file
MAX_LINE_SIZE: Final = 2_000  # a minified file is one line

_VERBS: Final = {
    v2.FileAdded: ("added", "green"),
    v2.FileDeleted: ("deleted", "red"),
    v2.FileModified: ("modified", "yellow"),
    v2.FileMoved: ("moved", "blue"),
    v2.FileCopied: ("copied", "blue"),
}
_STYLES: Final = {"+": "green", "-": "red", " ": "dim"}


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
        body = _rows(file.hunks)
        rows += islice(body, MAX_LINES)
        if next(body, None):
            rows.append(line((f"… the first {MAX_LINES} lines are shown", "dim")))
    return Group(*rows)


def relative(path: str, cwd: str | None) -> str:
    pure = PurePath(path)
    inside = cwd and pure.is_relative_to(cwd) and ".." not in pure.parts
    return str(pure.relative_to(cwd)) if cwd and inside else path


def _rows(hunks: list[Hunk]) -> Iterator[RenderableType]:
    last = max((max(h.old_start, h.new_start) + len(h.lines) for h in hunks), default=0)
    width = len(str(last))
    for index, hunk in enumerate(hunks):
        if index:
            yield line(("⋮".rjust(width), "dim"))
        for number, mark, text in numbered(hunk):
            text = shortened(text, MAX_LINE_SIZE)
            style = _STYLES[mark]
            yield Margin(f"{number:>{width}} {mark}", line((text, style)), style)
