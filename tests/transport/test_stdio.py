"""Our agent as a real process, on real pipes."""

import asyncio
import base64
import json
import os
import select
import signal
import subprocess
import sys

import psutil
import pytest

import antiphon
from antiphon.protocol import v2
from antiphon.transport import HIGH_WATER, pipe_reader, pipe_writer
from antiphon.transport.pipe_reader import PipeReader
from tests.support.agents import agent_script, first, gone
from tests.support.wire import INFO, wire_to_process

INITIALIZE = {"protocolVersion": 2, "info": INFO}


def request(request_id, method, params):
    message = {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}
    return json.dumps(message, ensure_ascii=False).encode() + b"\n"


@pytest.mark.rule("FRAME-1")
async def test_prints_and_children_cannot_touch_the_protocol(tmp_path):
    handler = """
    print("signed in")
    sys.__stdout__.write("around print\\n"); sys.__stdout__.flush()
    os.write(1, b"native\\n")
    subprocess.run([sys.executable, "-c", "import sys; print(len(sys.stdin.read()))"])
    await turn.say(repr(sys.stdin.read()))
    """
    script = agent_script(tmp_path, handler, "print('at import')")
    async with wire_to_process(script, env={"PYTHONUNBUFFERED": None}) as wire:
        await wire.initialize()
        await wire.new_session(tmp_path)
        wire.prompt("go")
        assert (await wire.update("agent_message_chunk"))["content"]["text"] == "''"
        await wire.idle()


async def test_an_agent_that_was_started_without_stderr_may_still_print(tmp_path):
    script = agent_script(tmp_path, """\n    print("a"); os.write(1, b"b")""")
    command = ["sh", "-c", 'exec "$@" 2>&-', "sh", sys.executable, script]
    async with antiphon.connect(command) as agent:
        assert (await (await agent.new_session()).prompt("go")).stop_reason == "end_turn"


async def test_a_terminal_that_was_left_non_blocking_is_waited_for(monkeypatch):
    def type_a_line_and_wait(*arguments):
        os.write(keyboard, b"typed\n")
        return wait(*arguments)

    wait, (keyboard, terminal), received = select.select, os.openpty(), asyncio.Queue()
    monkeypatch.setattr(select, "select", type_a_line_and_wait)
    os.set_blocking(terminal, False)
    reader = PipeReader(terminal, received.put_nowait)
    reader.pause()
    assert await received.get() == b"typed\n"
    reader.close()
    os.close(keyboard)


async def test_an_update_goes_out_while_the_handler_blocks_the_loop(tmp_path):
    for word in ("first", "second"):
        os.mkfifo(tmp_path / word)
    handler = """
    for word in ("first", "second"):
        await turn.say(word)
        open(turn.session.cwd / word).close()
    """
    async with antiphon.connect(
        [sys.executable, agent_script(tmp_path, handler)], v2=True
    ) as agent:
        prompt = (await agent.new_session(tmp_path)).prompt("go")
        for word in ("first", "second"):
            await first(prompt, v2.AgentMessageChunk, content=v2.TextContent(word))
            (tmp_path / word).write_bytes(b"")
        assert (await prompt).stop_reason == "end_turn"


@pytest.mark.rule("FRAME-7")
@pytest.mark.parametrize("stdin", ["pipe", "file"])
def test_requests_before_the_end_of_input_are_answered(tmp_path, stdin):
    lines = request(1, "initialize", INITIALIZE) + request(2, "session/new", {"cwd": "/"}).strip()
    (tmp_path / "in").write_bytes(lines)
    with open(tmp_path / "in") as file, open(tmp_path / "out", "w") as out:
        source = {"input": lines} if stdin == "pipe" else {"stdin": file}
        subprocess.run(
            [sys.executable, agent_script(tmp_path, "pass")], stdout=out, check=True, **source
        )
    answers = [json.loads(line) for line in (tmp_path / "out").read_text().splitlines()]
    assert [(answer["id"], "result" in answer) for answer in answers] == [(1, True), (2, True)]


