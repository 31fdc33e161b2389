"""Session logs, under one contract: in memory, in SQLite or in PostgreSQL."""

from __future__ import annotations

import os
import re
from typing import TypeAlias

from antiphon.protocol.errors import StoreError
from antiphon.store.contract import (
    Claim,
    ClaimLost,
    Entry,
    Log,
    SessionBusy,
    SessionExists,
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
    "SessionExists",
    "SessionMissing",
    "SessionRecord",
    "Store",
    "StoreSetting",
    "default_path",
    "open_store",
]

StoreSetting: TypeAlias = "str | os.PathLike[str] | Store | None"


def open_store(setting: StoreSetting, name: str) -> Store:
    """Return the store that `setting` names, else `ANTIPHON_STORE`, else the file for `name`."""
    setting = setting if setting not in (None, "") else os.environ.get("ANTIPHON_STORE")
    if setting == ":memory:":
        return MemoryStore()
    if isinstance(setting, str) and names_a_database(setting):
        # Not taken for a path, whose name would show the password, even if it is no good URL.
        if not (url := re.match(r"(\w[\w+]+)://", setting.strip())):
            raise StoreError("A PostgreSQL store is a URL that begins with postgresql://")
        return _open_url(setting.strip(), scheme=url[1])
    if setting is None or isinstance(setting, str | os.PathLike):
        from antiphon.store.sqlite import SqliteStore

        return SqliteStore(setting or default_path(name))
    return setting


def names_a_database(setting: str) -> bool:
    """Whether `setting` looks like a URL or like libpq's `host=… password=…`, and not a path."""
    return bool(re.search(r"\w\w://|(^|\s)(host|dbname|password)\s*=", setting))


def default_path(name: str) -> str:
    """Return the file of the agent called `name`, in the user's state folder."""
    from platformdirs import user_state_dir

    stem = re.sub(r"[^a-z0-9]+", "-", name.lower())[:64].strip("-")
    if stem != name or re.fullmatch(r"|con|prn|aux|nul|(com|lpt)\d", stem):  # Windows' devices
        from hashlib import sha256

        stem = f"{stem}_{sha256(name.encode('utf-8', 'surrogatepass')).hexdigest()[:16]}"
    return os.path.join(user_state_dir("antiphon", appauthor=False), f"{stem}.db")


def _open_url(url: str, scheme: str) -> Store:
    if scheme not in ("postgresql", "postgres"):  # the rest of the URL may hold a password
        raise StoreError(f"A store is a path, a postgresql:// URL or :memory:, not {scheme}://")
    from antiphon.store.postgres import PostgresStore

    return PostgresStore(url)
