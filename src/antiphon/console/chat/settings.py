"""A session's config options, as `/config` and the status line show them."""

from __future__ import annotations

from antiphon.protocol import v2
from antiphon.protocol.errors import InvalidValue
from antiphon.session import SessionState
from antiphon.session.options import choices

Option = v2.SelectOption | v2.BooleanOption


def options_of(state: SessionState) -> dict[str, Option]:
    """In the agent's order, without those of unknown types (CFG-5, CFG-6)."""
    return {each.config_id: each for each in state.config_options if isinstance(each, Option)}


def values_of(option: Option) -> dict[str, str]:
    """Return each value as it is typed, with its name."""
    if isinstance(option, v2.BooleanOption):
        return {"on": "on", "off": "off"}
    return {choice.value: choice.name for choice in choices(option)}


def current(option: Option) -> str:
    value = option.current_value
    if isinstance(value, bool):
        return "on" if value else "off"
    return values_of(option).get(value, value)


def parsed(option: Option, typed: str) -> str | bool:
    if typed not in (values := values_of(option)):
        raise InvalidValue(f"{typed!r} is not one of {', '.join(values)}", option.name)
    return typed == "on" if isinstance(option, v2.BooleanOption) else typed


def summary(state: SessionState) -> list[str]:
    """What is worth a glance: the settings, how full the context is, and what it has cost."""
    parts = [
        option.name if option.current_value is True else current(option)
        for option in options_of(state).values()
        if option.current_value is not False
    ]
    usage = state.usage
    if usage.used is not None and usage.size:
        parts.append(f"{usage.used / usage.size:.0%} of context")
    if usage.cost:
        parts.append(f"{usage.cost.amount:.2f} {usage.cost.currency}")
    if background := state.status.background:
        parts.append(f"{len(background)} in the background")
    return parts
