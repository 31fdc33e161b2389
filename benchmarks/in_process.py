"""Probes of parts of Antiphon that no SDK has: the SQLite store and the diff builder."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from antiphon.protocol import v2
from antiphon.session.diff import text_diff
from antiphon.store import Entry, SessionRecord, Store, open_store
from benchmarks.probes import Probe, Run, Sampler, stopwatch
from benchmarks.workloads import source_file

MICROSECONDS = 1e6


@asynccontextmanager
async def _store_with(sessions: int, run: Run) -> AsyncIterator[Store]:
    """Open a file of that many sessions, each with one entry. It is filled once for each run."""
    path = run.scratch / f"{sessions}-sessions.db"
    is_new = not path.exists()
    store = open_store(path, "benchmark")
    try:
        for number in range(sessions // run.shrink if is_new else 0):
            claim = await store.create(SessionRecord(str(number), f"/project/{number % 5}", number))
            await store.append(claim, _entry(claim.session_id))
        await store.close()  # gives up all those claims at once
        yield store
    finally:
        await store.close()


def _entry(session_id: str) -> Entry:
    chunk = v2.AgentMessageChunk("message", v2.TextContent("sixteen bytes ok"))
    return Entry([v2.SessionNotification(session_id, chunk)])


def listing(sessions: int) -> Probe:
    """The microseconds to read the first page of the sessions in one folder."""

    @asynccontextmanager
    async def start(run: Run) -> AsyncIterator[Sampler]:
        size = 20 // run.shrink  # full even in the smallest file
        async with _store_with(sessions, run) as store:

            async def work() -> None:
                page = await store.page(user="", cwd="/project/0", before=None, limit=size)
                if len(page) != size:
                    raise ValueError(f"a page held {len(page)} sessions, not {size}")

            yield stopwatch(work, run, MICROSECONDS)

    return Probe(f"{sessions:,} sessions", start)


def appending(sessions: int) -> Probe:
    """The microseconds to commit one update to one session."""

    @asynccontextmanager
    async def start(run: Run) -> AsyncIterator[Sampler]:
        async with _store_with(sessions, run) as store:
            claim, entry = await store.claim("1"), _entry("1")
            yield stopwatch(lambda: store.append(claim, entry), run, MICROSECONDS)

    return Probe(f"{sessions:,} sessions", start)


def diffing(lines: int) -> Probe:
    """The milliseconds to build the patch for a file with ten changes spread through it."""

    @asynccontextmanager
    async def start(run: Run) -> AsyncIterator[Sampler]:
        size = lines // run.shrink
        old, new = source_file(size), source_file(size, edit_every=size // 10)

        async def work() -> None:
            if not text_diff(Path("large.py").absolute(), old, new).patch:
                raise ValueError("the diff has no patch")

        yield stopwatch(work, run)

    return Probe(f"{lines:,} lines", start)
