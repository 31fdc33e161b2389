"""Compare two texts line by line, within a bound on the work that takes."""

from __future__ import annotations

import io
from bisect import bisect
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate, takewhile
from operator import add, eq
from typing import Final, NamedTuple

CONTEXT: Final = 3
MAX_STEPS: Final = 2_000_000  # of difflib's inner loop: a fraction of a second
MAX_HUNKS_SIZE: Final = 8 * 1024 * 1024  # characters; escaped, still within one message


class Hunk(NamedTuple):
    """Changed lines in their context. Starts count from 1, as in a patch's `@@` line."""

    old_start: int
    new_start: int
    lines: list[str]
    """Each is a mark (space, `-` or `+`), then the text with its line ending, if it has one."""

    @property
    def old_text(self) -> str:
        return "".join(line[1:] for line in self.lines if line[0] != "+")

    @property
    def new_text(self) -> str:
        return "".join(line[1:] for line in self.lines if line[0] != "-")


class _Edit(NamedTuple):
    old_start: int
    old_end: int
    new_start: int
    new_end: int


def split_lines(text: str) -> list[str]:
    """Split as Git does, at `\\n` alone, keeping the endings."""
    return io.StringIO(text, newline="\n").readlines()


def hunks_between(old_text: str, new_text: str) -> list[Hunk] | None:
    """Return the hunks that turn one text into the other, or None if that is past the bounds."""
    old, new = split_lines(old_text), split_lines(new_text)
    edits = _edits(old, new)
    if edits is None:
        return None
    groups: list[list[_Edit]] = []
    for edit in edits:
        if groups and edit.old_start - groups[-1][-1].old_end <= 2 * CONTEXT:
            groups[-1].append(edit)
        else:
            groups.append([edit])
    hunks = [_hunk(old, new, group) for group in groups]
    size = sum(sum(map(len, hunk.lines)) for hunk in hunks)
    return hunks if size <= MAX_HUNKS_SIZE else None


def _edits(old: list[str], new: list[str]) -> list[_Edit] | None:
    from difflib import SequenceMatcher

    edits, steps = [], 0
    for old_from, old_to, new_from, new_to in _stretches(old, new):
        matcher = SequenceMatcher(None, old[old_from:old_to], new[new_from:new_to])
        # A search visits each old line, and each place where the new text has that line.
        places: dict[str, list[int]] = matcher.b2j  # type: ignore[attr-defined]
        cost = [0, *accumulate(1 + len(places.get(line, ())) for line in old[old_from:old_to])]
        regions = [_Edit(0, old_to - old_from, 0, new_to - new_from)]
        while regions:
            region = regions.pop()
            steps += cost[region.old_end] - cost[region.old_start]
            if steps > MAX_STEPS:
                return None
            old_at, new_at, size = matcher.find_longest_match(*region)
            if size:
                regions.append(region._replace(old_start=old_at + size, new_start=new_at + size))
                regions.append(region._replace(old_end=old_at, new_end=new_at))
            elif region.old_start < region.old_end or region.new_start < region.new_end:
                edits.append(_Edit(*map(add, region, (old_from, old_from, new_from, new_from))))
    return edits


def _stretches(old: list[str], new: list[str]) -> Iterator[_Edit]:
    """Yield the parts that differ. difflib is quadratic, so it gets only those, one at a time."""
    head = _common(old, new)
    tail = _common(old[head:][::-1], new[head:][::-1])
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    old_from = new_from = 0
    for old_to, new_to in [*_anchors(old, new), (len(old), len(new))]:
        if old[old_from:old_to] != new[new_from:new_to]:
            yield _Edit(head + old_from, head + old_to, head + new_from, head + new_to)
        old_from, new_from = old_to + 1, new_to + 1


def _anchors(old: list[str], new: list[str]) -> list[tuple[int, int]]:
    """Return the most lines that each text has once and both in one order (patience diff)."""
    in_old, in_new = Counter(old), Counter(new)
    place = {line: at for at, line in enumerate(new) if in_new[line] == in_old[line] == 1}
    ends: list[int] = []  # for each length of chain, the least new position that ends one
    pairs = []
    for old_at, line in enumerate(old):
        if line in place:
            length = bisect(ends, place[line])
            ends[length : length + 1] = [place[line]]
            pairs.append((length, old_at, place[line]))
    chain: list[tuple[int, int]] = []
    for length, old_at, new_at in reversed(pairs):
        if length == len(ends) - len(chain) - 1:
            chain.append((old_at, new_at))
    return chain[::-1]


def _common(old: list[str], new: list[str]) -> int:
    return sum(takewhile(bool, map(eq, old, new)))


def _hunk(old: list[str], new: list[str], edits: list[_Edit]) -> Hunk:
    lead = min(CONTEXT, edits[0].old_start)
    at = old_start = edits[0].old_start - lead
    lines = []
    for edit in edits:
        lines += [" " + line for line in old[at : edit.old_start]]
        lines += ["-" + line for line in old[edit.old_start : edit.old_end]]
        lines += ["+" + line for line in new[edit.new_start : edit.new_end]]
        at = edit.old_end
    lines += [" " + line for line in old[at : at + CONTEXT]]
    # An empty side starts at 0.
    return Hunk(old_start + bool(old), edits[0].new_start - lead + bool(new), lines)
