"""Servers on a PostgreSQL of their own, whose default settings make commits wait for the disk."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from statistics import quantiles
from typing import Literal

import psutil

import antiphon
from antiphon.protocol import v2
from benchmarks.crowds import GO, join
from benchmarks.probes import Probe, Run, Sampler, environment, rate
from benchmarks.sides import OURS, ROOT, SERVED, running, url_of
from benchmarks.workloads import MIB, ONE_TURN, Workload
from tests.support.postgres import Postgres, find_programs, query

HAS_POSTGRES = bool(find_programs())
LABEL = "Antiphon on PostgreSQL"


@asynccontextmanager
async def _database() -> AsyncIterator[str]:
    server = await asyncio.to_thread(Postgres, find_programs(), settings="")
    try:
        await asyncio.to_thread(server.start)
        yield server.new_url()
    finally:
        server.remove()


async def _serve(
    stack: AsyncExitStack, store: str, run: Run, app: str = "agent"
) -> tuple[str, int]:
    """Start a server of `benchmarks.ours.APP`, and return its URL and process id."""
    command = [*SERVED.agent[:-1], f"benchmarks.ours.{app}:agent"]
    env = environment(SERVED.using(LABEL, ANTIPHON_STORE=store), ONE_TURN, run)
    server = await stack.enter_async_context(running(command, env, server=True))
    return await url_of(server, "ws"), server.pid


def chunk_rate(workload: Workload) -> Probe:
    @asynccontextmanager
    async def start(run: Run) -> AsyncIterator[Sampler]:
        async with _database() as store:
            side = OURS.using(LABEL, ANTIPHON_STORE=store)
            async with rate(side, workload, "chunks").start(run) as sample:
                yield sample

    return Probe(LABEL, start)


def lag(sessions: int) -> Probe:
    """The 99th percentile of the milliseconds from `say` to a client of another server."""

    @asynccontextmanager
    async def start(run: Run) -> AsyncIterator[Sampler]:
        chunks, delays = 100 // run.shrink, list[float]()

        def note(_: object, update: v2.SessionUpdate) -> None:
            if isinstance(update, v2.AgentMessageChunk):
                delays.append(time.time() - float(update.content.text))

        async def sample() -> float:
            delays.clear()
            await asyncio.gather(*(session.prompt(str(chunks)) for session in watched))
            if len(delays) != chunks * sessions:
                raise ValueError(f"received {len(delays)} chunks, not {chunks * sessions}")
            return quantiles(delays, n=100, method="inclusive")[-1] * 1e3

        async with _database() as store, AsyncExitStack() as stack:
            owner, other = [(await _serve(stack, store, run, "clock"))[0] for _ in range(2)]
            watcher = antiphon.connect(other, token=SERVED.env["ANTIPHON_TOKEN"], on_update=note)
            await stack.enter_async_context(watcher)
            ids = [(await join(stack, owner)).session for _ in range(sessions)]
            watched = [await watcher.resume_session(each, ROOT) for each in ids]
            yield sample

    return Probe(LABEL, start)


def commits(sessions: int) -> Probe:
    """The log entries that a server commits a second, while its sessions run one-chunk turns."""

    @asynccontextmanager
    async def start(run: Run) -> AsyncIterator[Sampler]:
        def committed() -> int:
            return int(query(store, "SELECT sum(position) FROM antiphon_sessions")[0][0])

        async def turns(session: antiphon.Session) -> None:
            for _ in range(20 // run.shrink):
                await session.prompt("go")

        async def sample() -> float:
            before, began = committed(), time.perf_counter()
            await asyncio.gather(*map(turns, opened))
            seconds = time.perf_counter() - began
            return (committed() - before) / seconds

        async with _database() as store, AsyncExitStack() as stack:
            url, _ = await _serve(stack, store, run)
            client = antiphon.connect(url, token=SERVED.env["ANTIPHON_TOKEN"])
            await stack.enter_async_context(client)
            opened = [await client.new_session(ROOT) for _ in range(sessions)]
            yield sample

    return Probe(LABEL, start)


def at_rest(sessions: int, what: Literal["MiB", "connections"]) -> Probe:
    """What a server holds once each session, on a connection of its own, has had a turn."""

    @asynccontextmanager
    async def start(run: Run) -> AsyncIterator[Sampler]:
        async def sample() -> float:
            if what == "MiB":
                return psutil.Process(pid).memory_info().rss / MIB
            ours = "SELECT pid FROM pg_stat_activity WHERE application_name = 'antiphon'"
            return len(query(store, ours))

        async with _database() as store, AsyncExitStack() as stack:
            url, pid = await _serve(stack, store, run)
            clients = [await join(stack, url) for _ in range(sessions // run.shrink)]
            await asyncio.gather(
                *(
                    each.call("session/prompt", sessionId=each.session, prompt=GO)
                    for each in clients
                )
            )
            for client in clients:
                await client.hear_turn(ONE_TURN)
            yield sample

    return Probe(LABEL, start)
