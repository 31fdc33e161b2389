"""The compacted form of a session's items. Parts are folded in the order of their names. No I/O."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import TypeAlias

from msgspec import structs

from antiphon.protocol import v2
from antiphon.protocol.binary import to_base64
from antiphon.session.catch_up import catch_up_details, catch_up_item
from antiphon.session.content import PIECE_SIZE
from antiphon.session.items import Item, Terminal
from antiphon.session.state import SessionState
from antiphon.session.tree import SessionTree
from antiphon.store.contract import Entry

Changed: TypeAlias = Mapping[str, Mapping[int, Item]]  # by session id and index
Outputs: TypeAlias = dict[tuple[str, int], tuple[bytearray, int]]


def outputs_of(changed: Changed) -> Outputs:
    """Note each terminal's output and its length, to tell later how it has changed."""
    return {
        (session_id, index): (item.output, len(item.output))
        for session_id, items in changed.items()
        for index, item in items.items()
        if isinstance(item, Terminal) and len(item.output) > PIECE_SIZE
    }


def parts_of(tree: SessionTree, changed: Changed, stored: Outputs) -> Iterator[tuple[str, Entry]]:
    """Yield the parts to write for what has changed since the outputs were as in `stored`."""
    for session_id, items in changed.items():
        state = tree.states[session_id]
        details = [*catch_up_details(SessionState(), state), state.status]
        yield f"details/{session_id}", _entry(session_id, details)
        for index, item in items.items():
            name = f"item/{session_id}/{index:010}"
            if isinstance(item, Terminal):
                for number, chunks in _later_pieces(item, *stored.get((session_id, index), ())):
                    yield f"{name}/{number:010}", _entry(session_id, chunks)
                item = structs.replace(item, output=item.output[:PIECE_SIZE])
            yield name, _entry(session_id, catch_up_item(None, item))


def _later_pieces(
    terminal: Terminal, stored: bytearray | None = None, stored_size: int = 0
) -> Iterator[tuple[int, list[v2.SessionUpdate]]]:
    """Each piece of output after the first is a part of its own, so growing rewrites little."""
    output = terminal.output
    unchanged = stored_size if output is stored else 0  # the fold appends in place
    for start in range(
        max(unchanged // PIECE_SIZE, 1) * PIECE_SIZE, max(len(output), stored_size), PIECE_SIZE
    ):
        piece = output[start : start + PIECE_SIZE]
        chunks = [v2.TerminalOutputChunk(terminal.id, to_base64(piece))] if piece else []
        yield start // PIECE_SIZE, [*chunks]


def _entry(session_id: str, updates: Iterable[v2.SessionUpdate]) -> Entry:
    return Entry([v2.SessionNotification(session_id, update) for update in updates])
