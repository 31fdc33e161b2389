"""A past session, from a store or a recording, as `sessions show` and `export` print it."""

from __future__ import annotations

import sys
from typing import Literal, NamedTuple

from antiphon.console.archive import Archive
from antiphon.console.output import print_json, print_update, remark
from antiphon.protocol.model import JsonObject
from antiphon.session import SessionState, catch_up
from antiphon.session.export import export_state
from antiphon.session.tree import SessionTree


class History(NamedTuple):
    tree: SessionTree
    cwd: str
    when: str
    summary: JsonObject


async def read_stored(store: str | None, session_id: str) -> History:
    async with Archive(store) as archive:
        stored, *_ = await archive.find(session_id)
        return History(await stored.read(), stored.record.cwd, stored.when, stored.summary)


def read_recorded(path: str) -> list[History]:
    from antiphon.check.folding import fold_recording
    from antiphon.check.recording import Recording

    recording = Recording(path)
    found = fold_recording(recording)
    for note in recording.notes if found else [*recording.notes, "No session was set up in it."]:
        remark(note)
    return [History(tree, cwd, "", {"sessionId": tree.root_id, "cwd": cwd}) for cwd, tree in found]


def show(histories: list[History]) -> None:
    from antiphon.render import Transcript, make_console
    from antiphon.render.layout import line

    for tree, cwd, when, _ in histories:
        transcript = Transcript(make_console(), cwd=cwd)
        state = " · ".join(filter(None, [when, cwd, tree.root.status.state]))
        transcript.add(line((tree.root.title or tree.root_id, "bold"), (f"\n{state}", "dim")))
        transcript.replay(tree)
        transcript.finish()


def export(histories: list[History], output: Literal["json", "jsonl", "html"]) -> None:
    if output == "html":
        from antiphon.render.html import export_html

        sys.stdout.buffer.write(export_html(*(each[:2] for each in histories)).encode())
        return
    for tree, _, _, summary in histories:
        if output == "jsonl":
            for each, state in tree.walk():
                for update in catch_up(SessionState(), state):
                    print_update(update, None if each == tree.root_id else each)
        else:
            states = {each: export_state(state) for each, state in tree.walk()}
            print_json({**summary, "state": states.pop(tree.root_id), "children": states})
