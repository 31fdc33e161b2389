"""The content of a message: blocks, with adjacent plain text read as one (MSG-2)."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from msgspec import Struct, field

from antiphon.protocol.v2 import ContentBlock, TextContent

PIECE_SIZE = 256 * 1024
"""The characters, or bytes of terminal output, that one chunk of a replay aims to stay within."""


class Content(Struct, eq=False, gc=False):
    """Iterates as content blocks. Appending is O(1): text is joined only when it is read."""

    _runs: list[ContentBlock | list[str]] = field(default_factory=list)
    _open_run: list[str] | None = None

    @classmethod
    def of(cls, blocks: Iterable[ContentBlock]) -> Content:
        """Return the content that `blocks` add up to."""
        content = cls()
        for block in blocks:
            content.append(block)
        return content

    def append(self, block: ContentBlock) -> None:
        if type(block) is not TextContent or block.annotations or block.meta:
            self._runs.append(block)
            self._open_run = None
        elif self._open_run is not None:
            self._open_run.append(block.text)
        elif block.text:
            self._open_run = [block.text]
            self._runs.append(self._open_run)

    @property
    def text(self) -> str:
        """All the text, without the blocks of other types."""
        return "".join(block.text for block in self if type(block) is TextContent)

    def pieces(self) -> list[ContentBlock]:
        """Return the blocks, with text joined only as far as is safe to send in one message."""
        return list(_pieces(self._runs))

    def added_since(self, earlier: Content) -> list[ContentBlock] | None:
        """Return the pieces that extend `earlier` to this, or None if appending cannot."""
        if self._runs == earlier._runs:
            return []
        mine, theirs = list(self), list(earlier)
        count = len(theirs)
        if mine[:count] == theirs:
            return list(_pieces(self._runs[count:]))
        if count > len(mine) or mine[: count - 1] != theirs[:-1]:
            return None
        run, start = self._runs[count - 1], earlier._runs[-1]
        if not (isinstance(run, list) and isinstance(start, list)):
            return None
        text, known = "".join(run), "".join(start)
        if not text.startswith(known):
            return None
        rest = [text[at : at + PIECE_SIZE] for at in range(len(known), len(text), PIECE_SIZE)]
        return list(_pieces([rest, *self._runs[count:]]))

    def copy(self) -> Content:
        runs = [run.copy() if isinstance(run, list) else run for run in self._runs]
        return Content(runs, runs[-1] if runs and isinstance(runs[-1], list) else None)

    def __iter__(self) -> Iterator[ContentBlock]:
        return (TextContent("".join(run)) if isinstance(run, list) else run for run in self._runs)

    def __len__(self) -> int:
        return len(self._runs)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Content | list) and list(self) == list(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __repr__(self) -> str:
        return f"Content({list(self)!r})"


def _pieces(runs: Iterable[ContentBlock | list[str]]) -> Iterator[ContentBlock]:
    for run in runs:
        if isinstance(run, list):
            run[:] = _joined(run)  # also frees the many small strings of a stream
            yield from map(TextContent, run)
        else:
            yield run


def _joined(parts: list[str]) -> Iterator[str]:
    if len(parts) == 1 or sum(map(len, parts)) <= PIECE_SIZE:
        yield "".join(parts)
    else:
        middle = len(parts) // 2
        yield from _joined(parts[:middle])
        yield from _joined(parts[middle:])
