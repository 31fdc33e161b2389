"""The `git_patch` format (DIFF-3): writing one file's section, and reading a whole patch."""

from __future__ import annotations

import re
from typing import Final, NamedTuple

from antiphon.protocol import v2
from antiphon.session.hunks import Hunk, split_lines

__all__ = ["FilePatch", "Hunk", "parse_patch", "write_section"]

_NO_FILE: Final = "/dev/null"
_NO_NEWLINE: Final = "\n\\ No newline at end of file\n"
_ESCAPES: Final = dict(zip(b'\a\b\t\n\v\f\r"\\', 'abtnvfr"\\', strict=True))
_UNESCAPES: Final = {letter.encode(): byte for byte, letter in _ESCAPES.items()}
_SECTION_START: Final = re.compile(r"(?m)^diff --git ")
_NAMING: Final = re.compile(r"(---|\+\+\+|(?:rename|copy) (?:from|to)) ([^\t\n]*)")
_HUNK_START: Final = re.compile(r"@@ -(\d{1,18})(?:,\d+)? \+(\d{1,18})(?:,\d+)? @@")


class FilePatch(NamedTuple):
    """One file's section of a patch. `path` is the one that its entry in `changes` has."""

    path: str
    old_path: str
    hunks: list[Hunk]


def write_section(
    change: v2.FileAdded | v2.FileDeleted | v2.FileModified | v2.FileMoved | v2.FileCopied,
    hunks: list[Hunk],
) -> str:
    """Return the `diff --git` section for one change, or "" if there is nothing to say."""
    old, new = _quoted(getattr(change, "old_path", change.path)), _quoted(change.path)
    mode = "120000" if change.file_type == "symlink" else "100644"
    parts = [f"diff --git {old} {new}\n"]
    if isinstance(change, v2.FileAdded):
        parts.append(f"new file mode {mode}\n")
        old = _NO_FILE
    elif isinstance(change, v2.FileDeleted):
        parts.append(f"deleted file mode {mode}\n")
        new = _NO_FILE
    elif isinstance(change, (v2.FileMoved, v2.FileCopied)):
        verb = "rename" if isinstance(change, v2.FileMoved) else "copy"
        parts.append(f"{verb} from {old}\n{verb} to {new}\n")
    elif not hunks:
        return ""
    if hunks:
        # Git ends a name that has a space with a tab.
        old, new = old + "\t" * (" " in old), new + "\t" * (" " in new)
        parts.append(f"--- {old}\n+++ {new}\n")
    for hunk in hunks:
        marks = [line[0] for line in hunk.lines]
        old_count, new_count = len(marks) - marks.count("+"), len(marks) - marks.count("-")
        parts.append(f"@@ -{hunk.old_start},{old_count} +{hunk.new_start},{new_count} @@\n")
        parts += [line if line[-1] == "\n" else line + _NO_NEWLINE for line in hunk.lines]
    return "".join(parts)


def parse_patch(patch: v2.DiffPatch | str | object) -> list[FilePatch]:
    """Read a diff's `patch`, or its text. What cannot be read counts as no patch (DIFF-2)."""
    if isinstance(patch, v2.DiffPatch) and patch.format == "git_patch":
        patch = patch.text
    if not isinstance(patch, str):
        return []
    return [_section(text) for text in _SECTION_START.split(patch)[1:]]


def _section(text: str) -> FilePatch:
    names, *lines = split_lines(text) or [""]
    # Unless later lines name the two sides they are the same, whatever spaces they hold.
    old_path = path = _unquoted(names[: len(names.rstrip("\n")) // 2])
    hunks: list[Hunk] = []
    for line in lines:
        if line[0] == "@" and (start := _HUNK_START.match(line)):
            hunks.append(Hunk(int(start[1]), int(start[2]), []))
        elif hunks:
            _extend(hunks[-1].lines, line)
        elif named := _NAMING.match(line):
            if named[2] == _NO_FILE:
                continue
            if named[1].endswith(("---", "from")):
                old_path = _unquoted(named[2])
            else:
                path = _unquoted(named[2])
    return FilePatch(path, old_path, hunks)


def _extend(lines: list[str], line: str) -> None:
    if line[0] in " -+":
        lines.append(line)
    elif line == "\n":  # context that lost its trailing space
        lines.append(" \n")
    elif line[0] == "\\" and lines:
        lines[-1] = lines[-1].removesuffix("\n")


def _quoted(path: str) -> str:
    if path.isascii() and path.isprintable() and '"' not in path and "\\" not in path:
        return path
    return '"' + "".join(map(_escaped, path.encode())) + '"'


def _escaped(byte: int) -> str:
    if byte in _ESCAPES:
        return "\\" + _ESCAPES[byte]
    return chr(byte) if 0x20 <= byte < 0x7F else f"\\{byte:03o}"


def _unquoted(name: str) -> str:
    if not name.startswith('"'):
        return name
    data = name[1:].removesuffix('"').encode(errors="replace")
    escape = rb'\\([0-3][0-7]{2}|[abtnvfr"\\])'
    data = re.sub(escape, lambda match: bytes([_UNESCAPES.get(match[1]) or int(match[1], 8)]), data)
    return data.decode(errors="replace")
