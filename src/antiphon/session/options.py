"""Config options, as both ends read them."""

from __future__ import annotations

from antiphon.protocol import v2


def choices(option: v2.SelectOption) -> list[v2.Choice]:
    """Return what a select offers, without its groups."""
    groups = (o.options if isinstance(o, v2.ChoiceGroup) else [o] for o in option.options)
    return [choice for group in groups for choice in group]
