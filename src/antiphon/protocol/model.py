"""What the generated types are made of.

msgspec reads only closed, tagged unions. So `Open` and `Untagged` have two faces: type checkers
see every member, while msgspec sees a type that fails on whatever needs the tolerant reader.
"""

from __future__ import annotations

from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    ClassVar,
    Generic,
    TypeAlias,
    TypeVar,
    get_args,
    overload,
)

from msgspec import Meta, Struct

Known = TypeVar("Known")
Other = TypeVar("Other")
Params = TypeVar("Params")
Result = TypeVar("Result")

JsonObject: TypeAlias = dict[str, Any]

# A format's `title` says what was expected. Senders are held to formats; readers are not (READ-4).
AbsolutePath: TypeAlias = Annotated[
    str, Meta(title="an absolute path", pattern=r"^(/|[A-Za-z]:[\\/]|\\\\)")
]
_URI_PART = r"(?:[!$&-;=?-Z_a-z~]++|%[0-9A-Fa-f]{2})*+"
_URI = rf"^[A-Za-z][A-Za-z0-9+.-]*:(//\[[0-9A-Fa-f:.]+\])?{_URI_PART}(#{_URI_PART})?\Z"
Uri: TypeAlias = Annotated[str, Meta(title="a URI", pattern=_URI)]
DateTime: TypeAlias = Annotated[
    str,
    Meta(
        title="an RFC 3339 time",
        pattern=r"^\d{4}-\d\d-\d\d[Tt]\d\d:\d\d:\d\d(\.\d+)?([Zz]|[+-]\d\d:\d\d)\Z",
    ),
]
# No pattern: matching megabytes of every image and terminal would double the cost of reading.
Base64: TypeAlias = Annotated[str, Meta(title="base64")]


class Model(Struct, rename="camel", repr_omit_defaults=True, gc=False):
    """A wire shape. An optional field is `UNSET` when absent and `None` when null."""

    _lenient: ClassVar[tuple[str, ...]] = ()  # READ-1: a bad value reads as absent
    _skips: ClassVar[tuple[str, ...]] = ()  # READ-2: bad items are dropped
    _null_is_empty: ClassVar[tuple[str, ...]] = ()  # READ-3
    _bare: ClassVar[tuple[str, ...]] = ()  # hold an update that is written without its tag
    _reshape: ClassVar[tuple[str, ...]] = ()  # lead to a bare field or to `extra`


class Custom(str):
    """A value of an open enum that this version does not name. Your own start with `_`."""

    __slots__ = ()


class Unknown:
    """A variant of an open union that this version does not name, with its fields intact.

    `fields` is plain JSON under its wire names. A `tag` of your own starts with `_`.
    """

    __slots__ = __match_args__ = ("tag", "fields")
    tag_field: ClassVar[str]
    _required: ClassVar[tuple[str, ...]] = ()
    _reshape: ClassVar[tuple[str, ...]] = ()

    def __init__(self, tag: str, fields: JsonObject | None = None) -> None:
        self.tag = tag
        self.fields = fields or {}

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and (other.tag, other.fields) == (self.tag, self.fields)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.tag!r}, {self.fields!r})"


class Variant(Model):
    """An unstable variant of a stable union. It is also that union's `Unknown`, with typed fields.

    So it fits wherever the union does, and code that knows only the stable schema keeps it.
    """

    if not TYPE_CHECKING:

        @property
        def tag(self):
            return self.__struct_config__.tag

        @property
        def fields(self):
            from antiphon.protocol.codec import to_json

            return {key: item for key, item in to_json(self).items() if key != self.tag_field}


class Opaque:
    """Stands for a union that only the tolerant reader can tell apart."""

    members: ClassVar[tuple[Any, ...]]


if TYPE_CHECKING:
    Open: TypeAlias = Known | Other
    Untagged: TypeAlias = Annotated[Known, None]
else:

    class Untagged:
        def __class_getitem__(cls, union):
            return type("Untagged", (Opaque,), {"members": get_args(union)})

    class Open:
        def __class_getitem__(cls, arguments):
            known, other = arguments
            # Given a lone struct, msgspec would accept an object with no tag at all.
            return Untagged[known | other] if isinstance(known, type) else Annotated[known, other]


class Method(Generic[Params, Result]):
    """A method's name and types. A notification has no `result`.

    Declare an extension once and use it on both ends: `Method("_acme/count", Query, int)`.
    """

    __slots__ = ("name", "params", "result")

    @overload
    def __init__(self, name: str, params: type[Params], result: type[Result]) -> None: ...
    @overload
    def __init__(self: Method[Params, None], name: str, params: type[Params]) -> None: ...
    @overload
    def __init__(self, name: str, params: Any = ..., result: Any = ...) -> None: ...
    def __init__(self, name: str, params: Any = Any, result: Any = None) -> None:
        self.name = name
        self.params = params
        self.result = result

    def __repr__(self) -> str:
        return f"Method({self.name!r})"


def with_variants(methods: dict[str, Method[Any, Any]]) -> dict[str, Method[Any, Any]]:
    """Return `methods` with their shapes marked, so that the reader knows each `Variant` within."""
    return {
        name: Method(name, Annotated[m.params, Variant], m.result and Annotated[m.result, Variant])
        for name, m in methods.items()
    }
