"""Values that are nearly the same in both versions: content blocks, paths and times."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import Any, Final, get_args

from msgspec import UNSET, UnsetType

from antiphon.protocol import v1, v2
from antiphon.protocol.call import Call, Endpoint
from antiphon.protocol.codec import decode, encode, to_json
from antiphon.protocol.errors import InvalidValue, RequestError
from antiphon.protocol.model import AbsolutePath, DateTime
from antiphon.protocol.uris import pure_path, valid_uri

Later = Callable[[float, Callable[[], object]], object]
"""Calls a function after some seconds, as `loop.call_later` does."""

# Formats that v2 demands and v1 does not.
_ABSOLUTE: Final = re.compile(get_args(AbsolutePath)[1].pattern)
_TIME: Final = re.compile(get_args(DateTime)[1].pattern)


def recast(shape: Any, value: Any, **replaced: Any) -> Any:
    """Read `value`, with some wire fields `replaced`, as the other version's `shape`.

    The lenient reader does the rest: it drops what `shape` has no place for.
    """
    if replaced:
        fields = to_json(value) | replaced
        value = {key: item for key, item in fields.items() if item is not UNSET}
    return decode(shape, encode(value))


def forward(
    call: Call,
    to: Endpoint,
    method: str,
    params: Any,
    translate: Callable[[Any], Any] | None = None,
) -> None:
    """Do `call` by another request, and finish it with that one's error or translated result."""

    def finish(outcome: Any) -> None:
        if translate and not isinstance(outcome, Exception):
            try:
                outcome = translate(outcome)
            except (InvalidValue, RequestError) as error:
                outcome = RequestError.of(error)
        call.finish(outcome)

    send(call, to, call.relayed(method, params, finish))


def send(call: Call, to: Endpoint, onward: Call) -> None:
    """Send `onward` under one id with `call`, which an elicitation may name as its scope."""
    onward.id = call.id
    to.request(onward)
    if call.id is None:
        call.id = onward.id


def is_absolute(path: str) -> bool:
    return _ABSOLUTE.search(path) is not None


def time_up(time: str | UnsetType | None) -> str | UnsetType | None:
    """A time without a zone names no instant, so it is dropped."""
    return time if time is None or (time and _TIME.search(time)) else UNSET


def path_up(path: str, cwd: str) -> str:
    return path if is_absolute(path) else str(pure_path(cwd) / path)


def block_up(block: v1.ContentBlock, cwd: str) -> v2.ContentBlock:
    if type(block) is v1.TextContent and not block.annotations:
        return v2.TextContent(block.text, UNSET, block.meta)
    fields = to_json(block)
    holder = fields.get("resource", fields)
    if isinstance(holder.get("uri"), str):
        holder["uri"] = valid_uri(holder["uri"], cwd)
    result: v2.ContentBlock = recast(v2.ContentBlock, fields)
    return result


def block_down(block: v2.ContentBlock) -> v1.ContentBlock | None:
    """Return None for a type of block that v1 lacks."""
    if type(block) is v2.TextContent and not block.annotations:
        return v1.TextContent(block.text, UNSET, block.meta)
    return None if isinstance(block, v2.UnknownContentBlock) else recast(v1.ContentBlock, block)


def blocks_down(blocks: Iterable[v2.ContentBlock]) -> list[v1.ContentBlock]:
    return list(filter(None, map(block_down, blocks)))


def fenced(text: str, language: str = "") -> str:
    """Return `text` as a Markdown code block that nothing in it can end."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("``+", text))])
    line_end = "" if text.endswith("\n") else "\n"
    return f"{fence}{language}\n{text}{line_end}{fence}"
