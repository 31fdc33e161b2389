"""A session's state as plain JSON: camelCase keys, and ACP's wire shapes inside."""

from __future__ import annotations

from typing import Any, Final

from msgspec import Struct

from antiphon.protocol.codec import to_json
from antiphon.protocol.model import JsonObject
from antiphon.session.ansi import strip_ansi
from antiphon.session.content import Content
from antiphon.session.items import (
    Compaction,
    Extension,
    Item,
    Message,
    PeerMessage,
    Subagent,
    Terminal,
    ToolCall,
)
from antiphon.session.state import SessionState

_LISTS: Final[dict[type[Item], str]] = {
    Message: "messages",
    PeerMessage: "messages",
    ToolCall: "toolCalls",
    Terminal: "terminals",
    Compaction: "compactions",
    Subagent: "subagents",
    Extension: "extensions",
}


def export_state(state: SessionState) -> JsonObject:
    """Return `state` as dicts, lists and scalars. An item's `index` is its place in the timeline.

    Messages, thoughts included, have their `text` beside their `content`. A terminal's `output`
    is text without escapes.
    """
    lists: dict[str, list[JsonObject]] = {name: [] for name in _LISTS.values()}
    for item in state.timeline:
        exported = _fields(item)
        if isinstance(item, Message):
            exported["text"] = item.text
        elif isinstance(item, Subagent) and item.state:
            del exported["state"]["sessionUpdate"]
        lists[_LISTS[type(item)]].append(exported)
    status = to_json(state.status)
    del status["sessionUpdate"]
    return {
        **_fields(state.info),
        "status": status,
        **lists,
        "plans": to_json(list(state.plans.values())),
        "availableCommands": to_json(state.commands),
        "configOptions": to_json(state.config_options),
        "usage": _fields(state.usage),
    }


def _fields(struct: Struct) -> JsonObject:
    return {_key(name): _value(getattr(struct, name)) for name in struct.__struct_fields__}


def _key(name: str) -> str:
    first, *rest = name.split("_")
    return "_meta" if name == "meta" else first + "".join(map(str.title, rest))


def _value(value: Any) -> Any:
    if isinstance(value, bytearray):
        return strip_ansi(value)
    return to_json(list(value) if isinstance(value, Content) else value)