def test_a_slow_reader_slows_the_handler(tmp_path):
    handler = """
    for number in range(2000):
        await turn.say(f"{number:10000}")
        backlog.append(turn._scope.hosted.audience.callers[0].peer.transport.backlog)
        if backlog[-1] > %d and not full:
            full.append(print("full", flush=True))
    await turn.say(str(max(backlog)))
    """ % (HIGH_WATER - 200_000)  # noqa: UP031
    command = [sys.executable, agent_script(tmp_path, handler, "backlog, full = [], []")]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, bufsize=-1, **pipes) as agent:

        def send(*message):
            for byte in request(*message):  # any split, also within a character
                os.write(agent.stdin.fileno(), bytes([byte]))
            return json.loads(agent.stdout.readline())

        send(1, "initialize", INITIALIZE)
        session_id = send(2, "session/new", {"cwd": "/"})["result"]["sessionId"]
        prompt = [{"type": "text", "text": "日本語 🙂"}]
        echo = send(3, "session/prompt", {"sessionId": session_id, "prompt": prompt})
        assert echo["params"]["update"]["content"] == prompt
        assert agent.stderr.readline() == b"full\n"
        lines = [json.loads(agent.stdout.readline()) for _ in range(2003)]
    *numbers, most = (int(line["params"]["update"]["content"]["text"]) for line in lines[2:])
    assert numbers == list(range(2000))
    assert most < 2 * HIGH_WATER


@pytest.mark.parametrize("polled", [True, False], ids=["polled", "threads, as on Windows"])
async def test_a_large_image_and_a_noisy_stderr(connect, tmp_path, monkeypatch, polled):
    if not polled:
        for module in (pipe_reader, pipe_writer):
            monkeypatch.setattr(module, "can_poll", lambda fd: False)
    handler = """
    sys.stderr.write("x" * 5_000_000)
    await turn.say(turn.prompt.content[0])
    """
    image = v2.ImageContent(base64.b64encode(bytes(10_000_000)).decode(), "image/png")
    async with connect([sys.executable, agent_script(tmp_path, handler)]) as agent:
        result = await (await agent.new_session(tmp_path)).prompt(image)
    assert list(result.items[0].content) == [image]


@pytest.mark.faulty_peer
async def test_a_line_past_the_limit_is_refused_and_the_next_is_answered(tmp_path):
    options = 'store=":memory:", limits=antiphon.Limits(message_bytes=100_000)'
    async with wire_to_process(agent_script(tmp_path, "pass", options=options)) as wire:
        await wire.initialize()
        await wire.new_session(tmp_path)
        error = (await wire.response(wire.prompt("x" * 5_000_000)))["error"]
        assert (error["code"], "100000 bytes" in error["message"]) == (-32600, True)
        assert "result" in await wire.response(wire.prompt("short"))


async def test_a_terminated_agent_ends_its_tools_and_its_turn(tmp_path):
    handler = """
    async with turn.tool("Run") as tool:
        await tool.run(["sh", "-c", "echo $PPID $$; sleep 600"])
    """
    async with antiphon.connect(
        [sys.executable, agent_script(tmp_path, handler)], v2=True
    ) as agent:
        prompt = (await agent.new_session(tmp_path)).prompt("go")
        chunk = await first(prompt, v2.TerminalOutputChunk)
        agent_id, tool_id = map(int, base64.b64decode(chunk.data).split())
        os.kill(agent_id, signal.SIGTERM)
        assert (await prompt).stop_reason == "cancelled"
        assert "status 0" in str(await asyncio.shield(agent.wait_closed()))
        await gone(tool_id)


@pytest.mark.rule("FRAME-7")
async def test_a_handler_stuck_in_a_thread_leaves_no_orphan(tmp_path):
    handler = 'await turn.say("Stuck")\nawait asyncio.to_thread(time.sleep, 600)'
    async with wire_to_process(agent_script(tmp_path, handler)) as wire:
        await wire.initialize()
        await wire.new_session(tmp_path)
        wire.prompt("go")
        await wire.update("agent_message_chunk")
        (child,) = (p for p in psutil.Process().children() if str(tmp_path) in str(p.cmdline()))
        child.terminate()
        await gone(child.pid)
