"""`python -m codegen` rewrites the generated modules; with `--check` it fails if they are stale."""

from __future__ import annotations

import json
import subprocess
import sys
from pathlib import Path

from codegen import additions, render
from codegen.schema import Schema

ROOT = Path(__file__).resolve().parent.parent
SCHEMAS = ROOT / "node_modules/@agentclientprotocol/sdk/schema"


def load(version: str) -> Schema:
    if version != "unstable":
        return Schema(json.loads((SCHEMAS / version / "schema.json").read_bytes()))
    schema = Schema(json.loads((SCHEMAS / "v2/schema.unstable.json").read_bytes()))
    schema.named("QuotaExceededErrorData")  # no method reaches it: an error's data is anything
    additions.reduce(schema, load("v2"))
    return schema


def generate(version: str, target: Path) -> str:
    source = render.module(load(version), version)
    for step in (["check", "--fix-only"], ["format"]):
        command = [sys.executable, "-m", "ruff", *step, "-q", "--stdin-filename", str(target)]
        source = subprocess.check_output(command, input=source, encoding="utf-8")
    return source


def main() -> None:
    for version in ("v2", "v1", "unstable"):
        target = ROOT / f"src/antiphon/protocol/{version}.py"
        source = generate(version, target)
        if "--check" not in sys.argv:
            target.write_text(source, encoding="utf-8", newline="\n")
        elif target.read_text(encoding="utf-8") != source:
            sys.exit(f"{target.relative_to(ROOT)} is out of date: run `make generate`")


if __name__ == "__main__":
    main()
