"""Ties docs/conformance.md to the tests' `rule` markers and to the monitor's checks."""

import ast
import re
from pathlib import Path

from antiphon.check.report import CHECKS

TESTS = Path(__file__).parent
PAGE = (TESTS.parent / "docs/conformance.md").read_text(encoding="utf-8")
ROWS = [
    [cell.strip() for cell in row.split("|")[1:-1]]
    for row in re.findall(r"^\| [A-Z1]+-\d+ \|.*", PAGE, re.MULTILINE)
]
LEVELS = {rule: level for rule, _, level, *_ in ROWS}


def marked(paths):
    """Read the markers from the source, so that it does not matter which tests are being run."""
    return {
        argument.value
        for path in paths
        for call in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(call, ast.Call) and ast.unparse(call.func).endswith("mark.rule")
        for argument in ast.walk(call)
        if isinstance(argument, ast.Constant)
    }


def test_every_must_rule_has_a_test_or_is_the_applications_duty():
    # That the monitor can spot a breach does not show that Antiphon keeps the rule.
    shown = marked(path for path in TESTS.rglob("*.py") if TESTS / "check" not in path.parents)
    ours = [rule for rule, *_, keeper, _ in ROWS if not keeper.startswith("Application")]
    assert [rule for rule in ours if LEVELS[rule] == "MUST" and rule not in shown] == []


def test_every_marker_names_a_rule():
    assert len(LEVELS) == len(ROWS)
    assert marked(TESTS.rglob("*.py")) - LEVELS.keys() == set()


def test_the_page_says_which_rules_are_checked_and_no_check_is_stricter():
    assert {rule for rule, *_, checked in ROWS if checked} == {check.rule for check in CHECKS}
    assert {LEVELS[check.rule] for check in CHECKS if "MUST" in (check.v1, check.v2)} == {"MUST"}
