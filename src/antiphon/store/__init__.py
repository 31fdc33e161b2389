"""Session logs, under one contract: in memory, in SQLite or in PostgreSQL."""

from __future__ import annotations

import os
from typing import TypeAlias

from antiphon.store.contract import (
    Claim,
    ClaimLost,
    Entry,
    Log,
    SessionBusy,
    SessionMissing,
    SessionRecord,
    Store,
)
from antiphon.store.memory import MemoryStore

__all__ = [
    "Claim",
    "ClaimLost",
    "Entry",
    "Log",
    "MemoryStore",
    "SessionBusy",
    "SessionMissing",
    "SessionRecord",
    "Store",
    "StoreSetting",
    "open_store",
]

StoreSetting: TypeAlias = "str | os.PathLike[str] | Store | None"


def open_store(setting: StoreSetting, name: str) -> Store:
    """Return the store that `setting` names, else `ANTIPHON_STORE`, else the file for `name`."""
    if setting is None:
        setting = os.environ.get("ANTIPHON_STORE") or None
    if setting == ":memory:":
        return MemoryStore()
    raise NotImplementedError
