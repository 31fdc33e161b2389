"""Lists, copies and deletes stored sessions, and says what was done."""

from __future__ import annotations

import os
import time
from collections import Counter

from antiphon.console.archive import Archive, Stored, default_folder
from antiphon.console.output import print_json, remark
from antiphon.protocol.errors import AntiphonError
from antiphon.render.layout import line, make_console, visible
from antiphon.store import SessionBusy, SessionMissing


async def print_list(store: str | None, cwd: str | None, limit: int, *, as_json: bool) -> None:
    async with Archive(store) as archive:
        found = await archive.latest(cwd and os.path.abspath(cwd), limit + 1)
    if as_json:
        print_json([stored.summary for stored in found[:limit]])
    elif found:
        _print_rows([_row(stored) for stored in found[:limit]])
    else:
        remark("No sessions.")
    if len(found) > limit:
        remark(f"These are the latest {limit}. Raise --limit for more.")


async def delete(store: str | None, session_ids: list[str]) -> None:
    async with Archive(store) as archive:
        # All are found first, so that a mistyped id deletes nothing.
        for stored in [_only(await archive.find(each)) for each in dict.fromkeys(session_ids)]:
            await stored.delete()
            print(f"Deleted {visible(stored.record.id)}")


def _only(found: list[Stored]) -> Stored:
    """Bridges may hold copies of one session, or different ones of agents that count from 1."""
    if len(found) > 1:
        files = (default_folder() / f"{stored.agent}.db" for stored in found)
        ways = " or ".join(f'--store "{file}"' for file in files)
        raise AntiphonError(f"Several stores have a session {found[0].record.id!r}. Add {ways}")
    return found[0]


async def copy(source: str, target: str) -> bool:
    """Return whether `target` now has every session."""
    counts: Counter[str] = Counter()
    async with Archive(source) as archive:
        async for session_id, outcome in archive.copy_to(target):
            counts[outcome] += 1
            if outcome == "busy":
                remark(f"Skipped: {SessionBusy.of(session_id)}")
    print(f"Copied {counts['copied']}, already there {counts['exists']}, open {counts['busy']}")
    return not counts["busy"]


async def prune(store: str | None, age: float, *, dry_run: bool) -> None:
    count = 0
    async with Archive(store) as archive:
        async for stored in archive.last_used_before(time.time() - age):
            name = visible(stored.record.id)
            try:
                if dry_run or await stored.delete(unless_used=True):
                    print("Would delete" if dry_run else "Deleted", name)
                    count += 1
            except (SessionBusy, SessionMissing) as error:
                remark(f"Skipped: {error}")
    if not count:
        remark("No session to delete.")


def _row(stored: Stored) -> list[str]:
    record = stored.record
    cells = [record.id, stored.when, stored.agent, record.title or "", record.cwd]
    return [" ".join(visible(cell).splitlines()).replace("\t", " ") for cell in cells]


def _print_rows(rows: list[list[str]]) -> None:
    console = make_console()
    if not console.is_terminal:
        print(*("\t".join(row) for row in rows), sep="\n")
        return
    for session_id, when, agent, title, cwd in rows:
        console.print(line((session_id, "cyan"), "  ", (title, "bold")))
        console.print(line(("  " + " · ".join(filter(None, [when, agent, cwd])), "dim")))
