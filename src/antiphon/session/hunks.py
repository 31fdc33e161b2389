"""Compare two texts line by line, within a bound on the work that takes."""

from __future__ import annotations

import io
from itertools import accumulate, takewhile
from operator import eq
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

    # difflib is quadratic, so it gets only what lies between the common head and tail.
    head = _common(old, new)
    tail = _common(old[head:][::-1], new[head:][::-1])
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    matcher = SequenceMatcher(None, old, new)
    # A search visits each old line, and each place where the new text has that line.
    places: dict[str, list[int]] = matcher.b2j  # type: ignore[attr-defined]
    cost = [0, *accumulate(1 + len(places.get(line, ())) for line in old)]
    edits, steps = [], 0
    regions = [_Edit(0, len(old), 0, len(new))]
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
            edits.append(_Edit(*(head + position for position in region)))
    return edits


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
