import asyncio
import json
import socket
import sys
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from pydantic_ai import Agent, SystemPromptPart

import antiphon
from antiphon.integrations.mcp import McpServers
from antiphon.integrations.pydantic_ai import as_agent
from antiphon.protocol import v2
from tests.support import mcp_server
from tests.support.agents import agent_script, gone
from tests.support.models import Scripted, call
from tests.support.serving import Cable, eventually

SECRET = "sk-kingfisher"


def bare(*args, name="bare"):
    env = [v2.EnvVariable("KEY", SECRET), v2.EnvVariable("ANTIPHON_TOKEN", "given")]
    return v2.StdioMcpServer(name, sys.executable, ["-S", mcp_server.__file__, *args], env)


def calling(agent, **options):
    """Have the agent call the tool that the prompt names, or else list them."""
    servers = McpServers(agent, **options)

    @agent.on_prompt
    async def reply(turn):
        tools = await servers.tools(turn.session)
        tool = tools.get(turn.text)
        await turn.say((await tool.call({})).content[0].text if tool else json.dumps([*tools]))

    return agent


async def notices_of(prompt):
    return [(u.title, u.description) async for u in prompt if isinstance(u, v2.Notice)]


@pytest.mark.rule("SESS-8", "SEC-4")
async def test_a_server_runs_in_the_sessions_folder_until_it_closes(
    agent, connect, tmp_path, monkeypatch
):
    monkeypatch.setenv("ANTIPHON_TOKEN", "ours")
    monkeypatch.setenv("OPENAI_API_KEY", "ours")
    async with connect(calling(agent)) as client:
        session = await client.new_session(tmp_path, mcp_servers=[bare("$HOME; *")])
        names = json.loads((await session.prompt("list")).text)
        seen = json.loads((await session.prompt("bare__where")).text)
        await session.close()
        await gone(seen["pid"])
    assert names == [f"bare__{n}" for n in ("where", "leak", "picture", "die", "a_b", "a_b_2")]
    assert (seen["cwd"], seen["args"]) == (str(tmp_path), ["$HOME; *"])
    assert {"KEY", "PATH", "ANTIPHON_TOKEN", "OPENAI_API_KEY"} & {*seen["env"]} == {"KEY", "PATH"}


@pytest.mark.rule("SESS-8", "SEC-4")
async def test_a_failing_server_is_told_of_once_and_the_others_work(agent, tmp_path, caplog):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/mcp?key={SECRET}"
        servers = [
            v2.StdioMcpServer("missing", str(tmp_path / "missing"), [SECRET]),
            v2.StdioMcpServer("quits", sys.executable, ["-Sc", "pass"]),
            v2.HttpMcpServer("down", url, [v2.HttpHeader("Authorization", SECRET)]),
            v2.HttpMcpServer("odd", url, [v2.HttpHeader("Authorization", f"{SECRET}\nx")]),
            bare(),
        ]
        async with antiphon.connect(calling(agent)) as client:
            session = await client.new_session(tmp_path, mcp_servers=servers)
            notices = await notices_of(session.prompt("list"))
            assert await notices_of(session.prompt("list")) == []
            assert (await session.prompt("bare__leak")).text == "Bad key ***"
            assert (await session.prompt("bare__die")).text == "Connection closed"
            notices += await notices_of(session.prompt("list"))
    assert sorted((title.split("'")[1], why) for title, why in notices) == [
        ("bare", "It closed the connection"),
        ("down", "It cannot be reached"),
        ("missing", "No such file or directory"),
        ("odd", "headers: a value holds a control character"),
        ("quits", "It closed the connection"),
    ]
    assert SECRET not in caplog.text


async def test_a_silent_server_is_given_up(agent, tmp_path):
    silent = v2.StdioMcpServer("silent", sys.executable, ["-Sc", "open(0).read()"])
    async with antiphon.connect(calling(agent, timeout=0.01)) as client:
        session = await client.new_session(tmp_path, mcp_servers=[silent])
        assert await notices_of(session.prompt("list")) == [
            ("The MCP server 'silent' is not available", "It did not answer in time")
        ]


async def test_a_prompt_cancelled_while_servers_start_is_remembered(tmp_path):
    slow = "import os, time\nwhile not os.path.exists('go'): time.sleep(0.01)"
    model = Scripted()
    async with antiphon.connect(as_agent(Agent(model, system_prompt="Be brief"), "ai")) as client:
        servers = [v2.StdioMcpServer("slow", sys.executable, ["-Sc", slow])]
        session = await client.new_session(tmp_path, mcp_servers=servers)
        prompt = session.prompt("first")
        await eventually(lambda: session.state.busy)
        assert (await prompt.cancel()).stop_reason == "cancelled"
        (tmp_path / "go").touch()
        await session.prompt("second")
    assert model.prompts == [["first", "second"]]
    assert [part.content for part in model.parts(SystemPromptPart)] == ["Be brief"]


