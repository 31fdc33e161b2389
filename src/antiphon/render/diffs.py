"""Draws a diff: each entry of `changes`, with its hunks if the patch has them (DIFF-2)."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from pathlib import PurePath
from typing import Final

from rich.console import Group, RenderableType

from antiphon.protocol import v2
from antiphon.render.layout import Margin, line
from antiphon.session.patch import Hunk, parse_patch

MAX_LINES: Final = 400  # of one file

_VERBS: Final = {
    v2.FileAdded: ("added", "green"),
    v2.FileDeleted: ("deleted", "red"),
    v2.FileModified: ("modified", "yellow"),
    v2.FileMoved: ("moved", "blue"),
    v2.FileCopied: ("copied", "blue"),
}
_STYLES: Final = {"+": "green", "-": "red", " ": "dim"}


def draw_diff(diff: v2.Diff, cwd: str | None = None) -> RenderableType:
    """Paths inside `cwd` are shown relative to it."""
    hunks = {file.path: file.hunks for file in parse_patch(diff.patch)}
    rows: list[RenderableType] = []
    for change in diff.changes:
        if isinstance(change, v2.UnknownDiffChange):
            rows.append(line((change.tag, "yellow"), f" {change.fields.get('path', '')}"))
            continue
        name = _relative(change.path, cwd)
        if isinstance(change, v2.FileMoved | v2.FileCopied):
            name = f"{_relative(change.old_path, cwd)} → {name}"
        kind = f" ({change.file_type})" if change.file_type and change.file_type != "text" else ""
        own = hunks.get(change.path, [])
        marks = [row[0] for hunk in own for row in hunk.lines]
        counts = [(f" {mark}{marks.count(mark)}", _STYLES[mark]) for mark in "+-" if mark in marks]
        rows.append(line(_VERBS[type(change)], " ", (name, "bold"), (kind, "dim"), *counts))
        body = _rows(own)
        rows += islice(body, MAX_LINES)
        if next(body, None):
            rows.append(line((f"… the first {MAX_LINES} lines are shown", "dim")))
    return Group(*rows)


def _relative(path: str, cwd: str | None) -> str:
    pure = PurePath(path)
    inside = cwd and pure.is_relative_to(cwd) and ".." not in pure.parts
    return str(pure.relative_to(cwd)) if cwd and inside else path


def _rows(hunks: list[Hunk]) -> Iterator[RenderableType]:
    last = max((max(h.old_start, h.new_start) + len(h.lines) for h in hunks), default=0)
    width = len(str(last))
    for index, (old, new, rows) in enumerate(hunks):
        if index:
            yield line(("⋮".rjust(width), "dim"))
        for row in rows:
            mark, text = row[0], row[1:].removesuffix("\n").removesuffix("\r")
            style = _STYLES[mark]
            yield Margin(
                f"{old if mark == '-' else new:>{width}} {mark}", line((text, style)), style
            )
            old, new = old + (mark != "+"), new + (mark != "-")
