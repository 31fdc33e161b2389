"""Diffs: a path with old and new text in v1, changes and a Git patch in v2."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from msgspec import UNSET

from antiphon.protocol import v1, v2
from antiphon.session.diff import parse_patch, text_diff
from antiphon.session.hunks import hunks_between
from antiphon.v1.convert import fenced

Edit = tuple[str, str]


def diffs_up(
    path: str, diffs: Sequence[v1.Diff], on_disk: str | None, *, applied: bool
) -> list[v2.ToolCallContent]:
    """Return a v1 agent's diffs of one file as v2 content.

    v1 does not say whether a text is the whole file or a fragment. So line numbers come only from
    finding it in the file, and otherwise the change is shown as text, without any.
    """
    if len(diffs) == 1 and not isinstance(diffs[0].old_text, str):
        diff = text_diff(path, None, diffs[0].new_text)
    else:
        edits = [(diff.old_text or "", diff.new_text) for diff in diffs]
        whole = _whole_texts(on_disk or "", edits, applied)
        if whole is None:
            return [v2.Diff([v2.FileModified(path)], meta=diffs[0].meta), *_unplaced(edits)]
        diff = text_diff(path, *whole)
    diff.meta = diffs[0].meta
    return [diff]


def _whole_texts(text: str, edits: list[Edit], applied: bool) -> Edit | None:
    """Return the file before and after `edits`, given that `text` is one or the other."""
    before = _replaced(text, [(new, old) for old, new in reversed(edits)])
    after = _replaced(text, edits)
    if before is not None and (applied or after is None):
        return before, text
    return None if after is None else (text, after)


def _replaced(text: str, edits: list[Edit]) -> str | None:
    for old, new in edits:
        start = text.find(old)
        # Where `new` holds `old`, finding `new` shows that this replacement is already made.
        if start < 0 or start != text.rfind(old) or (old != new and old in new and new in text):
            return None
        text = text.replace(old, new)
    return text


def _unplaced(edits: list[Edit]) -> Iterator[v2.ToolOutput]:
    found = (hunk for edit in edits for hunk in hunks_between(*edit) or ())
    hunks = ["".join(map(_ended, hunk.lines)) for hunk in found]
    if hunks:
        yield v2.ToolOutput(v2.TextContent(fenced("...\n".join(hunks), "diff")))


def _ended(line: str) -> str:
    return line.removesuffix("\n") + "\n"


def diff_down(diff: v2.Diff) -> Iterator[v1.ToolCallContent]:
    """Yield a v1 diff for each hunk, and a line of text for what no hunk can show."""
    hunks_of = {file.path: file.hunks for file in parse_patch(diff.patch)}
    for change in diff.changes:
        if isinstance(change, v2.UnknownDiffChange):
            continue
        hunks = hunks_of.get(change.path, [])
        if not hunks or isinstance(change, v2.FileMoved | v2.FileCopied):
            yield v1.ToolOutput(v1.TextContent(_described(change)))
        for hunk in hunks:
            old = UNSET if isinstance(change, v2.FileAdded) else hunk.old_text
            yield v1.Diff(change.path, hunk.new_text, old, diff.meta)


def _described(
    change: v2.FileAdded | v2.FileDeleted | v2.FileModified | v2.FileMoved | v2.FileCopied,
) -> str:
    verb = type(change).__name__.removeprefix("File")
    source = f"{_code(change.old_path)} to " if hasattr(change, "old_path") else ""
    return f"{verb} {source}{_code(change.path)}"


def _code(path: str) -> str:
    return "`" + re.sub(r"[`\r\n]", "\ufffd", path) + "`"
