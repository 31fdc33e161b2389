"""What items hold: prose, output, media and diffs. Each function here draws one part."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice
from typing import Any, Final

import msgspec
from markupsafe import Markup

from antiphon.protocol import v2
from antiphon.protocol.codec import encode
from antiphon.render import blocks
from antiphon.render.diffs import FileChange, file_changes, numbered, relative
from antiphon.render.html.colours import coloured
from antiphon.render.html.markup import highlight, literal, macros, markdown
from antiphon.render.html.pages import PAGE_SIZE, MarkdownPages, page_count, page_of
from antiphon.render.html.parts import Part
from antiphon.session import Content

show: Final = macros("antiphon.render.html", "transcript.html", blocks=blocks, relative=relative)

_PAGES: Final = 6  # of one message or output, at first
_READ_AT_ONCE: Final = 1_000_000  # characters
_PATCH_SIZE: Final = 40_000
_FILES: Final = 100
_ROWS_A_PAGE: Final = 150
_MEDIA_SIZE: Final = 4_000_000
_IMAGE_TYPES: Final = {"image/png", "image/jpeg", "image/gif", "image/webp"}


def joined(pieces: Iterable[Markup]) -> Markup:
    return Markup().join(pieces)


def as_json(value: Any) -> str:
    return msgspec.json.format(encode(value)).decode()


def prose(part: Part, content: Content) -> Markup:
    """Markdown, and the blocks of other types within it."""
    if not part.kept or part.kept.content is not content:
        part.kept = MarkdownPages(content)
    pages = part.kept.read(part.allowance(_READ_AT_ONCE))
    if pages is None:  # go on in the next round, and let others have their turn
        part.stale = True
        part.document.touched.add(part)
        return Markup(show.loading())
    window = part.window(len(pages), _PAGES)
    return _windowed(part, window, (part.place(at, _prose_page, pages[at]) for at in window))


def markdown_text(part: Part, text: str) -> Markup:
    content = Content.of([v2.TextContent(text)])
    return prose(part, part.kept.content if part.kept and part.kept.content == content else content)


def output(part: Part, data: str | bytearray) -> Markup:
    """Text as a program wrote it, in its colours."""
    window = part.window(page_count(data), _PAGES)
    pages = (part.place(n, _output_page, page_of(data, n), page_of(data, n - 1)) for n in window)
    return _windowed(part, window, pages)


def verbatim(part: Part, text: str) -> Markup:
    """Text from its start, with no character hidden, as befits what a user is to approve."""
    size = part.allowance(_PAGES * PAGE_SIZE)
    return literal(text[:size]) + (show.more(part, "Show more") if len(text) > size else "")


def json_value(part: Part, value: Any) -> Markup:
    return verbatim(part, value if isinstance(value, str) else as_json(value))


def attachment(part: Part, block: v2.ContentBlock) -> Markup:
    """Any block but text. Only pictures that the block itself carries are shown."""
    if isinstance(block, v2.ImageContent) and block.mime_type in _IMAGE_TYPES:
        fits = len(block.data) <= part.allowance(_MEDIA_SIZE)
        return Markup(show.image(block) if fits else show.more(part, "Show a large image"))
    text = getattr(getattr(block, "resource", None), "text", None)
    return Markup(show.attachment(block, text and part.place("text", output, text)))


def diff(part: Part, changes: v2.Diff, cwd: str | None) -> Markup:
    """Each entry of `changes`, with its hunks if the patch has them (DIFF-2)."""
    size, count = part.allowance(_PATCH_SIZE), part.allowance(_FILES)
    patch = changes.patch
    cut = bool(patch and len(patch.text) > size)
    if patch and cut:
        start = patch.text[: patch.text.rfind("\n", 0, size) + 1]
        changes = v2.Diff(changes.changes, v2.DiffPatch(patch.format, start))
    files = joined(
        show.file(file, [] if cut else file.counts, _hunks(part, index, file))
        for index, file in enumerate(islice(file_changes(changes, cwd), count))
    )
    left_out = cut or len(changes.changes) > count
    return files + (show.more(part, "Show more of this diff") if left_out else "")


def _hunks(part: Part, index: int, file: FileChange) -> list[Markup]:
    return [
        joined(
            part.place((index, number, at), _diff_page, rows[at : at + _ROWS_A_PAGE], file.name)
            for at in range(0, len(rows), _ROWS_A_PAGE)
        )
        for number, rows in enumerate(list(numbered(hunk)) for hunk in file.hunks)
    ]


def _diff_page(part: Part, rows: list[tuple[int, str, str]], path: str) -> Markup:
    # Each side is a program, and the two mixed are not.
    old, new = (
        iter(highlight([text for _, mark, text in rows if mark != other], path)) for other in "+-"
    )
    drawn = []
    for number, mark, _ in rows:
        before = next(old) if mark != "+" else None
        drawn.append((number, mark, before if mark == "-" else next(new)))
    return Markup(show.rows(drawn))


def _prose_page(part: Part, page: str | v2.ContentBlock) -> Markup:
    return markdown(page) if isinstance(page, str) else attachment(part, page)


def _output_page(part: Part, text: str, before: str) -> Markup:
    return coloured(text, before)


def _windowed(part: Part, window: range, pages: Iterable[Markup]) -> Markup:
    return joined([show.more(part, "Show earlier") if window.start else Markup(), *pages])
