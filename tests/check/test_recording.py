import json
import os
import subprocess

import pytest

from antiphon import InvalidValue
from antiphon.check.folding import fold_recording
from antiphon.check.recording import Recording
from antiphon.check.run import check_recording
from tests.check.cases import MARKER, RESUMED, child, resume
from tests.support.command import ANTIPHON, antiphon
from tests.support.scripts import (
    A,
    about,
    answer,
    chunk,
    echo,
    flattened,
    hello,
    idle,
    opened,
    prompt,
    refuse,
    text,
    tool,
    update,
    working,
)


def written(*steps):
    entries = ({"from": sender, "message": message} for sender, message in flattened(steps))
    return "".join(json.dumps(entry, ensure_ascii=False) + "\n" for entry in entries).encode()


CLEAN = written(working(), chunk(5), idle(), chunk(words="日本語"))


@pytest.fixture
def save(tmp_path):
    def save(data):
        path = tmp_path / "run.jsonl"
        path.write_bytes(data)
        return path

    return save


@pytest.mark.parametrize(
    ("data", "line"),
    [
        (CLEAN, 9),
        (CLEAN.replace(b"\n", b"\r\n"), 9),
        (b"\xef\xbb\xbf" + CLEAN.rstrip(), 9),
        (b"\n" + CLEAN.replace(b"\n", b"\n \r\n"), 18),
    ],
    ids=["clean", "CRLF", "BOM", "blank lines"],
)
def test_a_file_reads_the_same_however_it_was_saved(save, data, line):
    report = check_recording(save(data))
    assert [(breach.rule, breach.line) for breach in report.breaches] == [("SHAPE-1", line)]
    assert report.notes == []


@pytest.mark.parametrize("end", [b"", b"\n\n"])
def test_a_cut_off_last_line_is_named(save, end):
    report = check_recording(save(CLEAN[: CLEAN.index("語".encode()) + 1] + end))
    assert report.notes == ["Line 11, the last, is cut off or damaged: left out."]
    assert report.statuses()["STATE-4"] == "passed"


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (b"\n", "holds no messages"),
        (b"# Notes", "line 1: not JSON"),
        (CLEAN + b'{"from\n' + CLEAN, "line 12: not JSON"),
        (CLEAN.decode().encode("utf-16"), "line 1: not JSON in UTF-8"),
        (b'{"jsonrpc": "2.0", "method": "initialize"}', 'line 1: expected {"from"'),
    ],
    ids=["empty", "prose", "damaged", "UTF-16", "bare messages"],
)
def test_what_is_no_recording_is_refused_with_the_cause(save, data, problem):
    with pytest.raises(InvalidValue, match=problem):
        check_recording(save(data))


def test_junit_is_written_though_nobody_reads_the_summary(save, tmp_path):
    unread, stdout = os.pipe()
    os.close(unread)
    arguments = ["check", save(written(working())), "--junit", tmp_path / "junit.xml"]
    subprocess.run([*ANTIPHON, *arguments], stdout=stdout, check=False)
    os.close(stdout)
    assert (tmp_path / "junit.xml").exists()


def test_a_recording_is_shown_from_a_pipe():
    piped = written(working(), chunk(words="piped")).decode()
    assert "piped" in antiphon("sessions", "show", "/dev/stdin", stdin=None, input=piped).stdout


def folded(save, *steps):
    [session] = fold_recording(Recording(save(written(*steps))))
    return session.tree


def said(state):
    return [(message.role, message.text) for message in state.messages]


def test_a_v2_recording_folds_with_its_children_and_without_invalid_updates(save):
    tree = folded(
        save,
        [working(), chunk(words="a"), chunk(5), chunk(words="b"), child()],
        update("agent_message", "kid", messageId="m", content=[text("c")]),
    )
    assert said(tree.root) == [("user", "hi"), ("agent", "ab")]
    assert said(tree.states["kid"]) == [("agent", "c")]
    assert tree.root.busy


def test_a_v2_replay_replaces_what_came_before_it(save):
    tree = folded(save, working(), idle(), resume(), echo("another id"), MARKER, RESUMED)
    assert said(tree.root) == [("user", "hi")]


def test_a_v2_replay_that_is_refused_loses_nothing(save):
    tree = folded(save, working(), idle(), resume(), refuse(A, 3, -32602))
    assert said(tree.root) == [("user", "hi")]


def test_a_v1_recording_folds_into_v2_state(save):
    load = about(4, "session/load", cwd="/", mcpServers=[])
    tree = folded(
        save,
        [opened(1), prompt(), chunk(None, words="a"), tool("tool_call"), prompt(3)],
        [answer(A, 2, stopReason="end_turn"), chunk(None, words="b"), refuse(A, 3, -32603)],
        [load, chunk(None, "user_message_chunk"), chunk(None, words="a"), answer(A, 4)],
    )
    assert said(tree.root) == [("user", "hi"), ("agent", "a"), ("user", "hi"), ("agent", "b")]
    assert tree.root.tool_calls["t"].title == "Look"
    assert tree.root.status.stop_reason == "error"


def test_a_v1_session_that_is_only_loaded_has_its_history(save):
    load = about(4, "session/load", cwd="/", mcpServers=[])
    tree = folded(save, hello(1), load, chunk(None, "user_message_chunk"), chunk(), answer(A, 4))
    assert said(tree.root) == [("user", "hi"), ("agent", "hi")]
