"""Derives an elicitation form from a dataclass or struct, and reads the answer back into it."""

from __future__ import annotations

import enum
from typing import Any, TypeVar

import msgspec
from msgspec import UNSET, inspect

from antiphon.protocol import v2
from antiphon.protocol.errors import InvalidValue, RequestError

T = TypeVar("T")

_RECORDS = (inspect.DataclassType, inspect.StructType, inspect.TypedDictType)


def schema_of(form: type) -> v2.ElicitationSchema:
    """Return the flat schema (ELI-3). `msgspec.Meta` gives titles, descriptions and bounds."""
    record = inspect.type_info(form)
    if not isinstance(record, _RECORDS):
        raise InvalidValue("expected a dataclass, a msgspec.Struct or a TypedDict", "form")
    properties = {field.encode_name: _property(field) for field in record.fields}
    required = [field.encode_name for field in record.fields if field.required]
    return v2.ElicitationSchema("object", properties, required=required)


def read_answer(form: type[T], content: Any) -> T:
    try:
        return msgspec.convert(content or {}, form)
    except msgspec.ValidationError as error:  # ELI-4
        raise RequestError.invalid_params(f"the answer does not fit the form: {error}") from None


def _property(field: inspect.Field) -> v2.ElicitationPropertySchema:
    kind, notes = _unwrapped(field.type)
    default = field.default_factory() if callable(field.default_factory) else field.default
    shared: dict[str, Any] = {
        "title": notes.get("title", field.name.replace("_", " ").capitalize()),
        "description": notes.get("description", UNSET),
        "default": UNSET if default in (msgspec.NODEFAULT, None) else msgspec.to_builtins(default),
    }
    match kind:
        case inspect.BoolType():
            return v2.BooleanPropertySchema(**shared)
        case inspect.IntType():
            least = kind.ge if kind.gt is None else kind.gt + 1
            most = kind.le if kind.lt is None else kind.lt - 1
            return v2.IntegerPropertySchema(**shared, **_given(minimum=least, maximum=most))
        case inspect.FloatType():
            return v2.NumberPropertySchema(**shared, **_given(minimum=kind.ge, maximum=kind.le))
        case inspect.StrType():
            lengths = _given(min_length=kind.min_length, max_length=kind.max_length)
            return v2.StringPropertySchema(**shared, **lengths, format=notes.get("format", UNSET))
        case inspect.DateType():
            return v2.StringPropertySchema(**shared, format="date")
        case inspect.DateTimeType():
            return v2.StringPropertySchema(**shared, format="date-time")
        case inspect.CollectionType() if choices := _choices(kind.item_type):
            counts = _given(min_items=kind.min_length, max_items=kind.max_length)
            items = v2.StringMultiSelectItems(choices)
            return v2.MultiSelectPropertySchema(items, **shared, **counts)
        case _ if choices := _choices(kind):
            return v2.StringPropertySchema(**shared, enum=choices)
    raise InvalidValue(
        "a form takes text, numbers, booleans, dates, and one or several of some strings",
        field.name,
    )


def _unwrapped(kind: inspect.Type) -> tuple[inspect.Type, dict[str, Any]]:
    """Look through `Annotated` and `| None`, and gather what `Meta` said."""
    if isinstance(kind, inspect.Metadata):
        inner, notes = _unwrapped(kind.type)
        return inner, notes | (kind.extra_json_schema or {})
    if isinstance(kind, inspect.UnionType) and kind.includes_none and len(kind.types) == 2:
        return _unwrapped(next(t for t in kind.types if not isinstance(t, inspect.NoneType)))
    return kind, {}


def _choices(kind: inspect.Type) -> list[str] | None:
    values: list[Any] = []
    if isinstance(kind, inspect.LiteralType):
        values = list(kind.values)
    elif isinstance(kind, inspect.EnumType):
        members: type[enum.Enum] = kind.cls
        values = [member.value for member in members]
    return values if all(isinstance(value, str) for value in values) else None


def _given(**bounds: Any) -> dict[str, Any]:
    return {name: value for name, value in bounds.items() if value is not None}
