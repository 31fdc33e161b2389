"""Compare two texts line by line, within a bound on the work that takes."""

from __future__ import annotations

import io
from bisect import bisect
from collections.abc import Iterator
from itertools import accumulate
from operator import add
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
        return "".join([line[1:] for line in self.lines if line[0] != "+"])

    @property
    def new_text(self) -> str:
        return "".join([line[1:] for line in self.lines if line[0] != "-"])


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
    edits, steps = [], 0
    for stretch in _stretches(old, new):
        old_from, old_to, new_from, new_to = stretch
        before, after = old[old_from:old_to], new[new_from:new_to]
        if set(before).isdisjoint(after):  # as most are, and then there is nothing to search for
            edits.append(stretch)
            continue
        from difflib import SequenceMatcher

        matcher = SequenceMatcher(None, before, after)
        # A search visits each old line, and each place where the new text has that line.
        places: dict[str, list[int]] = matcher.b2j  # type: ignore[attr-defined]
        cost = [0, *accumulate(1 + len(places.get(line, ())) for line in before)]
        regions = [_Edit(0, len(before), 0, len(after))]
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
    whole = _trimmed(old, new, 0, len(old), 0, len(new))
    old_from, new_from = whole.old_start, whole.new_start
    for old_to, new_to in [*_anchors(old, new, whole), (whole.old_end, whole.new_end)]:
        if old[old_from:old_to] != new[new_from:new_to]:
            yield _trimmed(old, new, old_from, old_to, new_from, new_to)
        old_from, new_from = old_to + 1, new_to + 1


def _trimmed(
    old: list[str], new: list[str], old_from: int, old_to: int, new_from: int, new_to: int
) -> _Edit:
    """Return a stretch without the lines that both sides start or end with."""
    while old_from < old_to and new_from < new_to and old[old_from] == new[new_from]:
        old_from, new_from = old_from + 1, new_from + 1
    while old_from < old_to and new_from < new_to and old[old_to - 1] == new[new_to - 1]:
        old_to, new_to = old_to - 1, new_to - 1
    return _Edit(old_from, old_to, new_from, new_to)


def _anchors(old: list[str], new: list[str], within: _Edit) -> list[tuple[int, int]]:
    """Return the most lines that each text has once and both in one order (patience diff)."""
    in_old = _places(old, within.old_start, within.old_end)
    in_new = _places(new, within.new_start, within.new_end)
    ends: list[int] = []  # for each length of chain, the least new position that ends one
    pairs = []
    for line, old_at in in_old.items():
        if old_at is not None and (new_at := in_new.get(line)) is not None:
            length = bisect(ends, new_at)
            ends[length : length + 1] = [new_at]
            pairs.append((length, (old_at, new_at)))
    chain, wanted = [], len(ends) - 1
    for length, pair in reversed(pairs):
        if length == wanted:
            chain.append(pair)
            wanted -= 1
    return chain[::-1]


def _places(lines: list[str], start: int, end: int) -> dict[str, int | None]:
    """Return where each line is, or None for one that is repeated."""
    places: dict[str, int | None] = {}
    for at, line in enumerate(lines[start:end], start):
        places[line] = None if line in places else at
    return places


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
