"""What `antiphon sessions` prints."""

from __future__ import annotations

import os
import time
from typing import Literal

from antiphon.console.archive import Archive, Stored
from antiphon.console.output import print_json, print_update, remark
from antiphon.host.listing import session_info
from antiphon.protocol.codec import to_json
from antiphon.render import Transcript, make_console
from antiphon.render.layout import line, visible
from antiphon.session import catch_up
from antiphon.session.export import export_state
from antiphon.session.state import SessionState
from antiphon.store import SessionBusy, SessionMissing


class Sessions:
    def __init__(self, store: str | None) -> None:
        self._archive = Archive(store)

    async def print_list(self, cwd: str | None, limit: int, *, as_json: bool) -> None:
        async with self._archive as archive:
            found = await archive.latest(cwd and os.path.abspath(cwd), limit + 1)
        if as_json:
            print_json([_summary(stored) for stored in found[:limit]])
        elif found:
            _print_rows([_row(stored) for stored in found[:limit]])
        else:
            remark("No sessions.")
        if len(found) > limit:
            remark(f"These are the latest {limit}. Raise --limit for more.")

    async def show(self, session_id: str) -> None:
        async with self._archive as archive:
            stored = await archive.find(session_id)
            tree = await stored.read()
        _, when, _, title, cwd = _row(stored)
        transcript = Transcript(make_console(), cwd=stored.record.cwd)
        state = f"{when} · {cwd} · {tree.root.status.state}"
        transcript.add(line((title or session_id, "bold"), (f"\n{state}", "dim")))
        transcript.replay(tree)
        transcript.finish()

    async def export(self, session_id: str, output: Literal["json", "jsonl"]) -> None:
        async with self._archive as archive:
            stored = await archive.find(session_id)
            tree = await stored.read()
        if output == "jsonl":
            for each, state in tree.walk():
                for update in catch_up(SessionState(), state):
                    print_update(update, None if each == session_id else each)
        else:
            states = {each: export_state(state) for each, state in tree.walk()}
            print_json({**_summary(stored), "state": states.pop(session_id), "children": states})

    async def delete(self, session_ids: list[str]) -> None:
        async with self._archive as archive:
            # All are found first, so that a mistyped id deletes nothing.
            for stored in [await archive.find(each) for each in dict.fromkeys(session_ids)]:
                await stored.delete()
                print(f"Deleted {visible(stored.record.id)}")

    async def prune(self, age: float, *, dry_run: bool) -> None:
        count = 0
        async with self._archive as archive:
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


def _summary(stored: Stored) -> dict[str, object]:
    return {**to_json(session_info(stored.record)), "agent": stored.agent or None}


def _row(stored: Stored) -> list[str]:
    record = stored.record
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(record.updated_at))
    cells = [record.id, when, stored.agent, record.title or "", record.cwd]
    return [" ".join(visible(cell).splitlines()).replace("\t", " ") for cell in cells]


def _print_rows(rows: list[list[str]]) -> None:
    console = make_console()
    if not console.is_terminal:
        print(*("\t".join(row) for row in rows), sep="\n")
        return
    for session_id, when, agent, title, cwd in rows:
        console.print(line((session_id, "cyan"), "  ", (title, "bold")))
        console.print(line(("  " + " · ".join(filter(None, [when, agent, cwd])), "dim")))
