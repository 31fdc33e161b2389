"""Makes valid URIs of those that peers really send: unescaped, or just a path."""

from __future__ import annotations

import re
from pathlib import PurePath, PurePosixPath, PureWindowsPath
from typing import Any, Final
from urllib.parse import quote

from antiphon.protocol import v2

# A scheme of one letter would be a drive. Brackets are valid only around an IPv6 address.
_START: Final = r"[A-Za-z][A-Za-z0-9+.-]+:(//\[[0-9A-Fa-f:.]+\])?"


def pure_path(absolute: str) -> PurePath:
    """Read an absolute path in the syntax of the machine that it comes from."""
    return PurePosixPath(absolute) if absolute[:1] == "/" else PureWindowsPath(absolute)


def valid_uri(uri: str, cwd: str) -> str:
    """Return `uri`, which may be a path within `cwd`. One that is valid stays as it is."""
    if start := re.match(_START, uri):
        rest = re.sub("%(?![0-9A-Fa-f]{2})", "%25", uri[start.end() :])
        parts = (quote(part, "!$%&'()*+,/:;=?@", errors="replace") for part in rest.split("#", 1))
        return start[0] + "#".join(parts)
    is_windows = re.match(r"[A-Za-z]:[\\/]|\\\\", uri)
    path = (pure_path(uri) if is_windows else pure_path(cwd) / uri).as_posix()
    return "file://" + quote(path if path[:1] == "/" else f"/{path}", safe="/:", errors="replace")


def mend_uris(block: v2.ContentBlock, cwd: str) -> None:
    holder: Any = getattr(block, "resource", block)
    if isinstance(getattr(holder, "uri", None), str):
        holder.uri = valid_uri(holder.uri, cwd)
    for icon in getattr(block, "icons", None) or ():
        icon.src = valid_uri(icon.src, cwd)
