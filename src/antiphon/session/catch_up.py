"""The fold's inverse: the updates that turn one state into a later one."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import accumulate
from typing import Any

from antiphon.protocol import v2
from antiphon.protocol.binary import to_base64
from antiphon.protocol.codec import encode
from antiphon.protocol.model import JsonObject
from antiphon.session.content import PIECE_SIZE, Content
from antiphon.session.items import Extension, Item, Kind, kind_of, new_item
from antiphon.session.state import SessionState

# These say that an item is over, so they follow its last chunk (TERM-4).
_CLOSING = ("status", "exit_status")


def catch_up(old: SessionState, new: SessionState) -> Iterator[v2.SessionUpdate]:
    """Yield updates that, folded onto `old`, give `new`. From an empty state this is a replay.

    ACP cannot remove an item, so one that only `old` has is left as it is.
    """
    yield from catch_up_items(old, new)
    yield from catch_up_details(old, new)
    if new.status != old.status:
        yield new.status


def catch_up_items(old: SessionState, new: SessionState) -> Iterator[v2.SessionUpdate]:
    """The part of `catch_up` that concerns the timeline."""
    for item in new.timeline:
        if not isinstance(item, Extension):
            yield from catch_up_item(getattr(old, kind_of(item).table).get(item.id), item)
        elif int(item.id) >= len(old.extensions):
            yield item.update


def catch_up_details(old: SessionState, new: SessionState) -> Iterator[v2.SessionUpdate]:
    """The part of `catch_up` that concerns neither the timeline nor the status."""
    yield from (v2.PlanRemoved(key) for key in old.plans if key not in new.plans)
    yield from (
        v2.PlanUpdate(plan) for key, plan in new.plans.items() if old.plans.get(key) != plan
    )
    if new.commands != old.commands:
        yield v2.AvailableCommandsUpdate(new.commands)
    if new.config_options != old.config_options:
        yield v2.ConfigOptionUpdate(new.config_options)
    if patch := _changes(old.info, new.info, new.info.__struct_fields__):
        yield v2.SessionInfoUpdate(**patch)
    if patch := _changes(old.usage, new.usage, new.usage.__struct_fields__):
        yield v2.UsageUpdate(**patch)


def catch_up_item(old: Item | None, new: Item) -> Iterator[v2.SessionUpdate]:
    """Yield the updates for one item. With no `old` they are its final form, upsert first."""
    if isinstance(new, Extension):
        yield from [] if old else [new.update]
        return
    kind = kind_of(new)
    names = [name for name in kind.upsert.__struct_fields__[1:] if name != kind.grows]
    patch = _changes(old or new_item(kind, new.id, 0), new, names)
    chunks: list[Any] = []
    if kind.grows:
        grown = getattr(new, kind.grows)
        added = _added(getattr(old, kind.grows), grown) if old else None
        if added is None:
            patch[kind.grows], chunks = _replacement(kind, _pieces(grown))  # RES-8
        else:
            chunks = added
    large = _take_large(patch)
    closing = {name: patch.pop(name) for name in _CLOSING if (chunks or large) and name in patch}
    if patch or not old:
        yield kind.upsert(new.id, **patch)
    yield from (kind.upsert(new.id, **{name: value}) for name, value in large.items())
    yield from (kind.chunk(new.id, chunk) for chunk in chunks)
    if closing:
        yield kind.upsert(new.id, **closing)


def progress_field(shape: Any) -> str | None:
    """Return the field by which this type of update says how far its item has come, if any."""
    return next((name for name in _CLOSING if name in shape.__struct_fields__), None)


def _changes(old: Any, new: Any, names: Any) -> JsonObject:
    patch = {
        name: value
        for name in names
        if (value := getattr(new, name)) is not (before := getattr(old, name))
        and (value != before or _differ_as_json(before, value))
    }
    if "meta" in patch:
        patch["meta"] = dict.fromkeys(old.meta) | new.meta  # null deletes a key (ENT-4)
    return patch


def _differ_as_json(before: Any, value: Any) -> bool:
    """Python takes 1 for True, which JSON does not."""
    return bool(value or value == 0) and encode(before) != encode(value)


def _take_large(patch: JsonObject) -> JsonObject:
    """Remove the fields that need a message each. They came apart, and together may not fit."""
    if len(patch) < 2 or len(encode(patch)) <= PIECE_SIZE:
        return {}
    return {name: patch.pop(name) for name in list(patch) if len(encode(patch[name])) > PIECE_SIZE}


def _pieces(grown: Any) -> list[Any]:
    if isinstance(grown, bytearray):
        starts = range(0, len(grown), PIECE_SIZE)
        return [to_base64(grown[start : start + PIECE_SIZE]) for start in starts]
    return grown.pieces() if isinstance(grown, Content) else list(grown)


def _added(before: Any, grown: Any) -> list[Any] | None:
    if isinstance(grown, Content):
        return grown.added_since(before)
    return _pieces(grown[len(before) :]) if grown[: len(before)] == before else None


def _replacement(kind: Kind, pieces: list[Any]) -> tuple[Any, list[Any]]:
    """Split content into what the upsert carries and the chunks that keep messages small."""
    sizes = accumulate(len(encode(piece)) for piece in pieces)
    fits = len(pieces) < 2 or all(size <= PIECE_SIZE for size in sizes)
    first, chunks = (pieces, []) if fits else ([], pieces)
    return v2.TerminalOutput("".join(first)) if kind.grows == "output" else first, chunks
