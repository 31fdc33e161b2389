"""The benchmarks judge fairly. No test here looks at how long anything took."""

from contextlib import asynccontextmanager
from dataclasses import replace

import pytest

from benchmarks import workloads
from benchmarks.probes import Probe, Run, paired
from benchmarks.rows import ROWS
from benchmarks.runner import Result, heats, measure
from benchmarks.sides import OURS, python_sdk, typescript_sdk
from benchmarks.table import Row, verdict
from tests.support.schema import needs_node


def scripted(*samples, log=None):
    @asynccontextmanager
    async def start(run):
        rest = iter(samples)

        async def sample():
            value = next(rest)
            if log is not None:
                log.append(value)
            return float(value)

        yield sample

    return Probe("scripted", start)


async def test_rivals_take_turns_and_the_warm_up_is_dropped(tmp_path):
    log = []
    first, second = scripted(1, 3, 5, log=log), scripted(2, 4, 6, log=log)
    broken = scripted(1, "not a number")

    results = await measure([first, broken, second], Run(tmp_path, repetitions=2))

    assert log == [1, 2, 3, 4, 5, 6]
    assert (results[first].samples, results[second].samples) == ([3, 5], [4, 6])
    assert results[broken].failed


def test_rows_that_share_a_probe_run_together():
    assert heats(["ab", "cd", "eb"]) == [["c", "d"], ["a", "b", "e"]]


@pytest.mark.parametrize(
    ("unit", "target", "expected"),
    [
        ("chunks/s", 2, ["2.00×", "≥ 2×", "met"]),
        ("chunks/s", 3, ["2.00×", "≥ 3×", "**missed**"]),
        ("ms", 2, ["4.00×", "≤ 2×", "**missed**"]),
    ],
)
def test_the_verdict_is_against_the_best_rival(unit, target, expected):
    ours, low, high = scripted(), scripted(), scripted()
    results = {ours: Result([1, 40, 900]), low: Result([10]), high: Result([20])}

    assert verdict(Row("row", "Row", unit, ours, [low, high], target), results) == expected


@pytest.mark.parametrize(
    "side",
    [
        pytest.param(OURS, id="antiphon"),
        pytest.param(typescript_sdk(2), id="typescript", marks=needs_node),
        pytest.param(typescript_sdk(2).over("ws"), id="typescript-ws", marks=needs_node),
        pytest.param(python_sdk(2).over("http"), id="python-http"),
    ],
)
async def test_a_sample_counts_only_if_everything_arrived(side, tmp_path):
    everything = replace(workloads.MIX, turns=2, sessions=2)
    async with paired(side, everything, Run(tmp_path)) as pair:
        assert await pair.seconds() > 0

        pair.expected["text bytes"] += 1
        with pytest.raises(ValueError, match="received"):
            await pair.seconds()


@pytest.mark.parametrize("name", ["sync", "chat", "export", "page"])
async def test_a_row_of_each_kind_of_interface_runs(name, tmp_path):
    [row] = [row for row in ROWS if row.name == name]
    async with row.ours.start(Run(tmp_path, shrink=200, sample_seconds=0)) as sample:
        assert await sample() > 0
