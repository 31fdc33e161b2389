"""What `antiphon sessions` prints."""

from __future__ import annotations

import os
import sys
import time
from collections import Counter
from typing import Literal, NamedTuple

from antiphon.console.archive import Archive, Stored
from antiphon.console.output import print_json, print_update, remark
from antiphon.host.listing import session_info
from antiphon.protocol.codec import to_json
from antiphon.render import Transcript, make_console
from antiphon.render.layout import line, visible
from antiphon.session import catch_up
from antiphon.session.export import export_state
from antiphon.session.state import SessionState
from antiphon.session.tree import SessionTree
from antiphon.store import SessionBusy, SessionMissing


class _Read(NamedTuple):
    tree: SessionTree
    cwd: str
    when: str
    summary: dict[str, object]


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

    async def show(self, name: str) -> None:
        for tree, cwd, when, _ in await self._read(name):
            transcript = Transcript(make_console(), cwd=cwd)
            state = " · ".join(filter(None, [when, cwd, tree.root.status.state]))
            transcript.add(line((tree.root.title or tree.root_id, "bold"), (f"\n{state}", "dim")))
            transcript.replay(tree)
            transcript.finish()

    async def export(self, name: str, output: Literal["json", "jsonl", "html"]) -> None:
        sessions = await self._read(name)
        if output == "html":
            from antiphon.render.html import export_html

            sys.stdout.buffer.write(export_html(*(read[:2] for read in sessions)).encode())
            return
        for tree, _, _, summary in sessions:
            if output == "jsonl":
                for each, state in tree.walk():
                    for update in catch_up(SessionState(), state):
                        print_update(update, None if each == tree.root_id else each)
            else:
                states = {each: export_state(state) for each, state in tree.walk()}
                print_json({**summary, "state": states.pop(tree.root_id), "children": states})

    async def _read(self, name: str) -> list[_Read]:
        """Return the stored session with that id, or each session of the recording at that path."""
        if os.path.isfile(name):
            return _read_recording(name)
        async with self._archive as archive:
            stored = await archive.find(name)
            return [
                _Read(await stored.read(), stored.record.cwd, _row(stored)[1], _summary(stored))
            ]

    async def delete(self, session_ids: list[str]) -> None:
        async with self._archive as archive:
            # All are found first, so that a mistyped id deletes nothing.
            for stored in [await archive.find(each) for each in dict.fromkeys(session_ids)]:
                await stored.delete()
                print(f"Deleted {visible(stored.record.id)}")

    async def copy(self, target: str) -> bool:
        """Return whether `target` now has every session."""
        counts: Counter[str] = Counter()
        async with self._archive as archive:
            async for session_id, outcome in archive.copy_to(target):
                counts[outcome] += 1
                if outcome == "busy":
                    remark(f"Skipped: {SessionBusy.of(session_id)}")
        print(f"Copied {counts['copied']}, already there {counts['exists']}, open {counts['busy']}")
        return not counts["busy"]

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


def _read_recording(path: str) -> list[_Read]:
    from antiphon.check.folding import fold_recording
    from antiphon.check.recording import Recording

    recording = Recording(path)
    found = fold_recording(recording)
    for note in recording.notes if found else [*recording.notes, "No session was set up in it."]:
        remark(note)
    return [_Read(tree, cwd, "", {"sessionId": tree.root_id, "cwd": cwd}) for cwd, tree in found]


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
