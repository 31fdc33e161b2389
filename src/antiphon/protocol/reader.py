"""Reads plain JSON into the generated types, where msgspec's strict decoder gives up.

Tolerantly, it keeps unknown variants and follows READ-1 to READ-4. Strictly, it holds a sender to
the schema, its formats and EXT-1. Either way a reader is compiled once from a type's annotations.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

import msgspec
from msgspec import Meta, UnsetType

from antiphon.protocol.binary import is_base64
from antiphon.protocol.errors import InvalidValue
from antiphon.protocol.model import Custom, JsonObject, Model, Opaque, Unknown, Variant

Reader = Callable[[Any], Any]

_JSON_NAMES = {
    str: "a string",
    int: "an integer",
    float: "a number",
    bool: "a boolean",
    list: "an array",
    dict: "an object",
    NoneType: "null",
}


class _Mode(NamedTuple):
    strict: bool
    variants: bool = False  # whether the unstable variants of stable unions are known


def read(shape: Any, value: Any, *, strict: bool = False) -> Any:
    """Return the plain JSON `value` as a `shape`, or raise `InvalidValue`."""
    return _compile(shape, _Mode(strict))(value)


@cache
def _compile(shape: Any, mode: _Mode, skips: bool = False) -> Reader:
    origin, arguments = get_origin(shape), get_args(shape)
    if shape is Any:
        return lambda value: value
    if origin is Annotated:
        return _annotated(arguments[0], arguments[-1], mode, skips)
    if origin in (Union, UnionType):
        return _union(arguments, mode, skips)
    if origin is Literal:
        return _enum(arguments, mode, is_open=False)
    if origin is list:
        return _array(_compile(arguments[0], mode), skips)
    if origin is dict:
        return _mapping(_compile(arguments[1], mode))
    if isinstance(shape, type) and issubclass(shape, Opaque):
        return _union(shape.members, mode, skips)
    if isinstance(shape, type) and issubclass(shape, Model):
        return _model(shape, mode)
    if shape in _JSON_NAMES:
        return _scalar(shape)
    return _converted(shape)


def _annotated(shape: Any, note: Any, mode: _Mode, skips: bool) -> Reader:
    if note is Variant:
        return _compile(shape, mode._replace(variants=True))
    if note is Custom:
        return _enum(get_args(shape), mode, is_open=True)
    if not isinstance(note, Meta):
        return _union((*get_args(shape), note), mode, skips)
    inner = _compile(shape, mode, skips)
    if note.title:
        return _formatted(inner, note) if mode.strict else inner
    bounded = _converted(Annotated[get_origin(shape) or shape, note])

    def read_bounded(value: Any) -> Any:
        result = inner(value)
        bounded(value if skips else result)  # READ-2 may empty a list that needs an item
        return result

    return read_bounded


def _formatted(inner: Reader, form: Meta) -> Reader:
    def read_formatted(value: Any) -> Any:
        text = inner(value)
        if not (re.search(form.pattern, text) if form.pattern else is_base64(text)):
            problem = f"expected {form.title}, got {text[:80]!r}"
            raise InvalidValue(problem, kind="path" if "path" in str(form.title) else "shape")
        return text

    return read_formatted


def _converted(shape: Any) -> Reader:
    def convert(value: Any) -> Any:
        try:
            return msgspec.convert(value, shape)
        except msgspec.ValidationError as error:
            raise InvalidValue(str(error).replace("Expected", "expected", 1)) from None

    return convert


def _expect(kind: type, value: Any) -> None:
    if type(value) is not kind:
        found = _JSON_NAMES.get(type(value), type(value).__name__)
        raise InvalidValue(f"expected {_JSON_NAMES[kind]}, got {found}")


def _scalar(kind: type) -> Reader:
    def read_scalar(value: Any) -> Any:
        # JSON has one kind of number: 1.0 is an integer and 1 is a float.
        if kind is int and type(value) is float and value.is_integer():
            return int(value)
        if kind is not float or type(value) is not int:
            _expect(kind, value)
        return value

    return read_scalar


def _unnamed(value: str, known: Any, *path: str, is_open: bool) -> InvalidValue:
    problem = f"{value[:80]!r} is not one of {', '.join(known)}"
    if is_open:
        return InvalidValue(f"{problem}; a custom value starts with '_'", *path, kind="custom")
    return InvalidValue(problem, *path)


def _enum(known: tuple[str, ...], mode: _Mode, *, is_open: bool) -> Reader:
    def read_enum(value: Any) -> str:
        if type(value) is not Custom:
            _expect(str, value)
        if value in known:
            return str(value)
        if not is_open or (mode.strict and not value.startswith("_")):
            raise _unnamed(value, known, is_open=is_open)
        return Custom(value)

    return read_enum


def _at(step: str | int, reader: Reader, value: Any) -> Any:
    try:
        return reader(value)
    except InvalidValue as error:
        error.path = (step, *error.path)
        raise


def _array(item: Reader, skips: bool) -> Reader:
    def read_array(value: Any) -> list[Any]:
        _expect(list, value)
        items = []
        for index, element in enumerate(value):
            try:
                items.append(_at(index, item, element))
            except InvalidValue:
                if not skips:
                    raise
        return items

    return read_array


def _mapping(item: Reader) -> Reader:
    def read_mapping(value: Any) -> JsonObject:
        _expect(dict, value)
        return {key: _at(key, item, element) for key, element in value.items()}

    return read_mapping


def _union(members: tuple[Any, ...], mode: _Mode, skips: bool) -> Reader:
    present = tuple(member for member in members if member not in (UnsetType, NoneType))
    if NoneType in members:
        inner = _union(present, mode, skips)
        return lambda value: None if value is None else inner(value)
    if len(present) == 1:
        return _compile(present[0], mode, skips)
    if any(_tag(member) for member in present):
        return _tagged(present, mode)
    return _first_fit([_compile(member, mode, skips) for member in present])


def _tag(member: Any) -> Any:
    return getattr(getattr(member, "__struct_config__", None), "tag", None)


def _first_fit(readers: list[Reader]) -> Reader:
    def read_first(value: Any) -> Any:
        errors = []
        for reader in readers:
            try:
                return reader(value)
            except InvalidValue as error:
                errors.append(error)
        # The member that got furthest is most likely the one that was meant.
        raise max(errors, key=lambda error: len(error.path))

    return read_first


def _tagged(members: tuple[Any, ...], mode: _Mode) -> Reader:
    known = {_tag(member): member for member in members if _tag(member)}
    field = next(iter(known.values())).__struct_config__.tag_field
    unknown = next((member for member in members if issubclass(member, Unknown)), None)
    default = next((m for m in members if m is not unknown and not _tag(m)), None)
    if unknown and mode.variants:
        known |= {_tag(variant): variant for variant in unknown.__subclasses__() if _tag(variant)}

    def read_variant(value: Any) -> Any:
        _expect(dict, value)
        tag = value.get(field)
        if isinstance(tag, str) and tag in known:
            return _compile(known[tag], mode)(value)
        if default and not (unknown and field in value):
            return _compile(default, mode)(value)
        if not isinstance(tag, str):
            raise InvalidValue(f"expected one of {', '.join(known)}", field)
        if not unknown or (mode.strict and not tag.startswith("_")):
            raise _unnamed(tag, known, field, is_open=bool(unknown))
        for name in unknown._required:
            if name not in value:
                raise InvalidValue("is missing", name)
            if name != "value":  # the others are ids and names
                _at(name, _compile(str, mode), value[name])
        return unknown(tag, {key: item for key, item in value.items() if key != field})

    return read_variant


def _model(model: type[Model], mode: _Mode) -> Reader:
    lenient, skips, null_is_empty = (
        ((), (), ()) if mode.strict else (model._lenient, model._skips, model._null_is_empty)
    )
    fields = [
        (field, _compile(field.type, mode, field.name in skips))
        for field in msgspec.structs.fields(model)
    ]
    keeps_extra = "extra" in model.__struct_fields__
    named = {*model.__struct_encode_fields__, model.__struct_config__.tag_field}

    def read_model(value: Any) -> Model:
        _expect(dict, value)
        found: JsonObject = {}
        for field, reader in fields:
            name, key = field.name, field.encode_name
            if key not in value:
                if field.required:
                    raise InvalidValue("is missing", key)
            elif value[key] is None and name in null_is_empty:
                found[name] = {} if "dict[" in str(field.type) else []
            else:
                try:
                    found[name] = _at(key, reader, value[key])
                except InvalidValue:
                    if name not in lenient:
                        raise
                    if field.required:
                        found[name] = []
        if keeps_extra and any(type(item) is Custom for item in found.values()):
            extra = {key: item for key, item in value.items() if key not in named}
            found.setdefault("extra", extra or msgspec.UNSET)
        return model(**found)

    return read_model
