"""Many clients of one server. They only count frames, so that the server is what is measured."""

from __future__ import annotations

import asyncio
import json
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from typing import Any

import psutil

from antiphon.client.targets import Remote
from antiphon.protocol.limits import Limits
from antiphon.transport import Pausable, Transport
from benchmarks.probes import Probe, Run, Sampler, environment
from benchmarks.sides import ON_SQLITE, ROOT, SERVED, running, url_of
from benchmarks.workloads import MIB, Workload

GO = [{"type": "text", "text": "go"}]


class Counter:
    """A client of one session."""

    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self.chunks = 0
        self.session = ""
        self._answers: asyncio.Queue[Any] = asyncio.Queue()
        self._idle = asyncio.Event()
        transport.start(self, Limits().message_bytes)

    def frames_received(self, frames: list[bytes]) -> None:
        for frame in frames:
            if frame.find(b'"agent_message_chunk"', 0, 200) >= 0:
                self.chunks += 1
            elif "id" in (message := json.loads(frame)):
                self._answers.put_nowait(message)
            elif message["params"]["update"].get("stopReason"):
                self._idle.set()

    def input_ended(self, reason: Exception) -> None:
        self._answers.put_nowait({"error": reason})
        self._idle.set()

    async def call(self, method: str, **params: Any) -> Any:
        request = {"jsonrpc": "2.0", "id": 0, "method": method, "params": params}
        self.transport.send(json.dumps(request).encode())
        return (await self._answers.get())["result"]

    async def hear_turn(self, workload: Workload) -> None:
        await self._idle.wait()
        if self.chunks != workload.counts()["chunks"]:
            raise ValueError(f"received {self.chunks} chunks, not {workload.counts()['chunks']}")


async def join(stack: AsyncExitStack, url: str, session: str = "") -> Counter:
    remote = Remote(url, SERVED.env["ANTIPHON_TOKEN"], Limits())
    client = Counter(await stack.enter_async_context(remote.open_transport()))
    await client.call("initialize", protocolVersion=2, info={"name": "crowd", "version": "1"})
    if session:
        await client.call("session/resume", sessionId=session, cwd=str(ROOT))
    client.session = session or (await client.call("session/new", cwd=str(ROOT)))["sessionId"]
    return client


def connected_sessions(workload: Workload) -> Probe:
    """The server's resident MiB while each session, after its turn, has a connection of its own."""

    @asynccontextmanager
    async def start(run: Run) -> AsyncIterator[Sampler]:
        async def sample() -> float:
            env = environment(SERVED.using("", **ON_SQLITE.env), workload, run)
            async with running(SERVED.agent, env, server=True) as server, AsyncExitStack() as stack:
                url = await url_of(server, "ws")
                for _ in range(workload.shrunk(run.shrink).sessions):
                    client = await join(stack, url)
                    await client.call("session/prompt", sessionId=client.session, prompt=GO)
                    await client.hear_turn(replace(workload, sessions=1))
                return psutil.Process(server.pid).memory_info().rss / MIB

        yield sample

    return Probe(SERVED.label, start)


def watchers(label: str, workload: Workload, count: int, *, stalled: int) -> Probe:
    """The milliseconds until `count` watchers have a whole turn, while others read nothing."""

    @asynccontextmanager
    async def start(run: Run) -> AsyncIterator[Sampler]:
        turn = workload.shrunk(run.shrink)

        async def sample() -> float:
            async with AsyncExitStack() as stack:
                first = await join(stack, url)
                crowd = [await join(stack, url, first.session) for _ in range(count - 1 + stalled)]
                for client in crowd[:stalled]:
                    assert isinstance(client.transport, Pausable)
                    client.transport.pause_reading()
                began = time.perf_counter()
                await first.call("session/prompt", sessionId=first.session, prompt=GO)
                for client in [first, *crowd[stalled:]]:
                    await client.hear_turn(turn)
                return (time.perf_counter() - began) * 1e3

        async with running(SERVED.agent, environment(SERVED, turn, run), server=True) as server:
            url = await url_of(server, "ws")
            yield sample

    return Probe(label, start)
