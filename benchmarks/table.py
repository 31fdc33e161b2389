"""A row of the benchmarks, its verdict, and the Markdown that shows them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median

from benchmarks.probes import Probe
from benchmarks.runner import Result
from benchmarks.sides import PEERS

Results = Mapping[Probe, Result]
COLUMNS = [peer.label for peer in PEERS]


@dataclass(frozen=True)
class Row:
    """Our figure over the best rival's is held to `target`. With no rival, the figure itself is."""

    name: str
    title: str
    unit: str
    ours: Probe
    rivals: Sequence[Probe]
    target: float

    @property
    def probes(self) -> list[Probe]:
        return [self.ours, *self.rivals]

    @property
    def more_is_better(self) -> bool:
        return self.unit.endswith("/s")


def tables(rows: Sequence[Row], results: Results) -> str:
    """Return one table of the rows against the SDKs, and one of the rest."""
    races = [row for row in rows if row.rivals and row.rivals[0].label in COLUMNS]
    against_peers = [_line(row, _peer_cells(row, results), results) for row in races]
    alone = [_line(row, [_baseline(row, results)], results) for row in rows if row not in races]
    parts = [_markdown(COLUMNS, against_peers), _markdown(["Compared with"], alone)]
    if "†" in "".join(parts):
        parts.append("† Fewer than three samples.")
    return "\n\n".join(filter(None, parts))


def verdict(row: Row, results: Results) -> list[str]:
    """Return the ratio, the target, and whether it was met."""
    target = f"{'≥' if row.more_is_better else '≤'} {row.target:g}{'×' if row.rivals else ''}"
    if any(results[probe].failed for probe in row.probes):
        return ["", target, "**failed**"]
    ours, *rivals = (median(results[probe].samples) for probe in row.probes)
    ratio = ours / (max if row.more_is_better else min)(rivals, default=1)
    met = ratio >= row.target if row.more_is_better else ratio <= row.target
    return [f"{ratio:.2f}×" if rivals else "", target, "met" if met else "**missed**"]


def _line(row: Row, rivals: list[str], results: Results) -> list[str]:
    ours = _figure(results[row.ours])
    return [f"`{row.name}`", f"{row.title}, {row.unit}", ours, *rivals, *verdict(row, results)]


def _peer_cells(row: Row, results: Results) -> list[str]:
    figures = {probe.label: _figure(results[probe]) for probe in row.rivals}
    return [figures.get(column, "") for column in COLUMNS]


def _baseline(row: Row, results: Results) -> str:
    return ", ".join(f"{probe.label}: {_figure(results[probe])}" for probe in row.rivals)


def _figure(result: Result) -> str:
    if result.failed:
        return "failed"
    value = float(f"{median(result.samples):.3g}")
    return (f"{value:,.0f}" if value >= 100 else f"{value:g}") + "†" * (len(result.samples) < 3)


def _markdown(rivals: list[str], lines: list[list[str]]) -> str:
    if not lines:
        return ""
    head = ["Row", "Measures", "Antiphon", *rivals, "Ratio", "Target", "Result"]
    widths = [max(map(len, column)) for column in zip(head, *lines, strict=True)]
    on_left = [name in ("Row", "Measures", "Result") for name in head]
    rule = [
        "-" * (width - 1) + ("-" if left else ":")
        for width, left in zip(widths, on_left, strict=True)
    ]

    def padded(cells: list[str]) -> str:
        shapes = zip(cells, widths, on_left, strict=True)
        return " | ".join(c.ljust(w) if left else c.rjust(w) for c, w, left in shapes)

    return "\n".join(f"| {padded(cells)} |" for cells in [head, rule, *lines])
