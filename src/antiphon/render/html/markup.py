"""The ways by which others' text becomes HTML. In all of them it stays text (SEC-1)."""

from __future__ import annotations

import re
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any, Final

from jinja2 import Environment, PackageLoader, StrictUndefined
from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup, escape
from pygments import token

from antiphon.protocol import v2
from antiphon.render.layout import visible
from antiphon.render.lexers import lexer_for

_HIGHLIGHT_SECONDS: Final = 0.1  # some lexers are quadratic on text made for that
_FENCES_SECONDS: Final = 0.3  # of one text, which could name every lexer that there is to load
_MAX_STEPS: Final = 3  # of the parser, for each character. A table's rows are padded to its width
_MAX_HIGHLIGHTED_LINE: Final = 500
_MAX_GROWTH: Final = 30  # one long link, referred to again and again, would make megabytes
_TOKEN_CLASSES: Final = {
    token.Comment: "dim",
    token.Keyword: "magenta",
    token.Operator.Word: "magenta",
    token.String: "green",
    token.Number: "yellow",
    token.Name.Builtin: "cyan",
    token.Name.Function: "blue",
    token.Name.Class: "blue",
    token.Name.Decorator: "cyan",
    token.Name.Tag: "blue",
    token.Generic.Inserted: "green",
    token.Generic.Deleted: "red",
}


def macros(package: str, template: str, **names: Any) -> Any:
    """Return a template's macros. They escape each string, and spell out its control characters."""
    environment = Environment(
        loader=PackageLoader(package, "."),
        autoescape=True,
        finalize=lambda value: value if isinstance(value, Markup) else visible(str(value)),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests["a"] = isinstance
    environment.tests["web_address"] = is_web_address
    return environment.get_template(template, globals={"v2": v2, **names}).module


def is_web_address(url: str) -> bool:
    """Whether a link may lead there. A relative one would lead into the server itself."""
    return bool(re.match(r"(?i)https?://|mailto:", url))


def literal(text: str) -> Markup:
    return escape(visible(text))


def markdown(text: str) -> Markup:
    """Draw CommonMark (MSG-2), without its raw HTML, and with a link in place of each image."""
    size = len(text) + 100
    budget = {"steps": _MAX_STEPS * size, "deadline": time.thread_time() + _FENCES_SECONDS}
    with suppress(_TooCostly):
        html = _parser().render(text, budget)
        if len(html) <= _MAX_GROWTH * size:
            return Markup(visible(html))  # only now, because an entity can spell a control
    return Markup("<pre>{}</pre>").format(visible(text))


def highlight(lines: Sequence[str], language: str) -> list[Markup]:
    """Return each line in colour. `language` is a name, such as `python`, or a file's path."""
    lexer = lexer_for(language)
    if not lexer or max(map(len, lines), default=0) > _MAX_HIGHLIGHTED_LINE:
        return [literal(line) for line in lines]
    deadline = time.thread_time() + _HIGHLIGHT_SECONDS
    pieces = []
    for kind, text in lexer.get_tokens("".join(f"{visible(line)}\n" for line in lines)):
        html = str(escape(text))
        if name := _class_of(kind):
            html = "\n".join(p and f'<span class="{name}">{p}</span>' for p in html.split("\n"))
        pieces.append(html)
        if time.thread_time() > deadline:
            break
    coloured = [Markup(line) for line in "".join(pieces).split("\n")[:-1]][: len(lines)]
    return coloured + [literal(line) for line in lines[len(coloured) :]]


@cache
def _class_of(kind: Any) -> str | None:
    return _TOKEN_CLASSES.get(kind) or (_class_of(kind.parent) if kind.parent else None)


@cache
def _parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark", {"html": False, "breaks": True})
    parser.block.ruler.before("table", "step", _step, {"alt": ["blockquote", "reference"]})
    parser.inline.ruler.before("text", "step", _step)
    parser.add_render_rule("fence", lambda _, tokens, at, __, budget: _fence(tokens[at], budget))
    parser.enable(["strikethrough", "table"])
    parser.validateLink = is_web_address  # type: ignore[method-assign]
    parser.add_render_rule("link_open", lambda _, tokens, at, *rest: _link(tokens[at], "href"))
    parser.add_render_rule("image", lambda _, tokens, at, *rest: _image(tokens[at]))
    for rule in ("th_open", "td_open"):
        parser.add_render_rule(rule, lambda _, tokens, at, *rest: _cell(tokens[at]))
    return parser


class _TooCostly(Exception):
    pass


def _step(state: Any, *_: object) -> bool:
    """A rule that matches nothing. It is tried for each block, row of a table and inline mark."""
    state.env["steps"] -= 1
    if len(state.tokens) > state.env["steps"]:
        raise _TooCostly
    return False


def _fence(fence: Token, budget: dict[str, float]) -> str:
    words = fence.info.split() if time.thread_time() < budget["deadline"] else []
    lines = highlight(fence.content.removesuffix("\n").split("\n"), words[0] if words else "")
    return "<pre><code>{}</code></pre>\n".format("\n".join(lines))


def _link(link: Token, attribute: str) -> str:
    url = escape(link.attrs[attribute])  # also the title, so that the agent's cannot disguise it
    opening = f'<a href="{url}" title="{url}" target="_blank" rel="noopener noreferrer">'
    return opening if url else "<a>"


def _image(image: Token) -> str:
    return f"{_link(image, 'src')}[{escape(image.content or 'image')}]</a>"


def _cell(cell: Token) -> str:
    """The content security policy forbids the `style` attribute that would align it."""
    side = str(cell.attrs.get("style", "")).removeprefix("text-align:")
    return f'<{cell.tag} class="{side}">' if side else f"<{cell.tag}>"
