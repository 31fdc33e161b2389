"""Keeps file access inside a session's folders (SEC-3)."""

from __future__ import annotations

import errno
import os
from collections.abc import Sequence
from pathlib import Path


def confine(path: str | os.PathLike[str], roots: Sequence[str | os.PathLike[str]]) -> Path:
    """Return `path`, taken from the first root if it is relative.

    Raises `PermissionError` if it leads outside every root, through symbolic links too.
    """
    full = Path(roots[0], path)
    target = Path(os.path.realpath(full))
    settled = target == Path(os.path.realpath(target))  # before 3.13, a loop ends the resolving
    if not settled or not any(target.is_relative_to(os.path.realpath(root)) for root in roots):
        raise PermissionError(errno.EACCES, "Outside the allowed folders", os.fspath(full))
    return target if ".." in full.parts else full
