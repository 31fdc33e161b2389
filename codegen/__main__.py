"""`python -m codegen` rewrites the generated modules; with `--check` it fails if they are stale."""

from __future__ import annotations

import json
import subprocess
import sys
from pathlib import Path

from codegen import render
from codegen.schema import Schema

ROOT = Path(__file__).resolve().parent.parent
SCHEMAS = ROOT / "node_modules/@agentclientprotocol/sdk/schema"


def generate(version: str, target: Path) -> str:
    document = json.loads((SCHEMAS / version / "schema.json").read_bytes())
    source = render.module(Schema(document), version)
    for step in (["check", "--fix-only"], ["format"]):
        command = [sys.executable, "-m", "ruff", *step, "-q", "--stdin-filename", str(target)]
        source = subprocess.check_output(command, input=source, encoding="utf-8")
    return source


def main() -> None:
    for version in ("v2", "v1"):
        target = ROOT / f"src/antiphon/protocol/{version}.py"
        source = generate(version, target)
        if "--check" not in sys.argv:
            target.write_text(source, encoding="utf-8", newline="\n")
        elif target.read_text(encoding="utf-8") != source:
            sys.exit(f"{target.relative_to(ROOT)} is out of date: run `make generate`")


if __name__ == "__main__":
    main()
