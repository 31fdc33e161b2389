"""Config options, as both ends read them."""

from __future__ import annotations

from msgspec import structs

from antiphon.protocol import v2


def choices(option: v2.SelectOption) -> list[v2.Choice]:
    """Return what a select offers, without its groups."""
    groups = (o.options if isinstance(o, v2.ChoiceGroup) else [o] for o in option.options)
    return [choice for group in groups for choice in group]


def set_to(option: v2.SelectOption, value: str) -> v2.SelectOption:
    """Return `option` set to `value`, which joins the choices if the agent never listed it."""
    listed = choices(option)
    if any(choice.value == value for choice in listed):
        return structs.replace(option, current_value=value)
    return structs.replace(option, current_value=value, options=[*listed, v2.Choice(value, value)])
