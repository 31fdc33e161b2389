"""Reads one JSON Schema of ACP into the classes, aliases and methods that stand for it."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

from codegen import names

Node = dict[str, Any]

SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
FORMATS = {"uri": "Uri", "date-time": "DateTime", "base64": "Base64"}
BOUNDS = {
    "minimum": "ge",
    "maximum": "le",
    "minLength": "min_length",
    "maxLength": "max_length",
    "minItems": "min_length",
}
READING = {
    "_lenient": "x-deserialize-default-on-error",
    "_skips": "x-deserialize-skip-invalid-items",
    "_null_is_empty": "x-deserialize-default-on-null",
}


@dataclass
class Field:
    key: str
    annotation: str
    required: bool
    tables: list[str]  # the tables of `Model` that list this field

    @property
    def name(self) -> str:
        return re.sub("[A-Z]", lambda match: "_" + match[0].lower(), self.key).lstrip("_$")


@dataclass
class Class:
    fields: list[Field]
    tag: tuple[str, str] | None = None  # field and value
    source: str = field(default="", compare=False)
    bases: str = "Model"
    own: list[str] | None = None  # the keys that a subclass declares; it inherits the others


@dataclass
class CatchAll:
    tag_field: str
    required: list[str]


@dataclass
class Method:
    name: str
    receiver: str
    params: str = ""
    result: str = ""


def referent(node: Node) -> str | None:
    """Return the definition that `node` stands for or extends."""
    pointer: str | None = node.get("$ref") or node.get("allOf", [{}])[0].get("$ref")
    return pointer and pointer.rpartition("/")[2]


def variants(node: Node) -> list[Node]:
    return list(node.get("anyOf") or node.get("oneOf") or [])


def tag_of(variant: Node) -> tuple[str, str] | None:
    constants = ((key, node.get("const")) for key, node in variant.get("properties", {}).items())
    return next(((key, value) for key, value in constants if value), None)


class Schema:
    """Holds what the methods of one schema reach, each thing after those that it uses."""

    def __init__(self, document: Node) -> None:
        self.definitions: dict[str, Node] = document["$defs"]
        self.classes: dict[str, Class] = {}
        self.catch_alls: dict[str, CatchAll] = {}
        self.aliases: dict[str, str] = {}
        self.methods: dict[tuple[str, str], Method] = {}  # by name and receiver
        self._annotations: dict[str, str] = {}
        self._update_tags = {
            referent(variant): tag_of(variant)
            for variant in variants(self.definitions["SessionUpdate"])
        }
        for name, node in self.definitions.items():
            if "x-method" in node:
                self._add_method(name, node)
        self.named("Error")

    def _add_method(self, name: str, node: Node) -> None:
        key = node["x-method"], node["x-side"]
        method = self.methods.setdefault(key, Method(*key))
        if name.endswith("Response"):
            method.result = self.named(name)
        else:
            method.params = self.named(name)

    def named(self, definition: str) -> str:
        """Return the annotation for a definition, declaring what it needs."""
        if definition not in self._annotations:
            self._annotations[definition] = self._declare(definition)
        return self._annotations[definition]

    def _declare(self, definition: str) -> str:
        node = self.definitions[definition]
        name = names.DEFINITIONS.get(definition, definition)
        members = variants(node)
        if definition == "AbsolutePath":
            return name
        if members and "const" in members[0]:
            return self._enum(name, members)
        if any(map(tag_of, members)) and not self._is_folded(node):
            return self._alias(name, self._tagged_union(definition, node))
        if all("properties" in each for each in members or [node]) or "properties" in node:
            return self._class(name, definition, [node], self._update_tags.get(definition))
        annotation = self.annotation(node)
        return self._alias(name, annotation) if "Untagged" in annotation else annotation

    def _alias(self, name: str, annotation: str) -> str:
        self.aliases[name] = annotation
        return name

    def _enum(self, name: str, members: list[Node]) -> str:
        values = [member["const"] for member in members if "const" in member]
        if not isinstance(values[0], str):
            return "int"
        literal = f"Literal[{', '.join(map(repr, values))}]"
        is_open = len(values) < len(members)
        return self._alias(name, f"Open[{literal}, Custom]" if is_open else literal)

    def _is_folded(self, node: Node) -> bool:
        tags = filter(None, map(tag_of, variants(node)))
        return any(key in names.FOLDED_TAGS for key, _ in tags)

    def _tagged_union(self, union: str, node: Node) -> str:
        base: Node = {key: node[key] for key in ("properties", "required") if key in node}
        tag_field = next(filter(None, map(tag_of, variants(node))))[0]
        known, unknown, has_default = [], None, False
        for variant in variants(node):
            tag = tag_of(variant)
            if not tag and tag_field in variant.get("properties", {}):
                unknown = names.UNKNOWN.get(union, "Unknown" + names.DEFINITIONS.get(union, union))
                required = [*base.get("required", []), *variant["required"]]
                required.remove(tag_field)
                self.catch_alls[unknown] = CatchAll(tag_field, required)
            else:
                has_default |= not tag
                name = self._variant_name(union, variant, tag[1] if tag else None)
                known.append(self._class(name, union, [base, variant], tag))
        if has_default:
            return f"Untagged[{' | '.join(filter(None, [*known, unknown]))}]"
        return f"Open[{' | '.join(known)}, {unknown}]" if unknown else " | ".join(known)

    def _variant_name(self, union: str, variant: Node, tag: str | None) -> str:
        if (union, tag) in names.VARIANTS:
            return names.VARIANTS[union, tag]
        if union == "SessionUpdate" and tag:
            return tag.title().replace("_", "")
        definition = referent(variant)
        if not definition:
            raise LookupError(f"name the {tag!r} variant of {union} in codegen/names.py")
        return names.DEFINITIONS.get(definition, definition)

    def _class(self, name: str, source: str, parts: list[Node], tag: tuple[str, str] | None) -> str:
        fields: dict[str, Field] = {}
        for part in parts:
            self._collect(part, fields, may_require=True)
        if tag:
            fields.pop(tag[0], None)
        elif set(fields) == {"_meta"}:
            self.classes.setdefault("Empty", Class(list(fields.values())))
            return self._alias("Supported", "Empty") if "Capabilities" in name else "Empty"
        ordered = sorted(fields.values(), key=lambda item: (not item.required, item.key[0] in "_$"))
        declared = Class(ordered, tag, source)
        if self.classes.setdefault(name, declared) != declared:
            raise LookupError(f"two different shapes are both named {name}")
        return name

    def _collect(self, node: Node, fields: dict[str, Field], *, may_require: bool) -> None:
        """Add the fields of `node`, of what it extends and, as optional, of its alternatives."""
        for key, value in node.get("properties", {}).items():
            if key not in fields:
                required = may_require and key in node.get("required", ())
                fields[key] = self._field(key, value, required)
        if parent := referent(node):
            self._collect(self.definitions[parent], fields, may_require=may_require)
        if self._is_folded(node):
            self._fold_tag(node, fields)
        for variant in variants(node):
            self._collect(variant, fields, may_require=False)

    def _fold_tag(self, node: Node, fields: dict[str, Field]) -> None:
        tags = list(filter(None, map(tag_of, variants(node))))
        key = tags[0][0]
        enum = self._enum(names.FOLDED_TAGS[key], [*({"const": tag} for _, tag in tags), {}])
        if key in fields:
            fields[key].annotation = f"{enum} | None"
        else:
            fields[key] = Field(key, enum, True, [])
        # What a custom variant adds to the class.
        fields["$extra"] = Field("$extra", "JsonObject", False, ["_reshape"])

    def _field(self, key: str, node: Node, required: bool) -> Field:
        tables = [table for table, marker in READING.items() if node.get(marker)]
        targets = set(filter(None, map(referent, [node, *variants(node)])))
        if targets & self._update_tags.keys():
            tables += ["_bare", "_reshape"]
        elif targets & {"SessionUpdate", "RequestPermissionSubject"}:
            tables.append("_reshape")
        return Field(key, self.annotation(node), required, tables)

    def annotation(self, node: Node) -> str:
        if definition := referent(node):
            return self.named(definition)
        if "const" in node:
            return f"Literal[{node['const']!r}]"
        if members := variants(node):
            if any(member.keys() <= {"title", "description"} for member in members):
                return "Any"  # one member takes anything
            return self._plain_union([self.annotation(member) for member in members])
        kinds = node.get("type", [])
        kinds = [kinds] if isinstance(kinds, str) else kinds
        return " | ".join(self._of_kind(kind, node) for kind in kinds) or "Any"

    def _plain_union(self, members: list[str]) -> str:
        structured = [member for member in members if member not in SCALARS.values()]
        union = " | ".join(sorted(members, key=lambda member: member == "None"))
        return f"Untagged[{union}]" if len(structured) > 1 else union

    def _of_kind(self, kind: str, node: Node) -> str:
        if kind == "null":
            return "None"
        if kind == "object":
            values = node.get("additionalProperties")
            item = self.annotation(values) if isinstance(values, dict) else "Any"
            return "JsonObject" if item == "Any" else f"dict[str, {item}]"
        if form := FORMATS.get(node.get("format") or node.get("contentEncoding", "")):
            return form
        plain = f"list[{self.annotation(node['items'])}]" if kind == "array" else SCALARS[kind]
        bounds = [f"{ours}={node[theirs]}" for theirs, ours in BOUNDS.items() if theirs in node]
        return f"Annotated[{plain}, Meta({', '.join(bounds)})]" if bounds else plain
