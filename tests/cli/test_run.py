import asyncio
import json
import os
import signal
import subprocess
import sys
from functools import partial

import psutil
import pytest

from antiphon import AntiphonError
from antiphon.console.run import Run
from tests.support.agents import forever
from tests.support.command import (
    ANTIPHON,
    DEMO_AGENT,
    agent_with,
    antiphon,
    antiphon_json,
    on_terminal,
)

DEMO = ["--v2", "--", *DEMO_AGENT]
HOSTILE = "a\x1b]52;c;eA==\x07\x1b[2J\x9b\u202e[bold]b"


@pytest.fixture(autouse=True)
def _in_scratch_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def test_a_pipe_gets_the_answer_and_nothing_else():
    as_on_windows = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = antiphon("run", "**Hi** 日本語", "--", *DEMO_AGENT, env=as_on_windows)
    assert (done.returncode, done.stdout, done.stderr) == (0, "**Hi** 日本語\n", "")


@pytest.mark.parametrize(
    ("flags", "setting", "spoken"),
    [([], "", 1), (["--v2"], "", 2), ([], "1", 2), (["--no-v2"], "1", 1)],
)
def test_json_is_one_object_in_either_version(flags, setting, spoken):
    env = os.environ | {"ANTIPHON_V2": setting}
    result = antiphon_json("run", "hi", "--format", "json", *flags, "--", *DEMO_AGENT, env=env)
    assert list(result) == ["sessionId", "protocolVersion", "stopReason", "text", "state"]
    assert list(result.values())[1:4] == [spoken, "end_turn", "hi"]
    assert [message["role"] for message in result["state"]["messages"]] == ["user", "agent"]


@pytest.mark.parametrize("source", [[], ["-"], ["--file", "prompt.txt"]])
def test_the_prompt_can_come_from_stdin_or_a_file_as_windows_saves_it(tmp_path, source):
    (tmp_path / "prompt.txt").write_bytes("\ufeffone\r\n日本語\r\n".encode())
    with open("prompt.txt" if len(source) < 2 else os.devnull) as stdin:
        result = antiphon_json("run", *source, "--format", "json", *DEMO, stdin=stdin)
    assert result["text"] == "one\n日本語"


def test_files_and_stdin_are_attached(tmp_path):
    (tmp_path / "a.png").write_bytes(b"\x89PNG")
    arguments = ["Look", "-a", "-", "-a", "a.png", "--format", "json", *DEMO]
    result = antiphon_json("run", *arguments, stdin=None, input="a diff")
    text, image = result["state"]["messages"][0]["content"]
    assert (text["text"], image["data"]) == ("Look\n\na diff", "iVBORw==")


def test_jsonl_has_each_update_and_says_which_are_a_subagents():
    done = antiphon("run", "/delegate a b", "--format", "jsonl", *DEMO)
    updates = [json.loads(row) for row in done.stdout.splitlines()]
    child = next(u["sessionId"] for u in updates if u["sessionUpdate"] == "subagent_update")
    said = [
        (u.get("subagent"), u["content"]["text"]) for u in updates if "chunk" in u["sessionUpdate"]
    ]
    assert said == [(child, "2 words"), (None, "The subagent counted 2 words.")]
    assert (updates[0]["sessionUpdate"], updates[-1]["stopReason"]) == ("user_message", "end_turn")


@pytest.mark.parametrize("flag", ["--v2", "--no-v2"])
def test_resuming_finds_the_folder_and_shows_only_the_new_turn(tmp_path, flag):
    (tmp_path / "project").mkdir()
    agent = [flag, "--", *DEMO_AGENT]
    first = antiphon_json("run", "one", "--cwd", "project", "--format", "json", *agent)
    resume = ["--resume", first["sessionId"]]
    assert antiphon("run", "two", *resume, *agent).stdout == "two\n"
    last = antiphon_json("run", "/write a b", *resume, "--allow", "all", "--format", "json", *agent)
    assert [m["text"] for m in last["state"]["messages"]][:4] == ["one", "one", "two", "two"]
    assert (tmp_path / "project/a").read_text() == "b\n"


