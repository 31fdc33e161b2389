"""Copies sessions from one store to another."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from typing import Final, Literal, TypeAlias

from msgspec import structs

from antiphon.store.contract import Entry, SessionBusy, SessionMissing, SessionRecord, Store

Outcome: TypeAlias = Literal["copied", "exists", "busy", "missing"]

_UNFINISHED: Final = -1.0  # a copy's `updated_at` until its last write, so a rerun can redo it


async def every_record(store: Store) -> AsyncIterator[SessionRecord]:
    """Yield all of a store's records, newest first."""
    before = None
    while page := await store.page(user=None, cwd=None, before=before, limit=200):
        for record in page:
            yield record
        before = page[-1].updated_at, page[-1].id


async def copy_sessions(source: Store, target: Store) -> AsyncIterator[tuple[str, Outcome]]:
    """Copy every session, and yield its id with what happened. It is safe to run again."""
    # Listed first, since a session that is used meanwhile jumps to a page that we have passed.
    for session_id in [record.id async for record in every_record(source)]:
        yield session_id, await copy_session(source, target, session_id)


async def copy_session(source: Store, target: Store, session_id: str) -> Outcome:
    """Copy one session, unless `target` has it already or a process has it open."""
    present = await target.get(session_id)
    if present and present.updated_at != _UNFINISHED:
        return "exists"
    async with AsyncExitStack() as claims:
        try:
            claims.push_async_callback(source.release, await source.claim(session_id))
            if present:
                await target.delete(await target.claim(session_id))
        except SessionBusy:
            return "busy"
        except SessionMissing:
            return "missing"
        record, log = await source.get(session_id), await source.read(session_id)
        assert record
        claim = await target.create(structs.replace(record, updated_at=_UNFINISHED))
        claims.push_async_callback(target.release, claim)
        await target.compact(claim, log.parts or {}, wipe=False)
        for entry in log.entries:
            await target.append(claim, entry)
        await target.append(claim, Entry(), record)
    return "copied"
