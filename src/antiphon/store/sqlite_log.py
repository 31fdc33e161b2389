"""A session's log in SQLite: rows of one or more entries, one entry to a line.

A new row changes three pages of the file, and filling a row that has room changes one. So small
entries share a row, which is what makes a commit cheap.
"""

from __future__ import annotations

from sqlite3 import Connection
from typing import Final

from msgspec import DecodeError, Struct

from antiphon.store.contract import Entry, Log
from antiphon.store.sqlite_file import PAGE_ROOM, padded

_SPAN: Final = 2**32  # a row's id is its session's key times this, plus its first entry's position
_ROW_ROOM: Final = 2 * PAGE_ROOM
_ROW: Final = padded(b"") + b"%%-%db" % _ROW_ROOM  # a format that fills the room with spaces

# Both take the same values. Numbering them would make Python 3.12.0 to 3.12.3 warn.
_HELD: Final = "EXISTS (SELECT 1 FROM sessions WHERE key = ? AND fence = ? AND owner = ?)"
_ADD_ROW: Final = f"INSERT INTO entries (body, id) SELECT ?, ? WHERE {_HELD}"
_FILL_ROW: Final = f"UPDATE entries SET body = ? WHERE id = ? AND {_HELD}"


class Tail(Struct, frozen=True, gc=False):
    """The end of a log, as the holder of its claim remembers it."""

    holder: tuple[int, int, str | None]  # the session's key, the claim's fence, and the owner
    position: int
    row_id: int = 0  # of a row that has room,
    lines: bytes = b""  # and what it holds

    def append(self, line: bytes) -> tuple[str, tuple[object, ...], Tail]:
        """Return a statement, its values, and the tail that follows if that changes a row."""
        holder, position = self.holder, self.position + 1
        if self.lines and len(self.lines) + len(line) < _ROW_ROOM:
            statement, row_id, lines = _FILL_ROW, self.row_id, self.lines + b"\n" + line
        else:
            statement, row_id, lines = _ADD_ROW, holder[0] * _SPAN + position, line
        if len(lines) >= _ROW_ROOM:
            return statement, (padded(lines), row_id, *holder), Tail(holder, position)
        return statement, (_ROW % lines, row_id, *holder), Tail(holder, position, row_id, lines)


def end_of_log(db: Connection, key: int, compacted: int) -> int:
    last = db.execute(
        "SELECT id, body FROM entries WHERE id > ? AND id < ? ORDER BY id DESC LIMIT 1",
        (key * _SPAN, (key + 1) * _SPAN),
    ).fetchone()
    return int(last[0] % _SPAN + last[1].count(b"\n")) if last else compacted


def read_log(db: Connection, key: int, compacted: int, after: int) -> Log:
    log = Log([], compacted)
    rows = db.execute(
        "SELECT id, body FROM entries WHERE id > ? AND id < ? ORDER BY id",
        (key * _SPAN, (key + 1) * _SPAN),
    )
    for row_id, body in rows.fetchall():
        if row_id % _SPAN != log.position + 1:
            raise DecodeError("entries are missing")
        for line in body.split(b"\n"):
            log.position += 1
            if log.position > after:
                log.entries.append(Entry.from_bytes(line))
    return log


def drop_log(db: Connection, key: int) -> None:
    db.execute("DELETE FROM entries WHERE id > ? AND id < ?", (key * _SPAN, (key + 1) * _SPAN))
