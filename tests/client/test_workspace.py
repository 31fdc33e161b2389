"""A v1 agent's use of the client's files and terminals."""

import asyncio
import os
import sys
from contextlib import asynccontextmanager

import psutil
import pytest

import antiphon
from tests.support.wire import Scripted

WAIT = "import os, time; print(os.getpid(), flush=True); time.sleep(60)"


@pytest.fixture
def root(tmp_path):
    (root := tmp_path / "project").mkdir()
    (tmp_path / "project-secret").write_text("secret")
    return root


@pytest.fixture
def serving(root):
    """Return a context with a v1 agent's wire and the client's session."""

    async def script(wire):
        wire.reply(await wire.expect("initialize"), protocolVersion=1)
        wire.reply(await wire.expect("session/new"), sessionId="s")

    @asynccontextmanager
    async def connected(**options):
        agent = Scripted(script)
        async with antiphon.connect(agent, v2=False, **options) as connection:
            session = await connection.new_session(root)
            yield agent.wire, session

    return connected


async def start(wire, code, **params):
    created = await wire.call(
        "terminal/create", sessionId="s", command=sys.executable, args=["-c", code], **params
    )
    return {"sessionId": "s", **created}


async def running_process(wire, session):
    updates = session.updates()
    terminal = await start(wire, WAIT)
    async for _ in updates:
        if (shown := session.state.terminals[terminal["terminalId"]].text).endswith("\n"):
            return terminal, psutil.Process(int(shown))
    raise AssertionError("The session ended")


async def test_nothing_is_served_by_default(serving, root):
    async with serving() as (wire, _):
        path = str(root / "a")
        write = await wire.error("fs/write_text_file", sessionId="s", path=path, content="a")
        run = await wire.error("terminal/create", sessionId="s", command="true")

    assert (write["code"], run["code"], os.listdir(root)) == (-32601, -32601, [])


async def test_files_are_written_and_read_exactly(serving, root):
    async with serving(serve_files=True) as (wire, _):
        file = {"sessionId": "s", "path": str(root / "new/a.txt")}
        missing = await wire.error("fs/read_text_file", **file)
        await wire.call("fs/write_text_file", **file, content="é\r\nb\nc")
        whole = await wire.call("fs/read_text_file", **file)
        part = await wire.call("fs/read_text_file", **file, line=2, limit=1)

    assert (missing["code"], whole["content"], part["content"]) == (-32002, "é\r\nb\nc", "b\n")
    assert (root / "new/a.txt").read_bytes() == "é\r\nb\nc".encode()


@pytest.mark.rule("SEC-3")
@pytest.mark.parametrize(
    "path", ["../project-secret", "link", "dangling", "folder/project-secret", "folder/new/file"]
)
async def test_no_path_leads_out_of_the_roots(serving, root, path):
    (root / "link").symlink_to(root.parent / "project-secret")
    (root / "dangling").symlink_to(root.parent / "new")
    (root / "folder").symlink_to(root.parent)
    path = str(root / path)
    async with serving(serve_files=True, serve_terminals=True) as (wire, _):
        errors = [
            await wire.error("fs/read_text_file", sessionId="s", path=path),
            await wire.error("fs/write_text_file", sessionId="s", path=path, content="lost"),
            await wire.error("terminal/create", sessionId="s", command="true", cwd=path),
        ]

    assert all("outside the session's folders" in error["message"] for error in errors)
    assert sorted(os.listdir(root.parent)) == ["project", "project-secret"]
    assert (root.parent / "project-secret").read_text() == "secret"


async def test_what_is_no_text_file_is_refused_with_the_reason(serving, root):
    os.mkfifo(root / "pipe")
    (root / "image").write_bytes(b"\xff\xd8")
    async with serving(serve_files=True) as (wire, _):
        for name, reason in [("pipe", "regular file"), ("image", "UTF-8"), (".", "directory")]:
            error = await wire.error("fs/read_text_file", sessionId="s", path=str(root / name))
            assert reason in error["message"]


async def test_a_command_is_a_terminal_for_the_application_and_a_tail_for_the_agent(serving):
    code = "import os, sys; sys.stdout.buffer.write(os.environb[b'WORD'] * 3); sys.exit(3)"
    async with serving(serve_terminals=True) as (wire, session):
        env = [{"name": "WORD", "value": "é"}]
        terminal = await start(wire, code, env=env, outputByteLimit=3)
        status = await wire.call("terminal/wait_for_exit", **terminal)
        output = await wire.call("terminal/output", **terminal)
        await wire.call("terminal/release", **terminal)
        released = await wire.error("terminal/output", **terminal)

    assert output == {"output": "é", "truncated": True, "exitStatus": status}
    shown = session.state.terminals[terminal["terminalId"]]
    assert (shown.text, shown.exit_status.exit_code, released["code"]) == ("ééé", 3, -32002)


async def test_a_whole_command_line_runs_in_a_shell_and_a_missing_program_is_named(serving):
    async with serving(serve_terminals=True) as (wire, _):
        created = await wire.call("terminal/create", sessionId="s", command="echo a && exit 2")
        status = await wire.call("terminal/wait_for_exit", sessionId="s", **created)
        missing = await wire.error("terminal/create", sessionId="s", command="no-such-program")

    assert status == {"exitCode": 2}
    assert "no-such-program" in missing["message"]


@pytest.mark.parametrize("how", ["kill", "cancel the terminal", "cancel the turn", "close"])
async def test_a_command_that_the_agent_never_stops_is_stopped(serving, how):
    async with serving(serve_terminals=True) as (wire, session):
        session.prompt("go")
        prompt = await wire.expect("session/prompt")
        terminal, process = await running_process(wire, session)
        waiting = wire.ask("terminal/wait_for_exit", **terminal)
        await wire.call("terminal/output", **terminal)
        stop = {
            "kill": lambda: wire.call("terminal/kill", **terminal),
            "cancel the terminal": lambda: session.cancel_terminal(terminal["terminalId"]),
            "cancel the turn": session.cancel,
            "close": session.close,
        }
        stopping = asyncio.ensure_future(stop[how]())
        assert (await wire.response(waiting))["result"] == {"signal": "SIGTERM"}
        wire.reply(prompt, stopReason="cancelled")
        await stopping

    assert not process.is_running()


async def test_no_command_outlives_the_connection(serving):
    async with serving(serve_terminals=True) as (wire, session):
        _, process = await running_process(wire, session)

    assert not process.is_running()
