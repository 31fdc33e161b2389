"""Config options: declaring them, restoring their values, and changing them. No I/O."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from msgspec import structs

from antiphon.protocol import v2
from antiphon.protocol.errors import InvalidValue
from antiphon.session.options import choices


def values_of(option: v2.SelectOption) -> list[str]:
    return [choice.value for choice in choices(option)]


def accepts(option: v2.ConfigOption, value: object) -> bool:
    if isinstance(option, v2.SelectOption):
        return isinstance(value, str) and value in values_of(option)
    return isinstance(option, v2.BooleanOption) and isinstance(value, bool)


def check_options(options: Sequence[v2.ConfigOption]) -> None:
    """CFG-1, which the schema cannot express."""
    known = [option for option in options if not isinstance(option, v2.UnknownConfigOption)]
    if len({option.config_id for option in known}) < len(known):
        raise InvalidValue("two options have the same id", "configId")
    for option in known:
        if isinstance(option, v2.SelectOption) and len(set(v := values_of(option))) < len(v):
            raise InvalidValue("two choices have the same value", option.config_id)
        if not accepts(option, option.current_value):
            raise InvalidValue(
                f"{option.current_value!r} is not among the choices", option.config_id
            )


def with_value(
    options: Iterable[v2.ConfigOption], config_id: str, value: str | bool
) -> list[v2.ConfigOption]:
    """Return the options with one value changed, or raise `InvalidValue` (CFG-2)."""
    changed = list(options)
    for index, option in enumerate(changed):
        if not isinstance(option, v2.UnknownConfigOption) and option.config_id == config_id:
            if not accepts(option, value):
                raise InvalidValue(f"{value!r} is not a value of {config_id!r}", "value")
            changed[index] = structs.replace(option, current_value=value)
            return changed
    raise InvalidValue(f"there is no option {config_id!r}", "configId")


def restored(
    declared: Sequence[v2.SelectOption | v2.BooleanOption], stored: dict[str, str | bool]
) -> list[v2.ConfigOption]:
    """Return the declared options, with each stored value that they still accept."""
    return [
        structs.replace(option, current_value=stored[option.config_id])
        if accepts(option, stored.get(option.config_id))
        else option
        for option in declared
    ]
