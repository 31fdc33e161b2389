"""A document as a tree of parts, each drawn again only when what it shows has changed.

A part's HTML holds an empty slot for each of its children. So a change costs what the changed part
costs, and since long things are cut into pages and shown through a window, that is bounded.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Hashable, Iterator
from hashlib import blake2b
from typing import Any, Concatenate, Final, TypeAlias

from markupsafe import Markup

Draw: TypeAlias = "Callable[Concatenate[Part, ...], str]"

_SLOT: Final = re.compile(r'(?<=<div id=")(p\w+)" data-part>')  # escaped text cannot spell one
_READING_ROOM: Final = 4  # how much longer a window may get while its user reads further up


class Document:
    """Add a topic to `touched` to have the parts that watch it drawn again.

    With `whole`, no window leaves anything out.
    """

    def __init__(
        self, draw: Draw, *args: Any, touched: set[Hashable] | None = None, whole: bool = False
    ) -> None:
        self.touched = set() if touched is None else touched
        self.whole = whole
        self.following = True
        """Whether the reader is at the end, and so will not miss what leaves at the start."""
        self._root = Part(self, "root", draw, args)

    def changes(self) -> Iterator[tuple[str, str]]:
        """Yield the id and HTML of each part that differs from last time, parents first."""
        touched = self.touched.copy()
        self.touched.clear()
        for part in self._walk():
            if (part.stale or not touched.isdisjoint(part.topics)) and part.redraw():
                yield part.id, part.html

    def widen(self, part_id: str) -> None:
        """Have a part show more of what it left out."""
        for part in self._walk():
            if part.id == part_id:
                part.widen()

    def html(self) -> Markup:
        """Return the document in one piece."""
        drawn = dict(self.changes())
        done, pending = [], [drawn["root"]]
        while pending:
            first, *rest = _SLOT.split(pending.pop())
            done.append(first)
            for after, child in zip(rest[::-2], rest[-2::-2], strict=True):
                pending += [after, drawn[child], f'{child}" data-part>']
        return Markup("".join(done))

    def _walk(self) -> Iterator[Part]:
        pending = [self._root]  # no recursion, since an agent decides how deep this goes
        while pending:
            part = pending.pop()
            yield part
            pending += part.children.values()


class Part:
    """`draw(part, *args)` returns its HTML. Its id is the same in every document."""

    def __init__(self, document: Document, part_id: str, draw: Draw, args: tuple[Any, ...]) -> None:
        self.document = document
        self.id = part_id
        self.html = ""
        self.stale = True
        self.topics: tuple[Hashable, ...] = ()
        self.children: dict[Hashable, Part] = {}
        self.kept: Any = None
        """For `draw` to keep what it has worked out, as long as the part is shown."""
        self._call = draw, args
        self._earlier_children: dict[Hashable, Part] = {}
        self._widened = 0
        self._start: int | None = None

    def place(self, name: Hashable, draw: Draw, *args: Any) -> Markup:
        """Return the slot of a child. It is drawn if it is new, or has other arguments."""
        child = self._earlier_children.get(name)
        if not child:
            digest = blake2b(ascii((self.id, name)).encode(), digest_size=8).hexdigest()
            child = Part(self.document, f"p{digest}", draw, args)
        child.stale = child.stale or child._call != (draw, args)
        child._call = draw, args
        self.children[name] = child
        return Markup(f'<div id="{child.id}" data-part></div>')

    def watch(self, *topics: Hashable) -> None:
        self.topics = topics

    def allowance(self, size: int) -> int:
        """Return how much to show of something long: `size`, doubled by each `widen`."""
        return sys.maxsize if self.document.whole else size << self._widened

    def window(self, length: int, size: int) -> range:
        """Return the end of `range(length)`. Its start moves in steps of about `size`."""
        size = self.allowance(size)
        most = 2 * size * (1 if self.document.following else _READING_ROOM)
        if self._start is None or not 0 <= length - self._start <= most:
            self._start = length - size
        self._start = max(0, min(self._start, length - size))
        return range(self._start, length)

    def widen(self) -> None:
        self._widened += 1
        self.stale = True
        if self._start:
            self._start -= 1

    def redraw(self) -> bool:
        """Return whether that changed anything."""
        draw, args = self._call
        is_new = self.stale and not self.html
        self.stale, self._earlier_children, self.children = False, self.children, {}
        before, self.html = self.html, str(draw(self, *args))
        self._earlier_children = {}
        return is_new or self.html != before
