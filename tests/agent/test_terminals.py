"""`tool.run` and `tool.start`, with real processes."""

import asyncio
import sys

import pytest

import antiphon
from antiphon.protocol import v2
from tests.support.agents import first, gone

# Prints its own id and those of two children, one of which leaves the process group.
FAMILY = """
import os, signal, subprocess, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
sleep = [sys.executable, "-c", "import time; time.sleep(600)"]
children = [subprocess.Popen(sleep), subprocess.Popen(sleep, start_new_session=True)]
os.write(1, f"{os.getpid()} {children[0].pid} {children[1].pid}".encode())
time.sleep(600)
"""


def python(code):
    return [sys.executable, "-c", code]


@pytest.mark.rule("TERM-4")
async def test_a_process_streams_as_a_terminal(agent, tmp_path, monkeypatch):
    monkeypatch.setenv("ANTIPHON_TOKEN", "secret")
    code = """
import os, sys
os.write(1, b"\\x1b[1mout\\xff ")
os.write(2, f"err {os.getcwd()} {os.getenv('MODE')} {os.getenv('ANTIPHON_TOKEN')}".encode())
sys.exit(3 + len(sys.stdin.read()))
"""

    @agent.on_prompt
    async def handler(turn):
        async with turn.tool("Run", kind="execute") as tool:
            result = await tool.run(python(code), env={"MODE": "test"})
        await turn.say(f"{result.returncode} {result.output[4:7]}")

    async with antiphon.connect(agent) as client:
        session = await client.new_session(tmp_path)
        prompt = session.prompt("go")
        updates = [u async for u in prompt if type(u).__name__.startswith("Terminal")]
    [call], [terminal] = session.state.tool_calls.values(), session.state.terminals.values()
    assert terminal.output == b"\x1b[1mout\xff " + f"err {tmp_path} test None".encode()
    assert updates[0].command.startswith(sys.executable)
    assert updates[-1].exit_status.exit_code == 3
    assert (call.status, call.content) == ("failed", [v2.TerminalReference(terminal.id)])
    assert (await prompt).text == "3 out"


async def test_output_costs_linear_traffic(agent, tmp_path):
    @agent.on_prompt
    async def handler(turn):
        async with turn.tool("Run") as tool:
            await tool.run(python("for n in range(10000): print(f'{n:99}', flush=True)"))

    async with antiphon.connect(agent) as client:
        session = await client.new_session(tmp_path)
        sent = [u.data async for u in session.prompt("go") if type(u) is v2.TerminalOutputChunk]
    [terminal] = session.state.terminals.values()
    assert terminal.text.split() == [str(n) for n in range(10000)]
    assert sum(map(len, sent)) < 1.4 * len(terminal.output)


async def test_output_past_the_limit_is_dropped_and_the_command_goes_on(
    agent, tmp_path, monkeypatch
):
    monkeypatch.setattr("antiphon.agent.terminal.MAX_OUTPUT", 10)

    @agent.on_prompt
    async def handler(turn):
        async with turn.tool("Run") as tool:
            result = await tool.run(python("print('x' * 5_000_000); exit(3)"))
        await turn.say(f"{result.output}{result.returncode}")

    async with antiphon.connect(agent) as client:
        result = await (await client.new_session(tmp_path)).prompt("go")
    assert result.text == "xxxxxxxxxx\n[Output past 10 bytes is not kept]\n3"


async def test_cancel_ends_the_whole_tree(agent, tmp_path):
    @agent.on_prompt
    async def handler(turn):
        async with turn.tool("Run") as tool:
            await tool.run(python(FAMILY))

    async with antiphon.connect(agent) as client:
        session = await client.new_session(tmp_path)
        prompt = session.prompt("go")
        await first(prompt, v2.TerminalOutputChunk)
        assert (await prompt.cancel()).stop_reason == "cancelled"
        [call], [terminal] = session.state.tool_calls.values(), session.state.terminals.values()
        await gone(*map(int, terminal.text.split()))
    assert (call.status, terminal.exit_status.signal) == ("cancelled", "SIGKILL")


async def run_until_stopped(voice):
    async with voice.tool("Run") as tool:
        await tool.run(["sh", "-c", "echo $$; exec sleep 600"])


async def test_a_program_that_gather_leaves_behind_ends_with_its_turn(agent):
    started = asyncio.Event()

    async def refused():
        await started.wait()
        raise antiphon.Refused

    agent.on_prompt(lambda turn: asyncio.gather(run_until_stopped(turn), refused()))
    async with antiphon.connect(agent) as client:
        session = await client.new_session()
        await first(session.prompt("go"), v2.TerminalOutputChunk)
        started.set()
        [terminal] = session.state.terminals.values()
        await gone(int(terminal.text))


async def test_a_program_in_the_authors_own_task_ends_with_its_session(agent):
    sessions = []
    agent.on_open(sessions.append)
    async with antiphon.connect(agent) as client:
        session = await client.new_session()
        updates = session.updates()
        running = asyncio.create_task(run_until_stopped(sessions[0]))
        await first(updates, v2.TerminalOutputChunk)
        await session.close()
        [terminal] = session.state.terminals.values()
        await gone(int(terminal.text))
        await asyncio.gather(running, return_exceptions=True)


async def test_a_command_is_over_when_it_exits_whatever_it_left_running(agent, connect, tmp_path):
    @agent.on_prompt
    async def handler(turn):
        async with turn.tool("Run") as tool:
            await turn.say((await tool.run(["sh", "-c", "sleep 600 & echo $!"])).output)

    async with connect(agent) as client:
        await gone(int((await (await client.new_session(tmp_path)).prompt("go")).text))


@pytest.mark.parametrize(
    ("command", "error"), [(["no-such-program"], "FileNotFoundError"), ("ls -l", "InvalidValue")]
)
async def test_a_command_that_cannot_start_fails_its_call(agent, connect, tmp_path, command, error):
    @agent.on_prompt
    async def handler(turn):
        async with turn.tool("Run") as tool:
            await getattr(tool, turn.text)(command)

    async with connect(agent) as client:
        session = await client.new_session(tmp_path)
        for how in ("run", "start"):
            result = await session.prompt(how)
            assert error in result.error.message
            assert [item.status for item in result.items] == ["failed"]


@pytest.mark.rule("BG-3", "CANCEL-8", "CANCEL-9")
async def test_a_background_process_is_listed_as_its_terminal_until_stopped(agent, tmp_path):
    @agent.on_prompt
    async def handler(turn):
        async with turn.tool("Serve") as tool:
            await tool.start(python(FAMILY))

    async with antiphon.connect(agent) as client:
        session = await client.new_session(tmp_path)
        updates = session.updates()
        result = await session.prompt("go")
        [call], [terminal] = session.state.tool_calls.values(), session.state.terminals.values()
        assert result.status.background == [v2.BackgroundTerminal(terminal.id)]
        await first(updates, v2.TerminalOutputChunk)
        await session.cancel_terminal(terminal.id)
        await first(updates, v2.StateUpdate, state="idle", background=[])
        assert (terminal.finished, terminal.capabilities, call.status) == (True, None, "completed")
        await gone(*map(int, terminal.text.split()))
        with pytest.raises(antiphon.NotSupported):
            await session.cancel_terminal(terminal.id)
        with pytest.raises(antiphon.RequestError, match="-32602"):
            await client.request(
                v2.TERMINAL_CANCEL, v2.CancelTerminalRequest(session.id, terminal.id)
            )
