import asyncio
import json
import os
import stat
import tempfile
from pathlib import Path

import psutil
import pytest
from mcp.server.mcpserver.exceptions import ToolError

import antiphon
from antiphon.client.functions import server
from antiphon.integrations.mcp import McpServers
from tests.support.agents import forever, gone
from tests.support.serving import TOKEN, endpoint, served


def add(a: int, b: int = 1) -> int:
    """Add two numbers."""
    return a + b


async def echo(text: str) -> str:
    return text


@pytest.fixture(params=["unix", "tcp"])
def sockets(request, monkeypatch):
    monkeypatch.setattr(server, "UNIX_SOCKETS", request.param == "unix")


@pytest.fixture
def agent(agent):
    """It calls the function that the prompt names, with the JSON that follows."""
    servers = McpServers(agent)

    @agent.on_prompt
    async def reply(turn):
        agent.offered = turn.session.mcp_servers
        agent.tools = await servers.tools(turn.session)
        name, _, arguments = turn.text.partition(" ")
        if tool := agent.tools.get(f"client__{name}"):
            await turn.say((await tool.call(json.loads(arguments or "{}"))).content[0].text)

    return agent


def proxies(agent):
    address = agent.offered[0].args[-1]
    children = [c for c in psutil.Process().children() if c.status() != psutil.STATUS_ZOMBIE]
    return [child.pid for child in children if address in child.cmdline()]


async def test_an_agent_calls_our_functions(agent, connect, tmp_path, sockets):
    big = "日本語\n" * 300_000
    async with connect(agent) as client:
        session = await client.new_session(tmp_path, tools=[add, echo])
        assert (await session.prompt('add {"a": 2, "b": 3}')).text == "5"
        assert (await session.prompt("echo " + json.dumps({"text": big}))).text == big
    about = agent.tools["client__add"].definition
    assert (about.description, about.input_schema["required"]) == ("Add two numbers.", ["a"])


async def test_failures_go_to_the_agent_without_secrets(agent, tmp_path, caplog):
    def crash():
        raise KeyError("secret")

    def explain():
        raise ToolError("No such city")

    async with antiphon.connect(agent) as client:
        session = await client.new_session(tmp_path, tools=[add, crash, explain])
        assert (await session.prompt("crash")).text == "crash raised KeyError"
        assert "No such city" in (await session.prompt("explain")).text
        assert "valid integer" in (await session.prompt('add {"a": "x"}')).text
    assert "KeyError: 'secret'" in caplog.text


async def test_a_cancel_reaches_the_function(agent, connect, tmp_path):
    started, stopped = asyncio.Event(), asyncio.Event()

    async def wait():
        started.set()
        try:
            await forever()
        finally:
            stopped.set()

    async with connect(agent) as client:
        session = await client.new_session(tmp_path, tools=[wait, add])
        session.prompt("wait")
        await started.wait()
        await session.cancel()
        await stopped.wait()
        assert (await session.prompt('add {"a": 1}')).text == "2"


@pytest.mark.rule("RES-1")
@pytest.mark.parametrize("replay", [True, False])
async def test_a_resume_replaces_the_functions(agent, connect, tmp_path, replay):
    async with connect(agent) as client:
        session = await client.new_session(tmp_path, tools=[add])
        await session.prompt("list")
        address = agent.offered[0].args[-1]
        session = await client.resume_session(session.id, replay=replay, tools=[echo])
        assert (await session.prompt('echo {"text": "hi"}')).text == "hi"
        assert list(agent.tools) == ["client__echo"]
        await client.resume_session(session.id, replay=replay)
        assert not os.path.exists(address)


@pytest.mark.parametrize("end", ["close", "delete", "disconnect"])
async def test_everything_ends_with_the_session_or_connection(agent, connect, tmp_path, end):
    async with connect(agent) as client:
        session = await client.new_session(tmp_path, tools=[add])
        await session.prompt("list")
        (proxy,), folder = proxies(agent), Path(agent.offered[0].args[-1]).parent
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
        if end != "disconnect":
            await (session.close() if end == "close" else client.delete_session(session.id))
            assert not folder.exists()
    assert not folder.exists()
    await gone(proxy)


async def test_a_caller_without_the_password_gets_nothing(agent, tmp_path, sockets):
    async with antiphon.connect(agent) as client:
        await (await client.new_session(tmp_path, tools=[add])).prompt("list")
        (offered,) = agent.offered

        async def first_line(password):
            pipes = dict.fromkeys(("stdin", "stdout"), asyncio.subprocess.PIPE)
            proxy = await asyncio.create_subprocess_exec(
                offered.command, *offered.args, env={offered.env[0].name: password}, **pipes
            )
            proxy.stdin.write(b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n')
            line = await proxy.stdout.readline()
            await proxy.communicate(b"")
            return line

        assert json.loads(await first_line(offered.env[0].value))["id"] == 1
        assert await first_line("0" * 32) == b""


async def test_a_long_temporary_folder_is_no_obstacle(agent, tmp_path, monkeypatch):
    (long := tmp_path / ("x" * 120)).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(long))
    async with antiphon.connect(agent) as client:
        session = await client.new_session(tmp_path, tools=[add])
        assert (await session.prompt('add {"a": 1}')).text == "2"


async def test_mistakes_are_named_and_leave_nothing_behind(agent, tmp_path, monkeypatch):
    def opaque(lock: asyncio.Lock): ...

    with tempfile.TemporaryDirectory() as temp:
        monkeypatch.setattr(tempfile, "tempdir", temp)
        async with antiphon.connect(agent) as client:
            for tools in add, [lambda: 1], [add, add], ["add"], [opaque]:
                with pytest.raises(antiphon.InvalidValue, match=r"^tools"):
                    await client.new_session(tmp_path, tools=tools)
            with pytest.raises(antiphon.RequestError):
                await client.resume_session("unknown", tmp_path, tools=[add])
            assert os.listdir(temp) == []


async def test_a_remote_agent_cannot_be_given_functions(agent, tmp_path):
    async with (
        served(agent, tmp_path) as web,
        antiphon.connect(endpoint(web), token=TOKEN) as client,
    ):
        with pytest.raises(antiphon.NotSupported, match="cannot reach functions in this process"):
            await client.new_session(tmp_path, tools=[add])
        assert [info async for info in client.list_sessions()] == []
