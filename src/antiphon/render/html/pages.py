"""Cuts long text into pages. Text that is added changes only the last page."""

from __future__ import annotations

from typing import Any, Final

from antiphon.protocol import v2
from antiphon.render.prose import Prose
from antiphon.session import Content

PAGE_SIZE: Final = 6_000  # characters, or bytes of output


class MarkdownPages:
    """A message's pages, each a text that can be parsed alone or a block of another type."""

    def __init__(self, content: Content) -> None:
        self.content = content
        self._finished: list[str | v2.ContentBlock] = []
        self._prose = Prose()
        self._position = 0  # in characters, with any other block counting as one

    def read(self, most: int) -> list[str | v2.ContentBlock] | None:
        """Read what was added. Return the pages, or None if more than `most` characters were."""
        end, stop = 0, self._position + most
        for block in self.content.pieces():
            start, end = end, end + (len(block.text) if isinstance(block, v2.TextContent) else 1)
            while self._position < end:
                if self._position >= stop:
                    return None
                self._take(block, self._position - start)
        return [*self._finished, self._prose.text] if self._prose.text else self._finished

    def _take(self, block: v2.ContentBlock, offset: int) -> None:
        if isinstance(block, v2.TextContent):
            text = block.text[offset : offset + PAGE_SIZE // 2]
            self._position += len(text)
            self._prose.append(text)
            if len(self._prose.text) > PAGE_SIZE:
                self._finish(self._prose.take_finished(2 * PAGE_SIZE))
        else:
            self._position += 1
            self._finish(self._prose.take_all())
            self._finished.append(block)

    def _finish(self, text: str) -> None:
        if text:
            self._finished.append(text)


def page_count(output: str | bytearray) -> int:
    return -(-len(output) // PAGE_SIZE)


def page_of(output: str | bytearray, number: int) -> str:
    """Return one page of plain output, at a cost that does not depend on how many there are."""
    page = output[_page_start(output, number) : _page_start(output, number + 1)]
    return page if isinstance(page, str) else page.decode(errors="replace")


def _page_start(output: Any, number: int) -> int:
    """Pages start with a line if one starts nearby, and else at least with a whole character."""
    if number <= 0:
        return 0
    at, is_text = number * PAGE_SIZE, isinstance(output, str)
    line_start: int = output.find("\n" if is_text else b"\n", at, at + PAGE_SIZE // 2) + 1
    if line_start or at + PAGE_SIZE // 2 > len(output):
        return line_start or len(output)
    return at if is_text else next((i for i in range(at, at + 4) if output[i] >> 6 != 0b10), at)
