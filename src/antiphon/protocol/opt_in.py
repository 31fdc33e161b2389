"""The `unstable=` setting of both ends. Until it is on, the unstable types are not even built."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from typing import Any, Protocol, TypeAlias

from antiphon.protocol import v2
from antiphon.protocol.capabilities import has
from antiphon.protocol.codec import to_json
from antiphon.protocol.errors import InvalidValue
from antiphon.protocol.model import Method, Model
from antiphon.protocol.reader import read

Unstable: TypeAlias = bool | Collection[str]
"""True opts in. So does a list of unstable capabilities, which are then advertised (EXT-4)."""


class Schema(Protocol):
    """One of the generated modules."""

    AGENT_METHODS: dict[str, Method[Any, Any]]
    CLIENT_METHODS: dict[str, Method[Any, Any]]


def schema_for(setting: Unstable) -> Schema:
    if not setting:
        return v2
    from antiphon.protocol import unstable

    return unstable


def listed(setting: Unstable) -> list[str]:
    if isinstance(setting, str):
        raise InvalidValue("expected True or a list of capabilities", "unstable")
    return [] if isinstance(setting, bool) else list(setting)


def advertising(capabilities: Model, paths: Iterable[str]) -> Any:
    """Return an agent's or a client's `capabilities`, with each of the dotted `paths` added."""
    from antiphon.protocol import unstable

    plain = to_json(capabilities)
    for path in paths:
        place = plain
        for key in re.sub("_(.)", lambda match: match[1].upper(), path).split("."):
            place = place.setdefault(key, {})
    widened = read(getattr(unstable, type(capabilities).__name__), plain)
    for path in paths:
        if not has(widened, path):
            raise InvalidValue(f"{path!r} is not in {type(capabilities).__name__}", "unstable")
    return widened
