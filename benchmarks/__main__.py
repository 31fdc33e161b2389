"""Usage: python -m benchmarks [--quick] [ROW…]. Prints Markdown, with progress on stderr."""

import argparse
import asyncio
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks.fleet import HAS_POSTGRES
from benchmarks.interfaces import CHROMIUM
from benchmarks.probes import Probe, Run
from benchmarks.rows import ROWS
from benchmarks.runner import Result, heats, measure
from benchmarks.sides import HAS_NODE
from benchmarks.table import Row, tables


async def measure_rows(rows: list[Row], run: Run) -> dict[Probe, Result]:
    results: dict[Probe, Result] = {}
    for heat in heats(row.probes for row in rows):
        print(*(row.name for row in rows if row.ours in heat), sep=", ", file=sys.stderr)
        results |= await measure(heat, run)
    return results


def main() -> int:
    """Exit with 1 if a program failed or lost messages. A missed target is only reported."""
    by_name = {row.name: row for row in ROWS}
    parser = argparse.ArgumentParser("python -m benchmarks")
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of: {', '.join(by_name)}")
    parser.add_argument("--quick", action="store_true", help="small and rough: do the rows run?")
    options = parser.parse_args()
    if unknown := [name for name in options.rows if name not in by_name]:
        parser.error(f"no row is named {unknown[0]}; choose from {', '.join(by_name)}")
    rows = [by_name[name] for name in options.rows] or ROWS

    with tempfile.TemporaryDirectory() as folder:
        run = Run(Path(folder))
        if options.quick:
            run = replace(run, shrink=20, repetitions=1, sample_seconds=0.05)
        results = asyncio.run(measure_rows(rows, run))
    print(tables(rows, results))
    if options.quick:
        print("\nA quick run is too small for its figures to mean much.")
    if not HAS_NODE:
        print("\nThe TypeScript SDK was left out: it needs Node and `npm install`.")
    if not HAS_POSTGRES:
        print("\nThe rows on PostgreSQL were left out: it is not installed.")
    if not CHROMIUM:
        print("\nThe row in Chromium was left out: it is not installed.")
    return any(result.failed for result in results.values())


if __name__ == "__main__":
    sys.exit(main())
