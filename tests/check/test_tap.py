import json
import os
import signal
import subprocess
import sys

import pytest

import antiphon
from antiphon.check.masking import Masker
from antiphon.check.recording import Recording
from antiphon.check.run import check_recording

ANTIPHON = [sys.executable, "-m", "antiphon"]
CAT = "import shutil, sys; shutil.copyfileobj(sys.stdin.buffer, sys.stdout.buffer)"
SERVERS = [
    {"name": "files", "command": "/bin/x", "env": [{"value": 'se"cret-1', "name": "KEY"}]},
    {"url": "https://me:secret-2@mcp.test/a?key=secret-3", "headers": {"Auth": "secret-4"}},
    {"name": "db", "command": "/bin/db", "args": ["header", "--key", "secret-5"]},
]
SETUP = json.dumps({"method": "session/new", "params": {"mcpServers": SERVERS, "cwd": "/a=b"}})


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run.jsonl"


def tap(out, program):
    return [*ANTIPHON, "tap", "--out", str(out), "--", sys.executable, "-c", program]


def test_every_byte_passes_and_every_line_is_recorded(out):
    long = b'"' + b"x" * 3_000_000 + b'"'
    data = b'{ "a" :"\\ud83d" }\r\n\n\xc3\x28\x00\n' + long + b"\nno newline"
    out.write_text("from an earlier run")
    out.chmod(0o644)
    assert subprocess.run(tap(out, CAT), input=data, capture_output=True).stdout == data
    assert out.stat().st_mode & 0o777 == 0o600
    entries = list(Recording(out))
    expected = [{"a": "\ufffd"}, b"\\xc3(\x00", "x" * 3_000_000, b"no newline"]
    for side in "client", "agent":
        assert [entry.message for entry in entries if entry.sender == side] == expected
    assert all(entry.time for entry in entries)


@pytest.mark.rule("SEC-4")
def test_secrets_reach_the_agent_but_not_the_recording(out):
    quoted = json.dumps({"id": 1, "error": {"message": "bad header secret-4 secret-5"}})
    data = "\n".join([SETUP, quoted, SETUP[:-30], repr(json.loads(SETUP)), ""]).encode()
    assert subprocess.run(tap(out, CAT), input=data, capture_output=True).stdout == data
    assert "cret-" not in out.read_text()
    params = next(iter(Recording(out))).message["params"]
    assert params["cwd"] == "/a=b"
    assert "bad header *** ***" in out.read_text()
    assert params["mcpServers"][0] == {**SERVERS[0], "env": [{"value": "***", "name": "KEY"}]}
    assert params["mcpServers"][1]["url"] == "https://***@mcp.test/a?key=***"


def test_a_line_cut_anywhere_keeps_no_secret():
    line = SETUP.encode().replace(b"me:secret-2@", b"")
    assert not any(b"cret" in Masker().text(line[:end]) for end in range(len(line)))


def test_a_prompt_about_servers_is_left_alone():
    line = json.dumps({"text": f"Explain mcpServers: env: x in {SETUP}"}).encode()
    assert Masker().message(line) == line


@pytest.mark.parametrize(
    ("program", "status"),
    [("raise SystemExit(7)", 7), ("import os; os.kill(os.getpid(), 15)", -signal.SIGTERM)],
)
def test_it_ends_as_the_agent_did_though_its_input_is_open(out, program, status):
    with subprocess.Popen(tap(out, program), stdin=subprocess.PIPE) as process:
        assert process.wait() == status


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_signal_reaches_the_agent(out, number):
    program = (
        f"import signal, sys; signal.signal({number}, lambda *_: sys.exit(print('bye') or 9));"
        "print('ready', flush=True); sys.stdin.read()"
    )
    pipe = subprocess.PIPE
    with subprocess.Popen(tap(out, program), stdin=pipe, stdout=pipe) as process:
        assert process.stdout.readline() == b"ready\n"
        process.send_signal(number)
        assert (process.stdout.read(), process.wait()) == (b"bye\n", 9)


def test_a_mistyped_command_spares_the_last_recording(out):
    out.write_text("precious")
    command = [*ANTIPHON, "tap", "--out", str(out), "--", "no-such-agent"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stderr == "antiphon: No such program on PATH: no-such-agent\n"
    assert (result.returncode, out.read_text()) == (1, "precious")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_ends_the_recording_but_not_the_conversation():
    result = subprocess.run(tap("/dev/full", CAT), input=b"1\n2\n", capture_output=True)
    assert (result.stdout, result.returncode) == (b"1\n2\n", 0)
    assert result.stderr.count(b"No space left") == 1


async def test_a_tapped_conversation_checks_clean_and_can_be_read(out, connect, version, tmp_path):
    command = [*ANTIPHON, "tap", "--out", out, "--", *ANTIPHON, "demo-agent"]
    async with connect(command) as agent:
        session = await agent.new_session(cwd=tmp_path)
        await session.prompt("Good morning")
    report = check_recording(out)
    assert (report.version, report.agent) == (version, f"antiphon-demo {antiphon.__version__}")
    assert report.breaches == []
    shown = subprocess.check_output([*ANTIPHON, "sessions", "show", out], text=True)
    assert shown.count("Good morning") >= 2
    exported = json.loads(subprocess.check_output([*ANTIPHON, "sessions", "export", out]))
    assert exported["sessionId"] == session.id
    assert [message["role"] for message in exported["state"]["messages"]] == ["user", "agent"]
