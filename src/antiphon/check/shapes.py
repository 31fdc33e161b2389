"""Holds the params and results of a message to the schema, as strictly as it binds a sender."""

from __future__ import annotations

import re
from functools import cache
from typing import Any, Final, get_args

import msgspec

from antiphon.check.conversation import Conversation
from antiphon.check.report import MUST, SHOULD, Check
from antiphon.protocol.codec import to_json
from antiphon.protocol.errors import InvalidValue
from antiphon.protocol.model import AbsolutePath, Model
from antiphon.protocol.reader import read

VALID = Check("SHAPE-1", "both", "params, results and errors match the schema", v1=MUST)
ABSOLUTE = Check("FRAME-8", "both", "paths are absolute", v1=MUST)
CUSTOM_VALUES = Check("EXT-1", "both", "a custom value starts with '_'", v1=MUST)
# The rule says MUST, but a field of a later schema looks just like a private one.
OWN_FIELDS = Check("EXT-2", "both", "private fields stay inside _meta", v2=SHOULD, v1=SHOULD)

# What only the unstable schemas know. It is neither judged nor a fault.
UNSTABLE_METHODS: Final = {
    *("session/fork", "session/archive", "session/unarchive", "session/status", "session/options"),
    *("providers/list", "providers/set", "providers/disable", "quota/status"),
    *("quota/status_update", "mcp/message", "proxy/initialize", "proxy/successor"),
}
UNSTABLE_TAGS: Final = ("cursor_update", "prompt_suggestions_update", "skill", "acp")
UNSTABLE_FIELDS: Final = {
    *("usage", "providers", "quota", "fork", "archive", "archived", "status", "options"),
    *("skill", "acp", "configOptions", "session", "promptSuggestions", "commands", "cursors"),
}
# One `initialize` may carry the fields of both versions, for an agent of either.
_TOLERATED: Final = {*UNSTABLE_FIELDS, "clientInfo", "clientCapabilities"}
_PATHS: Final = ("path", "old_path", "cwd", "additional_directories")

is_absolute: Final = re.compile(get_args(AbsolutePath)[1].pattern).match


def inspect(talk: Conversation, shape: Any, value: Any) -> Any:
    """Judge `value` as a `shape`, and return it as a tolerant receiver would understand it.

    Raises `InvalidValue` if even that receiver would refuse it.
    """
    try:
        typed = read(shape, value, strict=True)
    except InvalidValue as error:
        if not _is_unstable(value, error.path):
            check = {"shape": VALID, "path": ABSOLUTE, "custom": CUSTOM_VALUES}[error.kind]
            talk.judge(check, False, f"in {talk.message.topic or 'the error'}, {error}")
        return to_json(read(shape, value))
    talk.judge(VALID, True)
    talk.judge(CUSTOM_VALUES, True)
    private: list[str] = []
    _walk(talk, typed, value, private)
    talk.judge(OWN_FIELDS, not private, ", ".join(private))
    return value


def is_plain_chunk(params: Any, shape: Any) -> bool:
    """Whether `params` is a valid chunk of bare text, which most of a long conversation is."""
    try:
        update = params["update"]
        if len(params) != 2 or len(update["content"]) != 2:
            return False
        chunk = msgspec.convert(params, shape).update
        return bool(chunk.content.text is not None and len(update) == 2 + bool(chunk.message_id))
    except (LookupError, TypeError, AttributeError, msgspec.ValidationError):
        return False


def _is_unstable(value: Any, path: tuple[str | int, ...]) -> bool:
    for step in path[:-1]:
        value = value[step]
        tag = value.get("sessionUpdate", value.get("type")) if isinstance(value, dict) else None
        if tag in UNSTABLE_TAGS:
            return True
    return False


@cache
def _field_names(model: type[Model]) -> dict[str, str]:
    return dict(zip(model.__struct_encode_fields__, model.__struct_fields__, strict=True))


def _walk(talk: Conversation, typed: Any, value: Any, private: list[str]) -> None:
    """Judge each path, which v1's schema leaves to prose, and gather the unknown fields."""
    if isinstance(typed, list):
        for item, plain in zip(typed, value, strict=True):
            _walk(talk, item, plain, private)
    elif isinstance(typed, Model) and not getattr(typed, "extra", None):
        names = _field_names(type(typed))
        for key, plain in value.items():
            name = names.get(key)
            if name in _PATHS and plain:
                for path in plain if isinstance(plain, list) else [plain]:
                    talk.judge(ABSOLUTE, is_absolute(path), f"{key}: {path!r}")
            elif name:
                if type(plain) in (dict, list):
                    _walk(talk, getattr(typed, name), plain, private)
            elif key not in _TOLERATED and key not in (typed.__struct_config__.tag_field, "type"):
                private.append(key)
