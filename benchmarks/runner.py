"""Takes the samples: rivals side by side, in turns, so that a noisy moment hurts them all."""

from __future__ import annotations

import asyncio
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field

from benchmarks.probes import Probe, Run, Sampler

PATIENCE = 4.0
"""The seconds of measuring after which a probe is asked for no more samples."""

SELF_WARMING = 2.0
"""The seconds from which a first sample counts, unless its probe asks for a warm-up."""


@dataclass
class Result:
    samples: list[float] = field(default_factory=list)
    seconds: float = 0.0
    failed: bool = False


def heats(rivalries: Iterable[Sequence[Probe]]) -> list[list[Probe]]:
    """Merge the groups that share a probe, so that each probe is measured once."""
    merged: list[list[Probe]] = []
    for probes in rivalries:
        joined = [heat for heat in merged if set(heat) & set(probes)]
        merged = [heat for heat in merged if heat not in joined]
        merged.append(list(dict.fromkeys(probe for heat in [*joined, probes] for probe in heat)))
    return merged


async def measure(heat: Sequence[Probe], run: Run) -> dict[Probe, Result]:
    results = {probe: Result() for probe in heat}
    samplers: dict[Probe, Sampler] = {}

    def fail(probe: Probe, error: Exception) -> None:
        print(f"{probe.label} failed: {error!r}", file=sys.stderr)
        results[probe].failed = True

    async with AsyncExitStack() as stack:

        async def start(probe: Probe) -> None:
            try:
                samplers[probe] = await stack.enter_async_context(probe.start(run))
            except Exception as error:
                fail(probe, error)

        async def sample(probe: Probe) -> None:
            result, began = results[probe], time.perf_counter()
            try:
                result.samples.append(await samplers[probe]())
            except Exception as error:
                fail(probe, error)
            result.seconds += time.perf_counter() - began

        await asyncio.gather(*map(start, heat))
        for probe, result in results.items():
            while not result.failed and result.seconds <= probe.warm_up_seconds / run.shrink:
                await sample(probe)
            if probe.warm_up_seconds or result.seconds < SELF_WARMING:
                result.samples, result.seconds = [], 0
        for _ in range(run.repetitions):
            for probe, result in results.items():
                if not result.failed and result.seconds <= PATIENCE:
                    await sample(probe)
    return results
