"""Markdown that arrives in pieces: finished blocks are drawn once, and the rest stays small."""

from __future__ import annotations

import re
from collections import Counter
from copy import copy
from functools import cache
from typing import TYPE_CHECKING, Final

from rich.console import Console, ConsoleOptions, RenderableType, RenderResult

from antiphon.render.layout import Lines, visible
from antiphon.session.ansi import AnsiStripper

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from rich.markdown import Markdown

MAX_UNFINISHED: Final = 4_000  # characters that are redrawn in every frame
MAX_MARKDOWN: Final = 100_000  # more than this at once is drawn as it is, to keep up

# A fence, or the empty line before a block that cannot belong to an earlier one.
_LANDMARK: Final = re.compile(r"(?m)^ {0,8}(`{3,}+|~{3,}+)([^`\n]*)\n|^\n(?=\S)")
# What Markdown may leave undrawn: a fence's language, an entity, space and ASCII punctuation.
_MARKUP: Final = re.compile(r"(?:```|~~~)[^`\n]*|&#?\w+;|[\s!-/:-@[-`{-~]")


class Prose:
    """The part of one message that has not been drawn for good."""

    def __init__(self) -> None:
        self._stripper = AnsiStripper()
        self._chunks: list[str] = []
        self._text = ""

    def append(self, text: str) -> None:
        self._chunks.append(text)

    @property
    def text(self) -> str:
        if self._chunks:
            self._text += self._stripper.feed("".join(self._chunks))
            self._chunks.clear()
        return self._text

    def take_all(self) -> str:
        text, self._text = self.text, ""
        return text

    def take_finished(self, max_unfinished: int = MAX_UNFINISHED) -> str:
        """Remove and return the blocks that nothing still to come can change."""
        text, end = self.text, 0
        fence: re.Match[str] | None = None
        for mark in _LANDMARK.finditer(text):
            if not fence:
                fence, end = (mark, end) if mark[1] else (None, mark.end())
            elif mark[1] and mark[1].startswith(fence[1]) and not mark[2].strip():
                fence = None
        reopened = ""
        if len(text) - end > max_unfinished:
            start = len(text) - max_unfinished // 2
            end = (text.rfind("\n", start) + 1) or (text.rfind(" ", start) + 1) or len(text)
            reopened = fence[0] if fence and len(fence[0]) < 80 else ""
        self._text = reopened + text[end:]
        return text[:end]


def markdown(text: str, style: str = "") -> RenderableType:
    """Draw text that is already safe as CommonMark (MSG-2), with every link's address shown."""
    plain = Lines(text.strip("\n"), style, words=True)
    return plain if len(text) > MAX_MARKDOWN else _Whole(_formatted(text, style), plain)


class _Whole:
    """Draws `plain` instead where formatting would lose text, as deep nesting or a table can."""

    def __init__(self, formatted: RenderableType, plain: Lines) -> None:
        self.formatted = formatted
        self.plain = plain

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        segments = list(console.render(self.formatted, options))
        drawn = Counter("".join([segment.text for segment in segments]))
        yield from segments if Counter(_MARKUP.sub("", self.plain.text)) <= drawn else [self.plain]


def _formatted(text: str, style: str) -> RenderableType:
    drawn = copy(_blank(style))
    drawn.parsed = _parser().parse(text)
    for block in drawn.parsed:
        for token in block.children or ():
            token.content = visible(token.content)  # an entity or an address can spell a control
            if token.type == "softbreak":  # agents mean their line breaks
                token.type = "hardbreak"
    return drawn


@cache
def _blank(style: str) -> Markdown:
    """Each new `Markdown` builds a parser, which takes longer than parsing a paragraph."""
    from rich.markdown import Markdown

    return Markdown("", code_theme="ansi_dark", style=style or "none", hyperlinks=False)


@cache
def _parser() -> MarkdownIt:
    from markdown_it import MarkdownIt

    # Rich would drop HTML, and with it text such as `List<T>`. A reference's
    # definition may come after its use was drawn, so it stays as text.
    parser = MarkdownIt("commonmark", {"html": False})
    return parser.enable(["strikethrough", "table"]).disable(["image", "reference"])