@pytest.mark.parametrize(
    ("flags", "written"),
    [([], False), (["--allow", "read,execute"], False), (["--allow", "read,edit"], True)],
)
def test_without_a_terminal_only_what_was_allowed_runs(tmp_path, flags, written):
    done = antiphon("run", "/write a.txt hi", *flags, *DEMO, stdin=None, input="y\n")
    assert done.returncode == 0
    assert (tmp_path / "a.txt").exists() is written
    assert ("added a.txt +1\n  1 +hi" in done.stdout) is written
    assert ("--allow edit" in done.stderr) is not written


@pytest.mark.parametrize(
    ("keys", "written"), [("y\n", True), ("1\n", True), ("\n", False), ("ok\n\x04", False)]
)
def test_on_a_terminal_the_user_decides(tmp_path, keys, written):
    with on_terminal("run", "/write a.txt hi", *DEMO) as terminal:
        terminal.type("y\n")  # too early to be an answer
        terminal.expect("Permission: Write a.txt?")
        terminal.expect("Your choice")
        *wrong, last = keys.splitlines(keepends=True)
        for reply in wrong:
            terminal.type(reply)
            terminal.expect("Your choice")
        terminal.type(last)
        assert terminal.wait() == 0
    assert (tmp_path / "a.txt").exists() is written


@pytest.mark.rule("ELI-9")
def test_a_form_is_asked_on_the_terminal_while_stdout_stays_json():
    with on_terminal("run", "/ask", "--format", "json", *DEMO, stdout=subprocess.PIPE) as terminal:
        terminal.expect("Antiphon's demo agent asks")
        for prompt, reply in [
            ("Name", ""),
            ("Name", "Ada"),
            ("[English]", "Greek"),
            ("[English]", "Latin"),
            ("Send this?", ""),
        ]:
            terminal.expect(prompt)
            terminal.type(reply + "\n")
        assert json.load(terminal.process.stdout)["text"] == "Salve, Ada!"


def test_ctrl_c_cancels_the_turn_and_its_command():
    with on_terminal(
        "run", "/run sh -c 'echo pid $$ up; exec sleep 600'", "--allow", "all", *DEMO
    ) as terminal:
        terminal.expect("│ pid ")
        terminal.expect(" up")
        started = psutil.Process(terminal.process.pid).children(recursive=True)
        terminal.type("\x03")
        terminal.expect("■ Cancelled")
        assert terminal.wait() == 130
    assert len(started) == 2
    assert not [process for process in started if process.is_running()]
    assert terminal.raw.rfind(b"\x1b[?25h") > terminal.raw.rfind(b"\x1b[?25l")  # the cursor is back
    assert "Traceback" not in terminal.text


def test_ctrl_c_at_a_question_allows_nothing(tmp_path):
    with on_terminal("run", "/write a.txt hi", "--format", "jsonl", *DEMO) as terminal:
        terminal.expect("Permission: Write a.txt?")
        terminal.expect("Your choice")
        terminal.type("\x03")
        terminal.expect('"stopReason":"cancelled"')
        assert terminal.wait() == 130
    assert not (tmp_path / "a.txt").exists()


def test_a_second_ctrl_c_leaves_an_agent_that_will_not_stop():
    stuck = agent_with("""
        @agent.on_prompt
        async def block(turn):
            await turn.say("Stuck")
            try:
                await asyncio.Event().wait()
            finally:
                await turn.say(" for good")
                __import__("time").sleep(600)
    """)
    with on_terminal("run", "hi", "--v2", "--", *stuck) as terminal:
        terminal.expect("Stuck")
        [agent] = psutil.Process(terminal.process.pid).children()
        terminal.type("\x03")
        terminal.expect("for good")
        terminal.type("\x03")
        assert terminal.wait() == 130
    assert not agent.is_running()
    assert "Traceback" not in terminal.text


