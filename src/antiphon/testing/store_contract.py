"""The contract that every session store keeps, as checks that any test runner can run.

Each of `CHECKS` takes two stores on the same empty storage, as two processes would have them.
(A store that cannot be opened twice is passed twice.) It raises if the store is at fault.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from itertools import product
from typing import Any, TypeAlias, TypeVar

from antiphon.protocol import v2
from antiphon.protocol.model import Custom
from antiphon.store import (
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

__all__ = ["CHECKS"]

T = TypeVar("T")
Check: TypeAlias = Callable[[Store, Store], Coroutine[Any, Any, None]]

CHECKS: list[Check] = []

_RECORD = SessionRecord("s", "/project", 1.5)


def _check(check: Check) -> Check:
    CHECKS.append(check)
    return check


def _entry(text: str) -> Entry:
    chunk = v2.AgentMessageChunk("m", v2.TextContent(text))
    return Entry([v2.SessionNotification("s", chunk)])


_A, _B, _C = map(_entry, "abc")


def _expect(actual: object, expected: object) -> None:
    if actual != expected:
        raise AssertionError(f"expected {expected!r:.1000}, got {actual!r:.1000}")


async def _expect_error(kind: type[Exception], *calls: Awaitable[object]) -> None:
    outcomes = await asyncio.gather(*calls, return_exceptions=True)
    for call, outcome in zip(calls, outcomes, strict=True):
        if not isinstance(outcome, kind):
            raise AssertionError(f"expected {kind.__name__} from {call!r}, got {outcome!r}")


async def _expect_void(store: Store, claim: Claim) -> None:
    await _expect_error(
        ClaimLost,
        store.append(claim, _C),
        store.compact(claim, {"part": _C}, wipe=False),
        store.receive(claim),
        store.delete(claim),
    )
    await store.release(claim)


@asynccontextmanager
async def _waiting(call: Coroutine[Any, Any, T]) -> AsyncIterator[asyncio.Task[T]]:
    """Start `call`, which has nothing to return yet."""
    task = asyncio.create_task(call)
    try:
        if (await asyncio.wait([task], timeout=0.05))[0]:
            raise AssertionError(f"expected {call!r} to wait, got {task.result()!r}")
        async with asyncio.timeout(30):
            yield task
    finally:
        task.cancel()
        await asyncio.wait([task])


@_check
async def a_new_session_is_empty_and_keeps_its_record(store: Store, other: Store) -> None:
    prompt = v2.SystemPrompt("append", [v2.TextContent("Be brief")])
    record = SessionRecord("s", "/a", 1.7e9 + 1e-6, "ann", "Title", True, ["/b"], prompt)
    await store.create(record)
    await _expect_error(SessionExists, other.create(_RECORD))
    _expect(await other.get("s"), record)
    _expect(await other.read("s"), Log([], 0, {}))


@_check
async def an_unknown_session_is_missing(store: Store, other: Store) -> None:
    _expect(await store.get("s"), None)
    await _expect_error(
        SessionMissing,
        store.claim("s"),
        store.read("s"),
        store.follow("s", 0),
        store.post("s", b""),
    )


@_check
async def each_log_reads_in_order_from_any_position(store: Store, other: Store) -> None:
    claim, neighbour = await store.create(_RECORD), await store.create(SessionRecord("t", "/", 1))
    for position, entry in enumerate([_A, _B, _C], 1):
        _expect(await store.append(claim, entry), position)
        _expect(await store.append(neighbour, _A), position)
    _expect(await other.read("s"), Log([_A, _B, _C], 3, {}))
    _expect(await other.read("s", 1), Log([_B, _C], 3))
    _expect(await other.read("s", 3), Log([], 3))


@_check
async def an_entry_comes_back_whole(store: Store, other: Store) -> None:
    state = v2.StateUpdate(Custom("_paused"), extra={"until": "noon"})
    updates: list[v2.SessionUpdate] = [state, v2.UnknownUpdate("_weather", {"rain": [1]})]
    entries = [
        Entry([v2.SessionNotification("s", each) for each in updates], {"key": "m"}, '{"n": 1}'),
        Entry(),
        _entry("日本語 🙂 \0 '\"\\" * 100_000),
    ]
    claim = await store.create(_RECORD)
    for entry in entries:
        await store.append(claim, entry)
    _expect((await other.read("s")).entries, entries)


@_check
async def any_string_can_be_stored(store: Store, other: Store) -> None:
    """Names stay exact. In other text, half a character may come back as U+FFFD."""
    odd = "a\0\ud83d'%s?"
    long = odd + "".join(map(chr, range(0x4E00, 0x6E00)))
    claim = await store.create(SessionRecord(odd, long, 1, long, odd))
    await store.compact(claim, {long: _entry(odd)}, wipe=False)
    await store.append(claim, Entry(_entry(odd).updates, {odd: odd}, odd))
    [record] = await other.page(user=long, cwd=long, before=(2, odd), limit=9)
    _expect((record.id, record.cwd, record.user), (odd, long, long))
    _expect((record.title or "").replace("\ufffd", "\ud83d"), odd)
    log = await other.read(odd)
    _expect(list(log.parts or ()), [long])
    _expect(str(log.entries[0].data).replace("\ufffd", "\ud83d"), odd)
    _expect(await other.get(odd.replace("\ud83d", "\ud83e")), None)


@_check
async def an_append_may_change_the_record(store: Store, other: Store) -> None:
    claim = await store.create(_RECORD)
    moved = SessionRecord("s", "/moved", 9, "bob", "Moved")
    await store.append(claim, _A, moved)
    await store.append(claim, _B)
    _expect(list(await other.page(user="bob", cwd="/moved", before=None, limit=9)), [moved])
    _expect(list(await other.page(user=None, cwd=_RECORD.cwd, before=None, limit=9)), [])


@_check
async def pages_are_filtered_and_newest_first(store: Store, other: Store) -> None:
    records = [
        SessionRecord(id, ["/a", "/b"][n % 2], n % 3, ["", "ann"][n // 6])
        for n, id in enumerate("aBcD-_é10Z🙂\uffff")
    ]
    for record in records:
        await store.create(record)
    records.sort(key=lambda record: (record.updated_at, record.id), reverse=True)
    for user, cwd in product([None, "", "ann"], [None, "/a", "/none"]):
        expected = [r for r in records if user in (None, r.user) and cwd in (None, r.cwd)]
        before = None
        for start in range(0, len(expected) + 1, 2):
            page = await other.page(user=user, cwd=cwd, before=before, limit=2)
            _expect(list(page), expected[start : start + 2])
            before = (page[-1].updated_at, page[-1].id) if page else None


@_check
async def compaction_replaces_the_log_with_parts(store: Store, other: Store) -> None:
    claim = await store.create(_RECORD)
    await store.append(claim, _A)
    await store.compact(claim, {"one": _A, "two": _A}, wipe=False)
    _expect(await store.append(claim, _B), 2)
    await store.compact(claim, {"two": _B}, wipe=True)
    parts = {"one": _A, "two": _B}
    _expect(await other.read("s"), Log([], 2, parts))
    await store.release(claim)
    _expect(await other.append(await other.claim("s"), _C), 3)
    _expect(await store.read("s", 1), Log([_C], 3, parts))
    _expect(await store.read("s", 2), Log([_C], 3))


@_check
async def a_session_has_one_owner_at_a_time(store: Store, other: Store) -> None:
    first = await store.create(_RECORD)
    await _expect_error(SessionBusy, store.claim("s"), other.claim("s"))
    await store.release(first)
    await _expect_void(store, first)
    rivals = [each.claim("s") for each in (other, store) * 3]
    outcomes = await asyncio.gather(*rivals, return_exceptions=True)
    _expect(sum(isinstance(outcome, SessionBusy) for outcome in outcomes), 5)
    _expect([won.fence > first.fence for won in outcomes if isinstance(won, Claim)], [True])
    await _expect_void(store, first)
    await _expect_error(SessionBusy, store.claim("s"), other.claim("s"))
    _expect(await other.read("s"), Log([], 0, {}))


@_check
async def closing_frees_sessions_and_keeps_them(store: Store, other: Store) -> None:
    claim = await store.create(_RECORD)
    await store.append(claim, _A)
    await store.close()
    await _expect_void(store, claim)
    await other.append(await other.claim("s"), _B)
    _expect(await store.read("s"), Log([_A, _B], 2, {}))


@_check
async def deleting_leaves_nothing_behind(store: Store, other: Store) -> None:
    claim = await store.create(_RECORD)
    await store.compact(claim, {"part": _A}, wipe=False)
    await store.append(claim, _B)
    await other.post("s", b"stale")
    async with _waiting(other.follow("s", 1)) as following:
        await store.delete(claim)
        await _expect_error(SessionMissing, following)
    _expect(await other.get("s"), None)
    reborn = await store.create(_RECORD)
    await _expect_void(store, claim)
    await other.post("s", b"fresh")
    _expect(list(await store.receive(reborn)), [b"fresh"])
    _expect(await other.read("s"), Log([], 0, {}))


@_check
async def a_follower_misses_nothing(store: Store, other: Store) -> None:
    claim = await store.create(_RECORD)
    entries = [_entry(str(n)) for n in range(30)]

    async def follow() -> list[Entry]:
        seen: list[Entry] = []
        while len(seen) < len(entries):
            seen += (await other.follow("s", len(seen))).entries
        return seen

    async with _waiting(follow()) as following:
        for entry in entries:
            await store.append(claim, entry)
        _expect(await following, entries)


@_check
async def letters_reach_the_owner_once_and_in_order(store: Store, other: Store) -> None:
    await other.release(await other.create(_RECORD))
    letters = [b"", b" :\0\xff", b"long" * 10_000]
    for letter in letters:
        await other.post("s", letter)
    claim = await store.claim("s")
    _expect(list(await store.receive(claim)), letters)
    async with _waiting(store.receive(claim)) as receiving:
        await other.post("s", b"later")
        _expect(list(await receiving), [b"later"])
    async with _waiting(store.receive(claim)) as receiving:
        await store.release(claim)
        await _expect_error(ClaimLost, receiving)
