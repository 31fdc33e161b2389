"""A real `antiphon serve`, whose clients come, stall and die, ends as it began.

`make soak` runs this for longer, in rounds. Each round ends with every session deleted and a count.
"""

import asyncio
import json
import os
import random
import signal
import time
from collections import Counter
from types import SimpleNamespace

import psutil
import pytest

from tests.soak.serving import BACKENDS, serving
from tests.soak.visits import VISITS, connect

SECONDS = float(os.environ.get("SOAK_SECONDS", "0"))
ROUNDS = 10 if SECONDS else 2
PAUSE = 0.5 if SECONDS else 0
GROWTH = 1.02 if SECONDS else 1.1  # a short run is still importing


async def visit_for(seconds, server, draw):
    deadline, visits = time.monotonic() + seconds, 0
    while not visits or time.monotonic() < deadline:
        for visit in draw.sample(VISITS, len(VISITS)):
            async with asyncio.timeout(90):
                await visit(server, draw)
            await asyncio.sleep(PAUSE)
        visits += len(VISITS)
    return visits


async def census(server):
    server.process.send_signal(signal.SIGUSR1)
    inside = json.loads(await server.process.stdout.readline())
    process = psutil.Process(server.process.pid)
    counts = Counter(inside["tasks"])
    counts.update(descriptors=process.num_fds(), children=len(process.children(recursive=True)))
    counts.update({kind: inside["kinds"].get(kind, 0) for kind in ["HostedSession", "Peer"]})
    return SimpleNamespace(
        counts=counts,
        kinds=Counter(inside["kinds"]),
        blocks=inside["blocks"],
        threads=process.num_threads(),
        megabytes=process.memory_info().rss >> 20,
    )


async def at_rest(server, goal):
    """Delete every session, and count once the server is down to `goal`, or should long be."""
    for info in [info async for info in server.resident.list_sessions()]:
        await server.resident.delete_session(info.session_id)
    deadline = time.monotonic() + 75  # an abandoned HTTP connection lasts a minute
    while (now := await census(server)).counts - goal and time.monotonic() < deadline:
        await asyncio.sleep(0.5)
    return now


@pytest.mark.timeout(2 * SECONDS + 300)
@pytest.mark.parametrize("backend", BACKENDS)
async def test_a_server_ends_flat(backend, tmp_path):
    draw = random.Random(backend)
    async with (
        serving(backend, tmp_path) as server,
        connect(server, draw, v2=True) as server.resident,
    ):
        await (await server.resident.new_session(tmp_path)).close()
        idle = (await census(server)).counts + Counter(descriptors=4)  # pools and lock files
        rounds = []
        for _ in range(ROUNDS):
            visits = await visit_for(SECONDS / ROUNDS, server, draw)
            rounds.append(now := await at_rest(server, idle))
            print(
                f"{backend}: {visits} visits, {now.megabytes} MiB, {now.blocks} blocks,",
                f"{now.threads} threads, {dict(now.counts)}",
            )
            assert not now.counts - idle
    warm = rounds[(ROUNDS - 1) // 2]
    assert now.blocks < warm.blocks * GROWTH, (now.kinds - warm.kinds).most_common(10)
    # After a flood the allocator keeps the freed memory in some rounds. A leak raises the floor.
    floor = min(each.megabytes for each in rounds[ROUNDS // 2 :])
    assert floor <= min(each.megabytes for each in rounds[: ROUNDS // 2]) * 1.25 + 16
    assert now.threads <= warm.threads + 4
