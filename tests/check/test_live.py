import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from antiphon import ConnectionClosed
from antiphon.check.report import Check
from antiphon.check.rules import cancellation, live
from antiphon.check.run import check_agent, check_recording
from antiphon.check.stage import Settings

pytestmark = pytest.mark.faulty_peer  # the checker sends bad input on purpose

ANTIPHON = [sys.executable, "-m", "antiphon"]
DEMO = [*ANTIPHON, "demo-agent"]
FAULTY = [sys.executable, str(Path(__file__).with_name("faulty_agent.py"))]
LIVE_CHECKS = {check for check in vars(live).values() if isinstance(check, Check)}
FAULTS = {
    "crashes": (live.SURVIVES, "bad-input"),
    "lingers": (live.EXITS, "shutdown"),
    "chokes on the future": (live.STEPS_DOWN, "negotiation"),
    "refuses links": (live.TAKES_LINKS, "prompts"),
    "never ends": (live.FINISHES, "prompts"),
    "ignores filters": (live.FILTERS, "housekeeping"),
    "renames prompts": (live.STABLE_IDS, "resume"),
    "forgets keys": (live.DURABLE_KEYS, "resume"),
    "echoes keys": (live.PRIVATE_KEYS, "keys"),
    "ignores cancels": (cancellation.ENDS_CANCELLED, "cancellation"),
}


def check(*arguments):
    return subprocess.run([*ANTIPHON, "check", *arguments], capture_output=True, encoding="utf-8")


async def test_the_demo_agent_is_clean_and_is_allowed_nothing(version, tmp_path):
    tools = [f"/write {tmp_path}/a text", f"/run touch {tmp_path}/b", "/delegate some words"]
    settings = Settings(v2=version == 2, slow_prompt="/sleep 0.3", tool_prompts=tools)
    report = await check_agent(DEMO, settings)
    assert (report.version, report.breaches, report.stopped) == (version, [], {})
    passed = {check for check, _ in report.passes}
    assert passed >= {check for check in LIVE_CHECKS if check.level(version)}
    assert report.statuses()["CANCEL-4"] == report.statuses()["PERM-1"] == "passed"
    assert list(tmp_path.iterdir()) == []


def test_every_live_check_has_a_faulty_agent():
    assert {check for check, _ in FAULTS.values()} >= LIVE_CHECKS


@pytest.mark.parametrize("fault", FAULTS)
async def test_a_fault_is_found(fault):
    check, scenario = FAULTS[fault]
    waits = fault in ("lingers", "never ends", "ignores cancels")
    settings = Settings(slow_prompt="/sleep 60", timeout=5 if waits else 60)
    report = await check_agent([*FAULTY, fault], settings, only=[scenario])
    assert report.failures[check, "agent"], report.stopped
    assert {breach.scenario.removesuffix("-2") for breach in report.breaches} == {scenario}


@pytest.mark.parametrize(
    ("program", "problem"),
    [("raise SystemExit('no key')", "status 1.*\n.*no key"), ("input(); input()", "no answer")],
)
async def test_an_agent_that_cannot_be_checked_is_an_error(program, problem):
    with pytest.raises(ConnectionClosed, match=problem):
        await check_agent([sys.executable, "-c", program], Settings(timeout=2))


async def test_what_was_not_offered_is_refused_and_reported(tmp_path):
    settings = Settings(v2=False, record=tmp_path)
    report = await check_agent([*FAULTY, "wants a terminal"], settings, only=["prompts"])
    assert [breach.rule for breach in report.breaches] == ["INIT-10"]
    assert '"id":"t","error":{"code":-32601' in (tmp_path / "prompts.jsonl").read_text()


def test_an_agent_that_cannot_be_put_to_work_is_not_clean():
    result = check("--only", "prompts,keys", "--", *FAULTY, "makes no sessions")
    assert result.returncode == 1
    assert "Stopped early: prompts, keys: session/new got error -32602" in result.stdout
    assert result.stdout.endswith("Incomplete: no rule broken.\n")


def test_the_formats_agree_and_keep_an_agents_text_harmless(tmp_path):
    arguments = ["--only", "bad-input", "--", *FAULTY, "shouts"]
    text = check("--junit", str(tmp_path / "junit.xml"), "--strict", *arguments)
    assert text.returncode == 1
    assert "\x1b" not in text.stdout + text.stderr
    assert "[bold]<agent>" in text.stdout
    assert "EXT-2 SHOULD broken by the agent" in text.stdout
    [failed] = ElementTree.parse(tmp_path / "junit.xml").findall(".//testcase[failure]")
    assert failed.get("classname") == "agent.EXT-2"
    lenient = check("--format", "json", "--record", str(tmp_path), *arguments)
    recorded = check_recording(tmp_path / "bad-input.jsonl").breaches
    assert [(b.rule, b.line) for b in recorded if b.side == "agent"] == [("EXT-2", 2)]
    report = json.loads(lenient.stdout)
    assert (lenient.returncode, report["clean"], report["protocolVersion"]) == (0, True, 2)
    assert (report["rules"]["EXT-2"], report["rules"]["RES-3"]) == ("failed", "not exercised")


@pytest.mark.parametrize(
    ("arguments", "status", "problem"),
    [
        ([], 2, "Name one thing to check"),
        (["gemini"], 2, "An agent's command goes after --"),
        (["--only", "all", "--", "agent"], 2, "no scenario is named 'all'"),
        (["--", "no-such-agent"], 1, "Cannot start `no-such-agent`"),
    ],
)
def test_a_mistake_gets_a_plain_message(arguments, status, problem):
    result = check(*arguments)
    assert result.returncode == status
    assert problem in result.stderr
    assert "Traceback" not in result.stderr