@asynccontextmanager
async def served(server):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        web = uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_config=None))
        task = asyncio.create_task(web.serve([listener]))
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        finally:
            web.should_exit = True
            await task


async def test_an_http_server_gets_its_headers(agent, connect, tmp_path):
    server = MCPServer(log_level=None)

    @server.tool()
    def who(context: Context) -> str:
        return context.headers["x-user"]

    async with served(server) as url, connect(calling(agent)) as client:
        web = v2.HttpMcpServer("web", url, [v2.HttpHeader("X-User", "wren")])
        session = await client.new_session(tmp_path, mcp_servers=[web])
        assert (await session.prompt("web__who")).text == "wren"


async def test_an_http_server_may_answer_at_length_and_outlives_a_cut(agent, tmp_path):
    server = MCPServer(log_level=None)

    @server.tool()
    async def long(context: Context) -> str:
        await context.report_progress(1)
        return "x" * 2_000_000

    @server.tool()
    async def cut() -> None:
        cable.cut()

    async with served(server) as url, Cable(SimpleNamespace(url=url)) as cable:
        web = v2.HttpMcpServer("web", f"{cable.url}mcp")
        async with antiphon.connect(calling(agent)) as client:
            session = await client.new_session(tmp_path, mcp_servers=[web])
            await session.prompt("web__cut")
            assert len((await session.prompt("web__long")).text) == 2_000_000


async def test_a_server_on_loopback_is_not_reached_through_a_proxy(agent, tmp_path, monkeypatch):
    with socket.socket() as proxy:
        proxy.bind(("127.0.0.1", 0))
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        async with (
            served(MCPServer(log_level=None)) as url,
            antiphon.connect(calling(agent)) as client,
        ):
            session = await client.new_session(tmp_path, mcp_servers=[v2.HttpMcpServer("web", url)])
            assert await notices_of(session.prompt("list")) == []


async def test_what_a_server_writes_to_stderr_stays_out_of_the_protocol(tmp_path, caplog):
    setup = "from antiphon.integrations.mcp import McpServers\nservers = McpServers(agent)"
    script = agent_script(tmp_path, "await turn.say(min(await servers.tools(turn.session)))", setup)
    caplog.set_level("DEBUG", "antiphon")
    async with antiphon.connect([sys.executable, script]) as client:
        session = await client.new_session(tmp_path, mcp_servers=[bare()])
        assert (await session.prompt("list")).text == "bare__a_b"
    noise = {record.name for record in caplog.records if "server noise" in record.getMessage()}
    assert noise == {"antiphon.stderr"}


@pytest.mark.rule("SEC-4")
async def test_a_model_gets_the_tools_and_no_secret_is_stored(connect, tmp_path):
    model = Scripted(call("bare__picture"), call("bare__leak"), call("bare__die"))
    asked = []

    def decide(permission):
        asked.append(permission.title)
        return "die" not in asked[-1]

    agent = as_agent(Agent(model), "ai", store=tmp_path / "db")
    async with connect(agent, on_permission=decide) as client:
        session = await client.new_session(tmp_path, mcp_servers=[bare()])
        assert (await session.prompt("Go")).text == "Done"
    assert asked == ["Allow bare__picture?", "Allow bare__leak?", "Allow bare__die?"]
    picture, leak, refusal = model.results
    assert (picture.data, leak, "did not allow" in refusal) == (b"\x89PNG", "Bad key ***", True)
    stored = b"".join(file.read_bytes() for file in tmp_path.glob("db*") if file.is_file())
    assert (b"Bad key" in stored, SECRET.encode() in stored) == (True, False)


@pytest.mark.parametrize(("mcp", "outcome"), [("allow", "completed"), ("ignore", "failed")])
async def test_the_author_may_trust_or_ignore_the_clients_servers(tmp_path, mcp, outcome):
    async with antiphon.connect(as_agent(Agent(Scripted(call("bare__where"))), "ai", mcp=mcp)) as c:
        session = await c.new_session(tmp_path, mcp_servers=[bare()])
        await session.prompt("Go")
    assert [each.status for each in session.state.tool_calls.values()] == [outcome]
