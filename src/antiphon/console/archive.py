"""Stored sessions, read and deleted from outside the agents that wrote them."""

from __future__ import annotations

import time
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path
from typing import Final, NamedTuple, Self

from antiphon.host.listing import session_info
from antiphon.host.registry import INTERRUPTED
from antiphon.protocol.codec import to_json
from antiphon.protocol.errors import StoreError
from antiphon.protocol.model import JsonObject
from antiphon.session.settle import abandon
from antiphon.session.tree import SessionTree
from antiphon.store import (
    SessionBusy,
    SessionMissing,
    SessionRecord,
    Store,
    default_path,
    names_a_database,
    open_store,
)
from antiphon.store.contract import whole
from antiphon.store.copy import Outcome, copy_sessions

_PAGE: Final = 500


def default_folder() -> Path:
    return Path(default_path("any")).parent


class Stored(NamedTuple):
    """A session, and the store that has it."""

    record: SessionRecord
    store: Store
    agent: str  # the name of the store's file, if it is a default one

    @property
    def when(self) -> str:
        """The local time of its last use."""
        return time.strftime("%Y-%m-%d %H:%M", time.localtime(self.record.updated_at))

    @property
    def summary(self) -> JsonObject:
        return {**to_json(session_info(self.record)), "agent": self.agent or None}

    async def read(self) -> SessionTree:
        """Fold the session. Work that no living process owns is shown as ended (RES-11)."""
        tree = await self._fold()
        if any(abandon(state, INTERRUPTED) for _, state in tree.walk()):
            with suppress(SessionBusy):
                await self.store.release(await self.store.claim(self.record.id))
                tree = await self._fold()  # its owner may have finished in the meantime
                for _, state in tree.walk():
                    for update in abandon(state, INTERRUPTED):
                        state.apply(update)
        return tree

    async def delete(self, *, unless_used: bool = False) -> bool:
        """Raises `SessionBusy` for an open session. `unless_used` spares one that has changed."""
        claim = await self.store.claim(self.record.id)
        if unless_used and await self.store.get(self.record.id) != self.record:
            await self.store.release(claim)
            return False
        await self.store.delete(claim)
        return True

    async def _fold(self) -> SessionTree:
        entries = whole(await self.store.read(self.record.id))
        return SessionTree(self.record.id, (n for entry in entries for n in entry.updates))


class Archive:
    """The store that `setting` names, or else every agent's default one. Use `async with`."""

    def __init__(self, setting: str | None) -> None:
        self._setting = setting
        self._stores: dict[str, Store] = {}

    async def __aenter__(self) -> Self:
        if not self._setting:
            files = sorted(default_folder().glob("*.db"))
            self._stores = {file.stem: open_store(file, "") for file in files}
        elif names_a_database(self._setting) or Path(self._setting).expanduser().exists():
            self._stores = {"": open_store(self._setting, "")}
        else:  # opening would create it
            raise StoreError(f"There is no store at {self._setting}")
        return self

    async def __aexit__(self, *_: object) -> None:
        for store in self._stores.values():
            await store.close()

    async def latest(self, cwd: str | None, limit: int) -> list[Stored]:
        found = [
            Stored(record, store, agent)
            for agent, store in self._stores.items()
            for record in await store.page(user=None, cwd=cwd, before=None, limit=limit)
        ]
        return sorted(found, key=lambda stored: -stored.record.updated_at)[:limit]

    async def last_used_before(self, moment: float) -> AsyncIterator[Stored]:
        for agent, store in self._stores.items():
            before = (moment, "")
            while records := await store.page(user=None, cwd=None, before=before, limit=_PAGE):
                before = (records[-1].updated_at, records[-1].id)
                for record in records:
                    yield Stored(record, store, agent)

    async def copy_to(self, setting: str) -> AsyncIterator[tuple[str, Outcome]]:
        target = open_store(setting, "")
        try:
            for store in self._stores.values():
                async for step in copy_sessions(store, target):
                    yield step
        finally:
            await target.close()

    async def find(self, session_id: str) -> list[Stored]:
        """Return each store's session with that id, the latest first. Raises if there is none."""
        found = [
            Stored(record, store, agent)
            for agent, store in self._stores.items()
            if (record := await store.get(session_id))
        ]
        if not found:
            raise SessionMissing.of(session_id)
        return sorted(found, key=lambda stored: -stored.record.updated_at)
