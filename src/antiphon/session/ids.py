"""Ids for items and prompts: unique across processes and restarts (ENT-1), and cheap to make."""

from __future__ import annotations

import os
from itertools import count

_prefix = ""
_numbers = count()


def _reseed() -> None:
    # Randomness once, because asking the system for it costs more than sending a chunk.
    global _prefix
    _prefix = os.urandom(10).hex()


_reseed()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reseed)


def new_id() -> str:
    return f"{_prefix}-{next(_numbers)}"


def new_session_id() -> str:
    """Return an id that says nothing about any other session."""
    return os.urandom(16).hex()
