"""Copies a session, from the store, into a new one."""

from __future__ import annotations

import os
import re
import time

from msgspec import UNSET, structs

from antiphon.host.backend import Caller
from antiphon.host.registry import Registry
from antiphon.host.session import HostedSession
from antiphon.protocol import v2
from antiphon.protocol.errors import RequestError
from antiphon.session.catch_up import catch_up
from antiphon.session.ids import new_id
from antiphon.session.settle import abandon, settle
from antiphon.session.tree import SessionTree
from antiphon.store.contract import Entry, SessionMissing, whole


async def fork(
    registry: Registry, caller: Caller, source_id: str, setup: v2.ResumeSessionRequest
) -> HostedSession:
    """Open a copy of one of the caller's sessions, under the id and in the folder of `setup`."""
    store = registry.store
    async with registry.lock(source_id):
        if live := registry.open.get(source_id):
            await registry.find(caller, source_id)
            await live.commit(Entry())  # so that the store has all that was said
        source = await registry.find(caller, source_id)
        try:
            entries = whole(await store.read(source_id))
        except SessionMissing:  # deleted by another process
            raise RequestError.session_not_found(source_id) from None
    record = structs.replace(
        source, id=setup.session_id, cwd=os.path.normpath(setup.cwd), updated_at=time.time()
    )
    history = _history(entries, source_id, record.id)
    claim = await store.create(record)
    try:
        await store.append(claim, history)
    except BaseException:
        await store.delete(claim)
        raise
    await store.release(claim)
    try:
        return await registry.resume(caller, setup)
    except BaseException:
        await registry.delete(record.id)
        raise


def _history(entries: list[Entry], source_id: str, fork_id: str) -> Entry:
    """Return a log's final form, with running work cancelled and a new id for each session.

    Idempotency keys stay behind: they belong to the prompts that the source was sent.
    """
    tree = SessionTree(source_id, (update for entry in entries for update in entry.updates))
    for _, state in tree.walk():
        for update in settle(state.timeline, "cancelled"):
            state.apply(update)
        for update in abandon(state, RequestError.cancelled()):
            state.apply(update)
    data = next((entry.data for entry in reversed(entries) if entry.data is not UNSET), UNSET)
    history = Entry(list(tree.updates_since(SessionTree(source_id), catch_up)), data=data)
    ids = {old.encode(): new_id().encode() for old in tree.states}
    ids[source_id.encode()] = fork_id.encode()
    # Text cannot match, since a quote within a JSON string is escaped.
    named = rb'(?<=[sS]essionId":")[^"]*'
    return Entry.from_bytes(re.sub(named, lambda m: ids.get(m[0], m[0]), history.to_bytes()))
