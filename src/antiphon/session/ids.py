"""Ids for items and prompts: unique across processes and restarts (ENT-1), and cheap to make."""

from __future__ import annotations

import os
from collections.abc import Iterator
from itertools import count


def _ids() -> Iterator[str]:
    # Randomness once, because asking the system for it costs more than sending a chunk.
    return map((os.urandom(10).hex() + "-%x").__mod__, count())


def _reseed() -> None:
    global _source
    _source = _ids()


_source = _ids()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reseed)


def new_id() -> str:
    return next(_source)


def new_session_id() -> str:
    """Return an id that says nothing about any other session."""
    return os.urandom(16).hex()
