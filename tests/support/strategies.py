"""Hypothesis strategies for valid ACP messages, derived from the generated types.

They draw plain JSON, as it is on the wire, so they owe nothing to the codec that they test.
"""

import base64
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec
from hypothesis import settings
from hypothesis import strategies as st

from antiphon.protocol import v2
from antiphon.protocol.codec import decode, encode
from antiphon.protocol.model import Custom, Opaque, Unknown


def seeded(examples):
    """Settings for a property test. conftest.py's profile makes every run draw the same."""
    return settings(max_examples=examples)


TEXT = st.sampled_from(["a", "b", "", "two\nlines", 'é "日本語" 🙂\\'])
IDS = st.sampled_from(["1", "2"])  # few, so that updates meet
CUSTOM = st.sampled_from(["_x", "_acme/y"])
VALUES = st.sampled_from([None, True, 1, 0, 1.5, "", "a", [], [None, 2], {}, {"k": {"n": None}}])
OBJECTS = st.dictionaries(st.sampled_from(["k", "acme.dev/v"]), VALUES, max_size=2)

_FORMATS = {
    "an absolute path": st.sampled_from(["/a", "/b c/é", "C:\\a"]),
    "a URI": st.sampled_from(["https://example.com/a?b", "file:///a"]),
    "an RFC 3339 time": st.sampled_from(["2027-01-02T03:04:05Z", "2027-01-02T03:04:05.6+01:00"]),
    "base64": st.binary(max_size=4).map(lambda data: base64.b64encode(data).decode()),
}
_UNBOUNDED = msgspec.Meta()


@cache
def wire(shape, bounds=_UNBOUNDED):
    """Draw the JSON of a `shape`: absent, null and present fields, custom values and `_meta`."""
    origin, arguments = get_origin(shape), get_args(shape)
    if origin is Annotated:
        return _annotated(*arguments)
    if origin in (Union, UnionType):
        return st.one_of([wire(member) for member in arguments if member is not msgspec.UnsetType])
    if origin is Literal:
        return st.sampled_from(arguments)
    if origin is list:
        return st.lists(wire(arguments[0]), min_size=bounds.min_length or 0, max_size=2)
    if origin is dict:
        return OBJECTS if arguments[1] is Any else st.dictionaries(IDS, wire(arguments[1]))
    if shape is Any:
        return VALUES
    if shape is str:
        return TEXT.filter(bool) if bounds.min_length else TEXT
    if shape is int:
        return st.integers(-9 if bounds.ge is None else bounds.ge, bounds.le or 9)
    if shape in (float, bool, NoneType):
        return st.sampled_from({float: [0, 0.5, 1], bool: [False, True], NoneType: [None]}[shape])
    if issubclass(shape, Opaque):
        return st.one_of([wire(member) for member in shape.members])
    return _unknown(shape) if issubclass(shape, Unknown) else _model(shape)


def _annotated(shape, note):
    if isinstance(note, msgspec.Meta):
        return _FORMATS[note.title] if note.title else wire(shape, note)
    return wire(shape) | (CUSTOM if note is Custom else wire(note))


def _unknown(shape):
    required = {shape.tag_field: CUSTOM} | dict.fromkeys(shape._required, IDS)
    if shape is v2.UnknownElicitationRequest:
        required["sessionId"] = IDS
    return st.fixed_dictionaries(required, optional={"own": VALUES, "_meta": OBJECTS})


def _model(model):
    config = model.__struct_config__
    required = {config.tag_field: st.just(config.tag)} if config.tag else {}
    optional = {}
    for field in msgspec.structs.fields(model):
        if field.name == "extra":
            continue
        values = IDS if field.name.endswith("_id") and field.type is str else wire(field.type)
        if field.name in model._bare:
            values = values.map(lambda update: update and _without(update, "sessionUpdate"))
        (required if field.required else optional)[field.encode_name] = values
    drawn = st.fixed_dictionaries(required, optional=optional)
    return drawn.map(_CONSISTENT[model]) if model in _CONSISTENT else drawn


def _without(message, *keys):
    return {key: value for key, value in message.items() if key not in keys}


def _state(update):
    if update["state"].startswith("_"):
        return _without(update, "stopReason", "error") | {"own": [1]}
    if update["state"] != "idle":
        return _without(update, "stopReason", "error")
    return update if update.get("stopReason") == "error" else _without(update, "error")


def _scoped(request):
    if "requestId" in request:
        return _without(request, "sessionId", "toolCallId")
    return {"sessionId": "1"} | request


# What the schema says of fields together, which their types cannot.
_CONSISTENT = {v2.StateUpdate: _state, v2.FormElicitation: _scoped, v2.UrlElicitation: _scoped}


def typed(shape):
    """Draw a `shape` as a peer would have read it."""
    return wire(shape).map(lambda value: decode(shape, encode(value)))


UPDATE_TYPES = (*get_args(get_args(v2.SessionUpdate)[0]), v2.UnknownUpdate)


def wire_logs(max_size=12):
    """Draw a session's updates as JSON. A log keeps to a few types, so that its updates meet."""
    families = [
        [kind for kind in UPDATE_TYPES if kind.__name__.startswith(prefixes)]
        for prefixes in [
            ("AgentMessage",),
            ("UserMessage", "AgentThought", "Unknown"),
            ("SessionMessage", "Subagent"),
            ("ToolCall",),
            ("Terminal",),
            ("Compaction", "State"),
            ("Plan",),
            ("SessionInfo", "Usage"),
            ("",),
        ]
    ]
    return st.one_of(
        st.lists(st.one_of([wire(kind) for kind in family]), min_size=2, max_size=max_size)
        for family in families
    )


def as_updates(log):
    return [decode(v2.SessionUpdate, encode(update)) for update in log]


def logs(max_size=12):
    """Draw a session's updates, typed."""
    return wire_logs(max_size).map(as_updates)
