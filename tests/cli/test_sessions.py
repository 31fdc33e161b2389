import json
import os
import signal
import subprocess
import time

import psutil
import pytest

import antiphon as library
from antiphon.protocol import v2
from antiphon.protocol.reader import read
from antiphon.session.export import export_state
from antiphon.store import SessionRecord, open_store
from tests.support.command import ANTIPHON, DEMO_AGENT, antiphon, antiphon_json
from tests.support.folding import fold

DAY = 86400


def listed(*arguments):
    return [
        s["sessionId"] for s in antiphon_json("sessions", "list", "--format", "json", *arguments)
    ]


async def store_sessions(agent_name, ages, cwd="/p"):
    store = open_store(None, agent_name)
    for session_id, age in ages.items():
        title = f"About\t{session_id}\n\x1b[2J"
        await store.create(SessionRecord(session_id, cwd, time.time() - age * DAY, title=title))
    await store.close()


async def test_the_list_merges_every_agents_store():
    await store_sessions("one", {"a": 1, "c": 3})
    await store_sessions("two", {"b": 2}, cwd="/q")
    rows = [row.split("\t") for row in antiphon("sessions", "list").stdout.splitlines()]
    assert [(row[0], row[2]) for row in rows] == [("a", "one"), ("b", "two"), ("c", "one")]
    assert rows[0][3:] == [r"About a \x1b[2J", "/p"]
    assert listed("--limit", 2) == ["a", "b"]
    assert listed("--cwd", "/q") == ["b"]


async def test_a_session_is_shown_and_exported_as_the_client_saw_it(tmp_path):
    store = tmp_path / "sessions.db"
    async with library.connect(DEMO_AGENT, v2=True, env={"ANTIPHON_STORE": str(store)}) as agent:
        session = await agent.new_session(tmp_path)
        await session.prompt("/delegate one two")
    shown = antiphon("sessions", "show", session.id, "--store", store).stdout
    assert "◆ Word counter  subagent\n│ » one two\n│\n│ 2 words\n\nThe subagent counted" in shown
    exported = antiphon_json("sessions", "export", session.id, "--store", store)
    assert exported["state"]["messages"] == export_state(session.state)["messages"]
    assert list(exported["children"]) == list(session.children)
    lines = antiphon("sessions", "export", session.id, "--store", store, "--format", "jsonl").stdout
    updates = [update for update in map(json.loads, lines.splitlines()) if "subagent" not in update]
    state = fold(*(read(v2.SessionUpdate, update) for update in updates))
    assert export_state(state) == exported["state"]


@pytest.mark.rule("RES-11")
def test_a_session_runs_and_is_kept_only_while_its_process_lives():
    def state():
        return antiphon_json("sessions", "export", session_id)["state"]

    command = [*ANTIPHON, "run", "/sleep 600", "--format", "jsonl", "--v2", "--", *DEMO_AGENT]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as client:
        try:
            assert any(b"tool_call_update" in row for row in client.stdout)
            [session_id] = listed()
            while not state()["toolCalls"]:
                pass
            assert state()["status"]["state"] == "running"
            assert "open in another process" in antiphon("sessions", "delete", session_id).stderr
            assert "Skipped" in antiphon("sessions", "prune", "--older-than", "0s").stderr
        finally:
            [agent] = psutil.Process(client.pid).children()
            agent.kill()
            client.stdout.read()
    after = state()
    assert (after["status"]["state"], after["status"]["stopReason"]) == ("idle", "error")
    assert after["toolCalls"][0]["status"] == "failed"
    assert "process ended during this work" in antiphon("sessions", "show", session_id).stdout


async def test_deleting_takes_all_of_the_ids_or_none():
    await store_sessions("one", {"a": 1, "b": 2, "c": 3})
    mistyped = antiphon("sessions", "delete", "a", "x")
    assert (mistyped.returncode, mistyped.stderr) == (1, "antiphon: There is no session 'x'\n")
    assert antiphon("sessions", "delete", "a", "c").stdout == "Deleted a\nDeleted c\n"
    assert listed() == ["b"]


async def test_an_id_in_two_stores_is_read_from_the_latest_and_not_deleted_by_guess():
    await store_sessions("one", {"a": 2})
    await store_sessions("two", {"a": 1})
    assert antiphon_json("sessions", "export", "a")["agent"] == "two"
    refused = antiphon("sessions", "delete", "a")
    assert refused.returncode == 1
    named = refused.stderr.split('"')[1]
    assert antiphon("sessions", "delete", "a", "--store", named).stdout == "Deleted a\n"


async def test_pruning_takes_only_the_old():
    await store_sessions("one", {"new": 29, "old": 31})
    prune = ["sessions", "prune", "--older-than", "30d"]
    assert antiphon(*prune, "--dry-run").stdout == "Would delete old\n"
    assert antiphon(*prune).stdout == "Deleted old\n"
    assert listed() == ["new"]


def test_looking_creates_nothing(tmp_path):
    assert listed() == []
    assert not os.path.exists(os.environ["XDG_STATE_HOME"] + "/antiphon")
    done = antiphon("sessions", "list", "--store", tmp_path / "typo.db")
    assert (done.returncode, done.stderr) == (
        1,
        f"antiphon: There is no store at {tmp_path}/typo.db\n",
    )
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, -15)])
def test_a_signal_ends_a_show_that_nobody_reads(number, status):
    result = antiphon_json("run", "/stream 50000", "--format", "json", "--", *DEMO_AGENT)
    command = [*ANTIPHON, "sessions", "show", result["sessionId"]]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout.read(20_000)
        process.send_signal(number)
        assert process.wait(30) == status
