"""Validates messages against the official JSON Schemas, which come with the npm package."""

import json
from functools import cache
from pathlib import Path

import jsonschema_rs
import pytest

SCHEMAS = Path(__file__).parents[2] / "node_modules/@agentclientprotocol/sdk/schema"
AVAILABLE = SCHEMAS.exists()

needs_node = pytest.mark.skipif(not AVAILABLE, reason="needs Node: run `npm install`")


@cache
def definitions(version):
    file = "v2/schema.unstable.json" if version == "unstable" else f"v{version}/schema.json"
    return json.loads((SCHEMAS / file).read_bytes())["$defs"]


@cache
def _validator(version, name):
    schema = {"$defs": definitions(version), "$ref": f"#/$defs/{name}"}
    return jsonschema_rs.Draft202012Validator(schema, validate_formats=True)


def problems(version, name, value):
    """Return what is wrong with `value` as the schema's definition `name`."""
    errors = _validator(version, name).iter_errors(value)
    return [f"{name} at {error.instance_path}: {error.message[:400]}" for error in errors]


@cache
def definition_of(version, method, is_result):
    for name, node in definitions(version).items():
        if node.get("x-method") == method and name.endswith("Response") == is_result:
            return name
    return None
