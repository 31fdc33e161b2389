"""Every row of the benchmarks, with its target."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from benchmarks import fleet, workloads
from benchmarks.crowds import connected_sessions, watchers
from benchmarks.in_process import appending, diffing, listing
from benchmarks.interfaces import (
    CHAT,
    CHROMIUM,
    RUN,
    bare_socket,
    chromium,
    conversing,
    reading,
    watching,
)
from benchmarks.probes import Probe, command, duration, memory, rate, start_up
from benchmarks.sides import (
    ANTIPHON,
    BRIDGED,
    BRIDGED_V1,
    ON_SQLITE,
    OURS,
    PEERS,
    SERVED,
    SYNC,
    V1_AGENT,
    V1_CLIENT,
    V1_PEERS,
    V2_PEERS,
    Side,
)
from benchmarks.table import Row
from benchmarks.workloads import CHUNKS, LONG_MESSAGE, MIB, TURNS, Workload

SAME = 1.5
"""The ratio up to which two costs count as the same."""

# What a rate counts, as a key of `Workload.counts` and a divisor.
RATES = {
    "chunks/s": ("chunks", 1),
    "turns/s": ("end_turn", 1),
    "text MiB/s": ("text bytes", MIB),
    "output MiB/s": ("terminal bytes", MIB),
}


def race(
    name: str,
    title: str,
    workload: Workload,
    unit: str,
    target: float,
    rivals: Sequence[Side] = V2_PEERS,
    ours: Side = OURS,
) -> Row:
    """Return a row in which each side runs `workload` between its own client and agent."""
    first, *others = (rate(side, workload, *RATES[unit]) for side in (ours, *rivals))
    return Row(name, title, unit, first, others, target)


def footprint(role: str) -> Row:
    ours, *peers = (memory(side, role) for side in (OURS, *PEERS))
    return Row(f"{role}-memory", f"Memory of the {role}", "MiB", ours, peers, 0.6)


def on_loopback(scheme: str, title: str) -> Row:
    rivals = [peer.over(scheme) for peer in PEERS]
    return race(scheme, title, CHUNKS, "chunks/s", 3, rivals, OURS.over(scheme, SERVED.agent))


def growth(name: str, title: str, workload: Workload, count: str) -> Row:
    """Return a row that holds `workload` against itself with ten times its `count`."""
    tenfold = replace(workload, **{count: 10 * getattr(workload, count)})
    large, small = duration(name, OURS, tenfold, "run"), duration("a tenth", OURS, workload, "run")
    return Row(f"{name}-10x", title, "ms", large, [small], 10 * SAME)


def interface(name: str, title: str, probe: Callable[..., Probe], *how: Any, **more: Any) -> Row:
    """Return a row that holds a turn of 200 rounds of the mix against one of 20."""
    large, small = probe(name, 200, *how, **more), probe("a tenth", 20, *how, **more)
    return Row(name, title, "ms", large, [small], 10 * SAME)


ROWS = [
    race("chunks", "16-byte chunks", CHUNKS, "chunks/s", 6, PEERS),
    race("turns", "One-chunk turns", TURNS, "turns/s", 3),
    race("large", "8 MiB chunks", workloads.LARGE_CHUNKS, "text MiB/s", 2, PEERS),
    Row("start", "Spawn to `initialize` reply", "ms", start_up(OURS), [*map(start_up, PEERS)], 0.5),
    footprint("agent"),
    footprint("client"),
    race("sqlite-chunks", "Chunks with SQLite on", CHUNKS, "chunks/s", 3, PEERS, ON_SQLITE),
    race("sqlite-turns", "Turns with SQLite on", TURNS, "turns/s", 1, V2_PEERS, ON_SQLITE),
    race("v1-up", "Chunks from a v1 agent", CHUNKS, "chunks/s", 3, V1_PEERS, V1_AGENT),
    race("v1-down", "Chunks to a v1 client", CHUNKS, "chunks/s", 3, V1_PEERS, V1_CLIENT),
    race("v1-turns", "One-chunk turns in v1", TURNS, "turns/s", 2, V1_PEERS, V1_CLIENT),
    race("bridge", "Chunks through the bridge", CHUNKS, "chunks/s", 1, PEERS, BRIDGED),
    race("bridge-v1", "A v1 agent's chunks, bridged", CHUNKS, "chunks/s", 1, PEERS, BRIDGED_V1),
    race("mix", "A coding agent's mix", workloads.MIX, "turns/s", 4),
    race("cjk", "CJK and emoji text", workloads.WIDE_TEXT, "chunks/s", 2, PEERS),
    race("meta", "Heavy `_meta`", workloads.HEAVY_META, "chunks/s", 2, PEERS),
    race("unknown", "Every tenth update unknown", workloads.UNKNOWN_VARIANTS, "chunks/s", 2),
    race("terminal", "100 MB from a terminal", workloads.TERMINAL, "output MiB/s", 2),
    race("long-session", "10,000 turns in a session", workloads.LONG_SESSION, "turns/s", 2),
    race("many-sessions", "1,000 sessions at once", workloads.MANY_SESSIONS, "turns/s", 2),
    on_loopback("ws", "Chunks over WebSocket"),
    on_loopback("http", "Chunks over HTTP"),
    Row(
        "connected",
        "Server with 1,000 connected sessions",
        "MiB",
        connected_sessions(workloads.MANY_SESSIONS),
        [],
        300,
    ),
    Row(
        "watchers",
        "100 watchers beside a stalled one",
        "ms",
        watchers("with it", workloads.WATCHED, 100, stalled=1),
        [watchers("without it", workloads.WATCHED, 100, stalled=0)],
        1.1,
    ),
    Row(
        "replay",
        "Replay of 100,000 chunks",
        "ms",
        duration("replaying", ON_SQLITE, LONG_MESSAGE, "replay"),
        [duration("streaming them", ON_SQLITE, LONG_MESSAGE, "run")],
        0.2,
    ),
    Row("list", "A page of 100,000 sessions", "µs", listing(100_000), [listing(100)], SAME),
    Row(
        "append", "Append among 100,000 sessions", "µs", appending(100_000), [appending(100)], SAME
    ),
    Row("diff", "Diff of 100,000 lines", "ms", diffing(100_000), [diffing(10_000)], 10 * SAME),
    Row(
        "help",
        "`antiphon --help`",
        "ms",
        command("antiphon --help", [ANTIPHON, "--help"]),
        [command("`import asyncio, msgspec`", [sys.executable, "-c", "import asyncio, msgspec"])],
        2,
    ),
    growth("chunks", "100,000 chunks", CHUNKS, "rounds"),
    growth("mix", "200 turns of the mix", workloads.MIX, "turns"),
    growth("meta", "50,000 chunks with `_meta`", workloads.HEAVY_META, "rounds"),
    growth("unknown", "50,000 updates, a tenth unknown", workloads.UNKNOWN_VARIANTS, "rounds"),
    growth("sessions", "4,000 sessions at once", workloads.SOME_SESSIONS, "sessions"),
    race("sync", "The sync client", CHUNKS, "chunks/s", 0.8, [OURS], SYNC),
    interface("run", "`run` to a pipe", conversing, RUN),
    interface("run-terminal", "`run` on a terminal", conversing, RUN, terminal=True),
    interface("run-json", "`run --format json`", conversing, [*RUN, "--format", "json"]),
    interface("run-jsonl", "`run --format jsonl`", conversing, [*RUN, "--format", "jsonl"]),
    interface("tap", "The same through `tap`", conversing, [*RUN, "--format", "jsonl"], tap=True),
    interface("chat", "`chat`", conversing, CHAT, terminal=True),
    interface("check", "`check FILE`", reading, "check"),
    interface("show", "`sessions show`", reading, "show"),
    interface("export", "`sessions export` as HTML", reading, "export"),
    interface("page", "The page, on the server", watching, bare_socket),
]

if CHROMIUM:
    ROWS.append(interface("chromium", "The page, in Chromium", watching, chromium))

if fleet.HAS_POSTGRES:
    ROWS += [
        Row(
            "postgres-chunks",
            "Chunks with PostgreSQL on",
            "chunks/s",
            fleet.chunk_rate(CHUNKS),
            [rate(ON_SQLITE, CHUNKS, *RATES["chunks/s"])],
            0.5,
        ),
        Row(
            "postgres-lag",
            "Watcher on another server, 99th percentile",
            "ms",
            fleet.lag(1),
            [],
            150,
        ),
        Row("postgres-live", "The same, with 25 sessions streaming", "ms", fleet.lag(25), [], 150),
        Row("postgres-commits", "One server's commits", "commits/s", fleet.commits(50), [], 500),
        Row(
            "postgres-memory", "Owner of 1,000 sessions", "MiB", fleet.at_rest(1000, "MiB"), [], 300
        ),
        Row(
            "postgres-connections",
            "Owner of 1,000 sessions",
            "connections",
            fleet.at_rest(1000, "connections"),
            [],
            10,
        ),
    ]
