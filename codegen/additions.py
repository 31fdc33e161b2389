"""Reduces the unstable schema to what it adds, so that each wire shape keeps one class.

A stable class that gains fields gets a subclass. A new variant of a stable union is a subclass of
that union's catch-all, so whatever holds the union stays as it is.
"""

from __future__ import annotations

import re
from dataclasses import replace

from codegen import names
from codegen.schema import Class, Schema

_NAME = re.compile(r"(?<!['.])\b[A-Z]\w+")


def reduce(unstable: Schema, stable: Schema) -> None:
    """Drop from `unstable` all that `stable` has, and make the rest refer to that."""
    shared = {*stable.classes, *stable.catch_alls, *stable.aliases}
    widened = _widened(unstable, stable)

    def qualified(annotation: str) -> str:
        return _NAME.sub(lambda name: "v2." * (name[0] in shared - widened) + name[0], annotation)

    catch_all_of = {
        member: members[-1]
        for name in stable.aliases
        for members in [_NAME.findall(unstable.aliases[name])]
        for member in members
        if member not in shared and member in unstable.classes
    }
    classes: dict[str, Class] = {}
    for name, shape in unstable.classes.items():
        fields = [replace(item, annotation=qualified(item.annotation)) for item in shape.fields]
        if name in widened:
            old = {item.key for item in stable.classes[name].fields}
            own = [f.key for f in shape.fields if f.key not in old or _uses(f.annotation, widened)]
            classes[name] = replace(shape, fields=fields, bases=f"v2.{name}", own=own)
        elif name not in shared:
            bases = f"Variant, v2.{catch_all_of[name]}" if name in catch_all_of else "Model"
            classes[name] = replace(shape, fields=fields, bases=bases)
    unstable.classes = classes
    unstable.catch_alls = {n: c for n, c in unstable.catch_alls.items() if n not in shared}
    unstable.aliases = {
        name: qualified(stable.aliases.get(name, value))
        for name, value in unstable.aliases.items()
        if name in widened or name not in shared
    }
    unstable.methods = {
        key: replace(method, params=qualified(method.params), result=qualified(method.result))
        for key, method in unstable.methods.items()
        if key not in stable.methods or {method.params, method.result} & widened
    }


def _uses(annotation: str, wanted: set[str]) -> bool:
    return not wanted.isdisjoint(_NAME.findall(annotation))


def _widened(unstable: Schema, stable: Schema) -> set[str]:
    """Return the stable names whose shapes gain a field, themselves or somewhere within."""
    found = {name for name, shape in stable.classes.items() if unstable.classes[name] != shape}
    parts = stable.aliases | {
        name: " ".join(item.annotation for item in shape.fields)
        for name, shape in stable.classes.items()
        if name not in names.NEVER_WIDENED
    }
    while more := {name for name, within in parts.items() if _uses(within, found)} - found:
        found |= more
    return found
