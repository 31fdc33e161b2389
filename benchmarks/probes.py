"""Ways to measure. A probe sets up once, then gives a sample each time it is asked."""

from __future__ import annotations

import asyncio
import json
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

import psutil

from benchmarks.sides import Side, read_line, running, url_of
from benchmarks.workloads import MIB, ONE_TURN, Workload

Sampler = Callable[[], Awaitable[float]]


@dataclass(frozen=True)
class Run:
    """The settings of one run of the benchmarks."""

    scratch: Path
    shrink: int = 1  # divides every count
    repetitions: int = 5
    sample_seconds: float = 0.3  # a sample repeats its work for at least this long


@dataclass(frozen=True, eq=False)
class Probe:
    label: str
    start: Callable[[Run], AbstractAsyncContextManager[Sampler]]
    warm_up_seconds: float = 0  # of samples to throw away, past the first


class Pair:
    """A side's client and agent, connected and waiting to run a workload."""

    def __init__(
        self,
        client: asyncio.subprocess.Process,
        server: asyncio.subprocess.Process | None,
        expected: Counter[str],
    ) -> None:
        self.client = client
        self.server = server
        self.expected = expected

    async def seconds(self, order: str = "run") -> float:
        """Run the workload once, and fail unless the client received exactly all of it."""
        assert self.client.stdin
        self.client.stdin.write(f"{order}\n".encode())
        report = json.loads(await read_line(self.client))
        if Counter(report["counts"]) != self.expected:
            raise ValueError(f"received {report['counts']}, not {dict(self.expected)}")
        return float(report["seconds"])

    def resident_mib(self, role: str) -> float:
        client = psutil.Process(self.client.pid)
        if role == "client":
            processes = [client]
        elif self.server:
            server = psutil.Process(self.server.pid)
            processes = [server, *server.children(recursive=True)]
        else:
            processes = client.children(recursive=True)
        return sum(process.memory_info().rss for process in processes) / MIB


def environment(side: Side, workload: Workload, run: Run) -> dict[str, str]:
    scratch = Path(tempfile.mkdtemp(dir=run.scratch))
    path = scratch / "workload.json"
    path.write_text(json.dumps(asdict(workload)))
    env = {name: value.format(scratch=scratch) for name, value in side.env.items()}
    return {**env, "WORKLOAD": str(path)}


@asynccontextmanager
async def paired(side: Side, workload: Workload, run: Run) -> AsyncIterator[Pair]:
    workload = workload.shrunk(run.shrink)
    env = environment(side, workload, run)
    async with AsyncExitStack() as stack:
        server, target = None, side.agent
        if side.scheme:
            server = await stack.enter_async_context(running(side.agent, env, server=True))
            target = [await url_of(server, side.scheme)]
        client = await stack.enter_async_context(running([*side.client, *target], env))
        await read_line(client)
        yield Pair(client, server, workload.counts())


async def mean_seconds(work: Sampler, run: Run) -> float:
    """Repeat work that times itself until the sample is long enough to be steady."""
    times = [await work()]
    while sum(times) < run.sample_seconds:
        times.append(await work())
    return sum(times) / len(times)


def stopwatch(work: Callable[[], Awaitable[object]], run: Run, unit: float = 1e3) -> Sampler:
    """Return a sampler of the time that `work` takes, by default in milliseconds."""

    async def once() -> float:
        start = time.perf_counter()
        await work()
        return time.perf_counter() - start

    async def sample() -> float:
        return await mean_seconds(once, run) * unit

    return sample


@cache  # rows that name the same measurement share it
def rate(side: Side, workload: Workload, what: str, unit: int = 1) -> Probe:
    """How many of `what`, a key of `Workload.counts`, the client receives a second."""

    @asynccontextmanager
    async def start(run: Run) -> AsyncIterator[Sampler]:
        async with paired(side, workload, run) as pair:

            async def sample() -> float:
                return pair.expected[what] / unit / await mean_seconds(pair.seconds, run)

            yield sample

    return Probe(side.label, start, side.warm_up_seconds)


def duration(label: str, side: Side, workload: Workload, order: str) -> Probe:
    """The milliseconds that the client takes to carry out `order`."""

    @asynccontextmanager
    async def start(run: Run) -> AsyncIterator[Sampler]:
        async with paired(side, workload, run) as pair:

            async def sample() -> float:
                return await pair.seconds(order) * 1e3

            yield sample

    return Probe(label, start)


def memory(side: Side, role: str, workload: Workload = ONE_TURN) -> Probe:
    """The resident MiB of the "agent" or the "client" after the workload."""

    @asynccontextmanager
    async def start(run: Run) -> AsyncIterator[Sampler]:
        async with paired(side, workload, run) as pair:
            await pair.seconds()

            async def sample() -> float:
                return pair.resident_mib(role)

            yield sample

    return Probe(side.label, start)


def start_up(side: Side) -> Probe:
    """The milliseconds from spawning an agent to reading its answer to `initialize`."""
    params = {"protocolVersion": side.version, "info": {"name": "benchmark", "version": "1"}}
    request = json.dumps({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params})

    @asynccontextmanager
    async def start(run: Run) -> AsyncIterator[Sampler]:
        env = environment(side, ONE_TURN, run)

        async def sample() -> float:
            began = time.perf_counter()
            async with running(side.agent, env) as agent:
                assert agent.stdin
                agent.stdin.write(f"{request}\n".encode())
                answer = await read_line(agent)
                seconds = time.perf_counter() - began
            if json.loads(answer).get("result", {}).get("protocolVersion") != side.version:
                raise ValueError(f"initialize was answered with {answer}")
            return seconds * 1e3

        yield sample

    return Probe(side.label, start)


def command(label: str, arguments: Sequence[str]) -> Probe:
    """The milliseconds that a command takes to succeed."""

    async def work() -> None:
        async with running(arguments, {}) as process:
            pass
        if process.returncode:
            raise ChildProcessError(f"{arguments[0]} exited with status {process.returncode}")

    @asynccontextmanager
    async def start(run: Run) -> AsyncIterator[Sampler]:
        yield stopwatch(work, run)

    return Probe(label, start)
