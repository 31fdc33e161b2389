"""What mypy and pyright make of programs that use the package."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from antiphon.protocol import unstable, v2
from antiphon.protocol.model import Unknown
from tests.support.schema import needs_node

ROOT = Path(__file__).parents[2]
USAGE = Path(__file__).with_name("usage.py")


def mypy(files):
    ran = run(sys.executable, "-m", "mypy", "--output=json", "--follow-imports=silent", *files)
    found = [json.loads(line) for line in ran.splitlines() if line]
    return {
        (Path(f["file"]).name, f["line"]): f["message"] for f in found if f["severity"] == "error"
    }


def pyright(files):
    ran = run(
        ROOT / "node_modules/.bin/pyright", "--outputjson", "--pythonpath", sys.executable, *files
    )
    found = json.loads(ran)["generalDiagnostics"]
    return {(Path(f["file"]).name, f["range"]["start"]["line"] + 1): f["message"] for f in found}


def run(*command):
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout


def unknown_variants():
    """Return a program that is right only if each open union has its unknown variant."""
    lines = ["from antiphon.protocol import unstable, v2"]
    unions = {"UnknownUpdate": "SessionUpdate", "UnknownPlan": "AnyPlan"}
    for prefix, module in (("v2", v2), ("unstable", unstable)):
        for name, shape in vars(module).items():
            if re.fullmatch(r"Unknown\w+", name) and issubclass(shape, Unknown):
                union = f"{prefix}.{unions.get(name, name.removeprefix('Unknown'))}"
                lines.append(f"holds_{name}: {union} = {prefix}.{name}('_new')")
    assert len(lines) > 20
    return "\n".join(lines)


@pytest.mark.parametrize("checker", [mypy, pytest.param(pyright, marks=needs_node)])
def test_a_checker_accepts_the_examples_and_rejects_only_what_is_wrong(checker, tmp_path):
    (tmp_path / "unions.py").write_text(unknown_variants())
    errors = checker([*ROOT.glob("examples/*.py"), USAGE, tmp_path / "unions.py"])
    lines = enumerate(USAGE.read_text("utf-8").splitlines(), 1)
    wrong = {(USAGE.name, number) for number, line in lines if line.endswith("# wrong")}
    assert {place: errors[place] for place in errors.keys() - wrong} == {}
    assert wrong - errors.keys() == set()
