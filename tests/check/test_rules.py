import pytest

from antiphon.check import monitor
from antiphon.check.report import CHECKS
from antiphon.check.rules import live
from tests.check.cases import CASES, story
from tests.support.scripts import judged


def name(check):
    return f"{check.rule} {check.expected}"


def faults(report, check):
    side = "agent" if check.who == "both" else check.who
    side = "client" if check is monitor.FREE_ID else side
    return {failed for failed, culprit in report.failures if culprit == side}


def test_every_check_has_a_case():
    """Those of `live` need a process, and are in test_live.py."""
    assert [name(check) for check in CHECKS if check not in [*CASES, *vars(live).values()]] == []


@pytest.mark.parametrize("check", CASES, ids=name)
def test_a_right_conversation_exercises_the_check_and_is_clean(check):
    report = judged(story(check, "right"))
    assert not faults(report, check), report.breaches
    assert report.statuses()[check.rule] != "not exercised"
    assert any(passed is check for passed, _ in report.passes)


@pytest.mark.parametrize("check", CASES, ids=name)
def test_a_wrong_conversation_trips_that_check_alone(check):
    report = judged(story(check, "wrong"))
    assert faults(report, check) == {check}, report.breaches
    assert report.statuses()[check.rule] == "failed"
