"""Config options, v1's modes beside them, and slash commands."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, Final, TypeVar

from msgspec import UNSET

from antiphon.protocol import v1, v2
from antiphon.protocol.codec import to_json
from antiphon.session.options import choices
from antiphon.v1.convert import recast

T = TypeVar("T")

SWITCH: Final = {"on": True, "off": False}
"""The values of the select that stands for a boolean option, for a client without booleans."""


def select_of(options: Iterable[v2.ConfigOption], category: str) -> v2.SelectOption | None:
    selects = (option for option in options if isinstance(option, v2.SelectOption))
    return next((option for option in selects if option.category == category), None)


def _unique(items: Iterable[T], key: Callable[[T], str], seen: set[str]) -> list[T]:
    kept = []
    for item in items:
        if key(item) not in seen:
            seen.add(key(item))
            kept.append(item)
    return kept


def options_up(options: Iterable[v1.ConfigOption]) -> list[v2.ConfigOption]:
    return [option_up(option) for option in _unique(options, lambda option: option.id, set())]


def option_up(option: v1.ConfigOption) -> Any:
    if isinstance(option, v1.BooleanOption):
        return recast(v2.BooleanOption, option, configId=option.id)
    return recast(v2.SelectOption, option, configId=option.id, options=_repaired(option))


def _repaired(option: v1.SelectOption) -> list[Any]:
    """CFG-1: values are unique, no group is empty, and the current value is among them."""
    values: set[str] = set()
    groups = [group for group in option.options if isinstance(group, v1.ChoiceGroup)]
    flat = [choice for choice in option.options if isinstance(choice, v1.Choice)]
    repaired: list[Any] = _unique(flat, lambda choice: choice.value, values)
    innermost = repaired
    for group in _unique(groups, lambda group: group.group, set()):
        if kept := _unique(group.options, lambda choice: choice.value, values):
            repaired.append(to_json(group) | {"groupId": group.group, "options": kept})
            innermost = kept
    if option.current_value not in values:
        innermost.append(v1.Choice(option.current_value, option.current_value))
    return repaired


def options_down(options: Iterable[v2.ConfigOption], *, booleans: bool) -> list[v1.ConfigOption]:
    known = (option for option in options if not isinstance(option, v2.UnknownConfigOption))
    return [_option_down(option, booleans) for option in known]


def _option_down(option: v2.SelectOption | v2.BooleanOption, booleans: bool) -> Any:
    changes: dict[str, Any] = {"id": option.config_id}
    if isinstance(option, v2.SelectOption):
        changes["options"] = [
            to_json(entry) | {"group": entry.group_id}
            if isinstance(entry, v2.ChoiceGroup)
            else entry
            for entry in option.options
        ]
    elif not booleans:
        changes["type"] = "select"
        changes["options"] = [v1.Choice(value, value.title()) for value in SWITCH]
        changes["currentValue"] = "on" if option.current_value else "off"
    return recast(v1.ConfigOption, option, **changes)


def modes_down(option: v2.SelectOption) -> v1.SessionModeState:
    modes = [v1.SessionMode(c.value, c.name, c.description, c.meta) for c in choices(option)]
    return v1.SessionModeState(option.current_value, modes)


def commands_up(commands: Iterable[v1.AvailableCommand]) -> list[v2.AvailableCommand]:
    """CMD-1: names are unique, with no whitespace and no leading slash."""
    converted = (
        v2.Command(
            command.name.lstrip("/"),
            command.description,
            v2.TextCommandInput(command.input.hint, command.input.meta) if command.input else UNSET,
            command.meta,
        )
        for command in commands
    )
    valid = (command for command in converted if command.name.split() == [command.name])
    return list(_unique(valid, lambda command: command.name, set()))


def commands_down(commands: Iterable[v2.AvailableCommand]) -> list[v1.AvailableCommand]:
    return [recast(v1.AvailableCommand, c) for c in commands if isinstance(c, v2.Command)]
