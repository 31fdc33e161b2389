"""Describe changes to files as `v2.Diff` content (DIFF-1 to DIFF-3). Nothing here touches a file.

    join_diffs(text_diff(readme, before, after), move_diff(old_name, new_name))

Paths are absolute. `None` stands for the side of a change on which the file does not exist.
"""

from __future__ import annotations

import os
from typing import Any, Literal, TypeAlias

from msgspec import UNSET

from antiphon.protocol import v2
from antiphon.protocol.codec import checked
from antiphon.protocol.errors import InvalidValue
from antiphon.session.hunks import hunks_between
from antiphon.session.patch import parse_patch, write_section

__all__ = [
    "copy_diff",
    "directory_diff",
    "join_diffs",
    "link_diff",
    "move_diff",
    "parse_patch",
    "text_diff",
]

Path: TypeAlias = str | os.PathLike[str]
Contents: TypeAlias = str | bytes | None


def text_diff(path: Path, old: Contents, new: Contents) -> v2.Diff:
    """A file was added (`old` is None), deleted (`new` is None) or modified.

    Contents that are not UTF-8 text are reported as binary. They get no patch, and neither does
    a change that is too large or too tangled to compare quickly.
    """
    return _diff(_change(path, old, new), old, new)


def link_diff(path: Path, old: Path | None, new: Path | None) -> v2.Diff:
    """A symbolic link was added, deleted or pointed elsewhere. `old` and `new` are its targets."""
    before, after = (None if target is None else os.fspath(target) for target in (old, new))
    return _diff(_change(path, before, after), before, after, "symlink")


def directory_diff(path: Path, operation: Literal["add", "delete"]) -> v2.Diff:
    """A directory was added or deleted."""
    if operation not in ("add", "delete"):
        raise InvalidValue(f"{operation!r} is not one of add, delete", "operation")
    change = v2.FileAdded if operation == "add" else v2.FileDeleted
    return _diff(change(os.fspath(path)), None, None, "directory")


def move_diff(
    old_path: Path,
    path: Path,
    old: Contents = None,
    new: Contents = None,
    *,
    file_type: v2.DiffFileType | None = None,
) -> v2.Diff:
    """Something was moved. If it was also edited, give its `old` and `new` contents."""
    return _relocation(v2.FileMoved(os.fspath(old_path), os.fspath(path)), old, new, file_type)


def copy_diff(
    old_path: Path,
    path: Path,
    old: Contents = None,
    new: Contents = None,
    *,
    file_type: v2.DiffFileType | None = None,
) -> v2.Diff:
    """Something was copied. If the copy was also edited, give its `old` and `new` contents."""
    return _relocation(v2.FileCopied(os.fspath(old_path), os.fspath(path)), old, new, file_type)


def join_diffs(first: v2.Diff, *others: v2.Diff) -> v2.Diff:
    """Return several changes as one. Each path may appear once (DIFF-1)."""
    changes = [change for diff in (first, *others) for change in diff.changes]
    seen = set()
    for index, change in enumerate(changes):
        if not isinstance(change, v2.UnknownDiffChange):
            if change.path in seen:
                raise InvalidValue(f"{change.path!r} appears twice", "changes", index, "path")
            seen.add(change.path)
    patches = (diff.patch for diff in (first, *others))
    return _with_patch(changes, "".join(p.text for p in patches if p and p.format == "git_patch"))


def _change(path: Path, old: Contents, new: Contents) -> Any:
    if old is None and new is None:
        raise InvalidValue("old and new are both None, which is no change")
    change = v2.FileAdded if old is None else v2.FileDeleted if new is None else v2.FileModified
    return change(os.fspath(path))


def _relocation(
    change: Any, old: Contents, new: Contents, file_type: v2.DiffFileType | None
) -> v2.Diff:
    if (old is None) != (new is None):
        raise InvalidValue("give both old and new, or neither", "old" if old is None else "new")
    return _diff(change, old, new, file_type)


def _diff(
    change: Any, old: Contents, new: Contents, file_type: v2.DiffFileType | None = None
) -> v2.Diff:
    before, after = _text(old), _text(new)
    if file_type:
        change.file_type = file_type
    elif old is not None or new is not None:
        change.file_type = "binary" if before is None or after is None else "text"
    change = checked(change)
    if before is None or after is None or change.file_type == "directory":
        return v2.Diff([change])
    hunks = hunks_between(before, after)
    return _with_patch([change], "" if hunks is None else write_section(change, hunks))


def _with_patch(changes: list[v2.DiffChange], patch: str) -> v2.Diff:
    return v2.Diff(changes, v2.DiffPatch("git_patch", patch) if patch else UNSET)


def _text(contents: Contents) -> str | None:
    """Return the text, or None if a patch, which travels as JSON, could not carry it exactly."""
    try:
        data = contents.encode() if isinstance(contents, str) else contents or b""
        return None if b"\0" in data else data.decode()
    except UnicodeError:
        return None
