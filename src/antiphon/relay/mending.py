"""Makes what an agent sent fit to pass on, where reading it let something invalid through."""

from __future__ import annotations

from typing import Any

from msgspec import structs

from antiphon.protocol import v2
from antiphon.session.options import set_to


def mended_frame(data: bytes) -> bytes:
    """Return `data` itself if it may go to stdio. Decoding looks at neither gaps nor extras."""
    if b"\r" in data or b"\n" in data:
        data = data.translate(None, b"\r\n")
    if not data.isascii():
        try:
            data.decode()
        except UnicodeDecodeError:
            return data.decode(errors="replace").encode()
    return data


def mend_lists(message: Any) -> bool:
    """Remove the groups and diffs that READ-2 has emptied. Return whether anything is left."""
    if options := getattr(message, "config_options", None):
        message.config_options = list(map(_without_empty_groups, options))
    elif isinstance(message, v2.ToolCallUpdate) and message.content:
        message.content = list(filter(_says_something, message.content))
    return not isinstance(message, v2.ToolCallContentChunk) or _says_something(message.content)


def _without_empty_groups(option: v2.ConfigOption) -> v2.ConfigOption:
    if not isinstance(option, v2.SelectOption):
        return option
    kept: Any = [each for each in option.options if getattr(each, "options", True)]
    if len(kept) == len(option.options):
        return option
    return set_to(structs.replace(option, options=kept), option.current_value)  # CFG-1


def _says_something(item: v2.ToolCallContent) -> bool:
    return not isinstance(item, v2.Diff) or bool(item.changes)