@pytest.mark.parametrize(
    ("ending", "status", "output"),
    [
        (signal.SIGTERM, 143, "text"),
        (signal.SIGHUP, 129, "jsonl"),
        (None, 1, "text"),  # the pipe is closed
        (None, 1, "jsonl"),
    ],
)
def test_being_stopped_from_outside_is_quiet(ending, status, output):
    command = [*ANTIPHON, "run", "/stream 999999999", "--format", output, *DEMO]
    pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    without_nohup = partial(signal.signal, signal.SIGHUP, signal.SIG_DFL)
    with subprocess.Popen(command, preexec_fn=without_nohup, **pipes) as process:
        assert process.stdout.read(1)
        if ending:
            process.send_signal(ending)
            process.stdout.read()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", status)


@pytest.mark.rule("SEC-1")
@pytest.mark.parametrize("output", ["text", "json", "jsonl"])
def test_an_agents_controls_never_reach_the_terminal(output):
    with on_terminal("run", HOSTILE, "--format", output, *DEMO) as terminal:
        assert terminal.wait() == 0
    assert "[bold]b" in terminal.text
    assert not [
        c for c in ("\x1b]", "\x07", "\x1b[2J", "\x9b", "\u202e") if c.encode() in terminal.raw
    ]
    assert output != "json" or json.loads(terminal.raw)["text"] == HOSTILE


async def test_a_timeout_cancels_the_turn_and_still_reports_it(agent, monkeypatch, capsys):
    loop = asyncio.get_running_loop()

    @agent.on_prompt
    async def take_an_hour(turn):
        now = loop.time
        monkeypatch.setattr(loop, "time", lambda: now() + 3600)
        await forever()

    with pytest.raises(AntiphonError, match="did not end within 3000 s, so it was cancelled"):
        await Run(agent, ["hi"], "json", [], None, None, None, 3000, None).perform()
    assert json.loads(capsys.readouterr().out)["stopReason"] == "cancelled"


async def test_a_program_that_does_not_speak_acp_gets_a_hint(monkeypatch, capsys):
    monkeypatch.setattr("antiphon.console.starting.PATIENCE", 0)
    silent = [sys.executable, "-c", "import sys; sys.stdin.read()"]
    with pytest.raises(AntiphonError, match="opened no session"):
        await Run(silent, ["hi"], "json", [], None, None, None, 0.2, None).perform()
    assert "such as --acp" in capsys.readouterr().err


def test_any_other_stop_reason_is_a_failure():
    refuses = agent_with("agent.on_prompt(lambda turn: asyncio.sleep(0, 'max_tokens'))")
    done = antiphon("run", "hi", "--", *refuses)
    assert (done.returncode, done.stdout) == (1, "■ Stopped at the token limit\n")


NEEDS_LOGIN = agent_with("""
    @agent.on_prompt
    async def greet(turn):
        await turn.say("In")

    agent.on_login("key", "Use a key")(lambda context: True)
""")


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (["--", "no-such-agent"], "Cannot start `no-such-agent`"),
        (["--", *agent_with("agent.on_prompt(lambda turn: os._exit(3))")], "exited with status 3"),
        (["--", *NEEDS_LOGIN], "tester needs a login: Authentication required. Try --login key"),
        (["--resume", "nothing", *DEMO], "Session not found"),
        (["--timeout", "0.1", "--", sys.executable, "-c", "input(); input()"], "opened no session"),
    ],
    ids=["missing", "dies", "login", "unknown session", "silent"],
)
def test_a_failure_is_one_line(arguments, problem):
    done = antiphon("run", "hi", *arguments)
    [message] = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (1, "")
    assert message.startswith("antiphon: ")
    assert problem in message


def test_the_last_words_of_an_agent_are_shown_as_text():
    done = antiphon("run", "hi", "--", sys.executable, "-c", f"exit({HOSTILE!r})")
    assert done.stderr.endswith("\na[bold]b\n")


@pytest.mark.parametrize("flag", ["--v2", "--no-v2"])
def test_a_handlers_traceback_is_shown(flag):
    done = antiphon("run", "hi", flag, "--", *agent_with("agent.on_prompt(lambda turn: tunr)"))
    assert done.returncode == 1
    assert "NameError: name 'tunr' is not defined" in done.stderr


def test_logging_in():
    assert antiphon("run", "hi", "--login", "key", "--", *NEEDS_LOGIN).stdout == "In\n"
