"""The unstable schema, from both ends. Every v2 message here is validated against that schema."""

import asyncio
import subprocess
import sys
from pathlib import Path

import pytest

import antiphon
import antiphon.sync
from antiphon.host.guard import Guard
from antiphon.protocol import unstable, v2
from antiphon.transport.memory import MemoryTransport
from tests.support import schema
from tests.support.agents import first, forever, wire_session
from tests.support.conversations import Conversation
from tests.support.postgres import postgres, postgres_installation, postgres_url  # noqa: F401
from tests.support.wire import WireClient

CURSOR = unstable.CursorUpdate("c1", anchor=unstable.UserMessageAnchor("m", "after"))
SUGGESTIONS = unstable.PromptSuggestionsUpdate([unstable.PromptSuggestion([v2.TextContent("Go")])])
QUOTA = unstable.QuotaStatus([unstable.QuotaPool("plan", [unstable.QuotaMeter("day", used=3.0)])])


@pytest.fixture(autouse=True)
def _unstable_schema(monkeypatch):
    monkeypatch.setattr(Conversation, "v2_schema", "unstable")


@pytest.fixture
def agent():
    """It remembers what it was told, in `session.data`, and says all of that."""
    agent = antiphon.Agent("tester", unstable=["session.prompt.skill", "session.mcp.acp"])
    agent.select("mode", "Mode", ["ask", "code"])

    @agent.on_prompt
    async def remember(turn):
        turn.session.data.setdefault("heard", []).append(turn.text)
        await turn.say(" ".join(turn.session.data["heard"]))

    return agent


def connect(agent, *capabilities, **options):
    return antiphon.connect(agent, unstable=capabilities or True, **options)


def texts(session):
    return [message.text for message in session.state.messages]


@schema.needs_node
def test_every_method_of_the_schema_has_types():
    named = {
        node["x-method"] for node in schema.definitions("unstable").values() if "x-method" in node
    }
    ours = [each for module in (v2, unstable) for each in vars(module).values()]
    assert {each.name for each in ours if isinstance(each, antiphon.Method)} == named


def test_a_name_in_both_modules_is_a_subclass_with_more_fields():
    for name, shape in vars(unstable).items():
        stable = getattr(v2, name, shape)
        if isinstance(shape, type) and stable is not shape:
            assert shape.__bases__ == (stable,)


@pytest.mark.rule("EXT-4")
async def test_by_default_nothing_unstable_is_advertised_sent_or_served(tmp_path):
    agent = antiphon.Agent("stable")

    @agent.on_prompt
    async def reply(turn):
        turn.count_tokens(1, 2)
        with pytest.raises(antiphon.InvalidValue, match="cursor_update"):
            await turn.send(CURSOR)
        with pytest.raises(antiphon.InvalidValue, match="quota/status_update"):
            await turn.notify(unstable.QUOTA_STATUS_UPDATE, QUOTA)

    with pytest.raises(antiphon.InvalidValue, match="unstable=True"):
        agent.on(unstable.QUOTA_STATUS)
    async with connect(agent) as client:
        assert not client.offers("session.fork")
        session = await client.new_session(tmp_path)
        result = await session.prompt("Hello")
        assert (result.stop_reason, result.usage) == ("end_turn", None)
        with pytest.raises(antiphon.NotSupported, match=r"session\.fork"):
            await session.fork()
    async with wire_session(agent, tmp_path) as wire:
        error = await wire.error("session/fork", sessionId=wire.session_id, cwd=str(tmp_path))
        assert error["code"] == -32601


def test_by_default_nothing_unstable_is_imported():
    program = """
import antiphon, antiphon.sync, sys
agent = antiphon.Agent("stable")
@agent.on_prompt
async def reply(turn):
    await turn.say("Hello")
for v2 in (True, False):
    with antiphon.sync.connect(agent, v2=v2) as client:
        print(client.new_session().prompt("Hi").result().text)
print([name for name in sys.modules if "unstable" in name or "opentelemetry" in name])
"""
    said = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert said.split() == ["Hello", "Hello", "[]"]


@pytest.mark.rule("EXT-4")
async def test_each_capability_is_advertised_and_checked_by_itself(agent, tmp_path):
    agent.on(unstable.QUOTA_STATUS)(lambda params, context: QUOTA)

    @agent.on_prompt
    async def report(turn):
        asked = ("session.prompt_suggestions.image", "session.commands.skill")
        await turn.say(str([turn.client_offers(capability) for capability in asked]))

    async with connect(agent, "session.prompt_suggestions.image") as client:
        assert all(map(client.offers, ["session.fork", "quota", "session.prompt.image"]))
        assert not any(map(client.offers, ["providers", "session.prompt.skill.inline"]))
        session = await client.new_session(tmp_path)
        assert (await session.prompt("?")).text == "[True, False]"
        for method, params in [
            (unstable.PROVIDERS_LIST, v2.Empty()),
            (unstable.SESSION_LIST, unstable.ListSessionsRequest(archived="only")),
        ]:
            with pytest.raises(antiphon.NotSupported):
                await client.request(method, params)
    with pytest.raises(antiphon.InvalidValue, match=r"session\.frok"):
        antiphon.Agent("typo", unstable=["session.frok"])
    with pytest.raises(antiphon.InvalidValue, match="quota"):
        connect(agent, "quota")


async def test_typed_calls_reach_typed_handlers(agent, tmp_path):
    idle = unstable.StateUpdate("idle", usage=unstable.Usage(3, 1, 2))
    providers = unstable.ListProvidersResponse([unstable.ProviderInfo("main", ["openai"], True)])
    async with connect(agent) as client:
        session_id = (await client.new_session(tmp_path)).id
    calls = [
        (unstable.PROVIDERS_LIST, v2.Empty(), providers),
        (unstable.PROVIDERS_SET, unstable.SetProviderRequest("a", "openai", "app:a"), v2.Empty()),
        (unstable.PROVIDERS_DISABLE, unstable.DisableProviderRequest("main"), v2.Empty()),
        (unstable.QUOTA_STATUS, v2.Empty(), QUOTA),
        (unstable.SESSION_ARCHIVE, unstable.ArchiveSessionRequest(session_id), v2.Empty()),
        (unstable.SESSION_UNARCHIVE, unstable.UnarchiveSessionRequest(session_id), v2.Empty()),
        (
            unstable.SESSION_STATUS,
            unstable.SessionStatusRequest(session_id),
            unstable.SessionStatusResponse("saved", idle),
        ),
        (
            unstable.SESSION_OPTIONS,
            unstable.SessionOptionsRequest(str(tmp_path)),
            unstable.SessionOptionsResponse([], [unstable.Skill("review", "Review")]),
        ),
    ]
    seen = []
    for method, _, result in calls:
        agent.on(method)(lambda params, context, result=result: seen.append(params) or result)
    async with connect(agent, "session.commands.skill") as client:
        for method, params, result in calls:
            assert await client.request(method, params) == result
        with pytest.raises(antiphon.RequestError, match="not found"):
            await client.request(unstable.SESSION_STATUS, unstable.SessionStatusRequest("other"))
    assert seen == [params for _, params, _ in calls]


async def test_the_agent_calls_the_client_and_mcp_travels_both_ways(agent, tmp_path):
    heard = asyncio.Queue()
    progress = unstable.McpNotification("s1", "r1", "notifications/progress")
    agent.on(unstable.MCP_MESSAGE_NOTIFICATION)(lambda params, context: heard.put_nowait(params))

    @agent.on_prompt
    async def reply(turn):
        (server,) = turn.session.mcp_servers
        request = unstable.McpRequest(server.server_id, "r1", "tools/list")
        await turn.say((await turn.request(unstable.MCP_MESSAGE, request)).result)
        await turn.notify(unstable.QUOTA_STATUS_UPDATE, QUOTA)

    handlers = {
        unstable.MCP_MESSAGE: lambda params: unstable.McpResponse(params.server_id),
        unstable.QUOTA_STATUS_UPDATE: heard.put_nowait,
    }
    async with connect(agent, handlers=handlers) as client:
        session = await client.new_session(tmp_path, mcp_servers=[unstable.AcpMcpServer("t", "s1")])
        assert (await session.prompt("Go")).text == "s1"
        assert await heard.get() == QUOTA
        await client.notify(unstable.MCP_MESSAGE_NOTIFICATION, progress)
        assert await heard.get() == progress


@pytest.mark.parametrize("opted_in", [True, False])
async def test_updates_are_typed_or_unknown_and_replayed_from_the_store(agent, opted_in, tmp_path):
    agent.on_prompt(lambda turn: turn.send(CURSOR))
    expected = CURSOR if opted_in else v2.UnknownUpdate("cursor_update", CURSOR.fields)
    async with antiphon.connect(agent, unstable=opted_in) as client:
        session = await client.new_session(tmp_path)
        assert await first(session.prompt("Go"), v2.UnknownUpdate) == expected
        await session.close()
        session = await client.resume_session(session.id)
        assert [item.update for item in session.state.extensions] == [expected]


@pytest.mark.parametrize("advertised", [True, False])
async def test_suggestions_and_skills_go_only_to_who_advertised_them(agent, advertised, tmp_path):
    commands = [v2.Command("help", "Help"), unstable.Skill("review", "Review")]

    @agent.on_open
    async def offer(session):
        await session.send(v2.AvailableCommandsUpdate(commands))

    @agent.on_prompt
    async def reply(turn):
        await turn.send(v2.AvailableCommandsUpdate(commands[::-1]))
        await turn.send(SUGGESTIONS)

    offered = ["session.commands.skill", "session.prompt_suggestions"] * advertised
    async with connect(agent, *offered) as client:
        session = await client.new_session(tmp_path)
        assert session.state.commands == commands[: 1 + advertised]
        updates = [update async for update in session.prompt("Go")]
        assert session.state.commands == commands[: 1 + advertised][::-1]
        assert (updates.count(SUGGESTIONS), session.state.extensions) == (advertised, [])


async def test_a_prompt_names_a_skill_only_where_the_agent_allows(agent, tmp_path):
    @agent.on_prompt
    async def reply(turn):
        await turn.say(turn.prompt.content[0].name)

    skill = unstable.SkillReference("review")
    async with connect(agent) as client:
        session = await client.new_session(tmp_path)
        assert (await session.prompt(skill, "this")).text == "review"
        with pytest.raises(antiphon.NotSupported, match="inline"):
            session.prompt("Please", skill)


async def test_a_v1_client_gets_nothing_unstable(agent, tmp_path):
    @agent.on_prompt
    async def reply(turn):
        turn.count_tokens(1, 2)
        for update in (CURSOR, SUGGESTIONS, v2.AvailableCommandsUpdate([unstable.Skill("a", "A")])):
            await turn.send(update)
        await turn.notify(unstable.QUOTA_STATUS_UPDATE, QUOTA)
        await turn.say("Done")

    async with connect(agent, v2=False) as client:
        session = await client.new_session(tmp_path)
        assert (await session.prompt("Go")).text == "Done"
        assert (session.state.extensions, session.state.commands) == ([], [])
        assert not client.offers("session.fork")


async def test_initial_options_apply_in_order_and_bad_ones_are_ignored(agent, tmp_path):
    agent.on(unstable.SESSION_OPTIONS)(lambda params, context: unstable.SessionOptionsResponse())
    options = [
        unstable.InitialBooleanOption("none", True),
        unstable.InitialSelectOption("mode", "code"),
    ]
    async with connect(agent) as client:
        request = unstable.NewSessionRequest(str(tmp_path), config_options=options)
        response = await client.request(unstable.SESSION_NEW, request)
        assert response.config_options[0].current_value == "code"
        request.config_options = options * 2
        with pytest.raises(antiphon.RequestError, match="same id"):
            await client.request(unstable.SESSION_NEW, request)


async def test_a_turn_s_usage_adds_up_and_arrives_with_its_idle(agent, tmp_path):
    @agent.on_prompt
    async def reply(turn):
        if turn.text == "Count":
            turn.count_tokens(10, 5, cached_read=100)
            turn.count_tokens(1, 2, thought=1, total=3)
        with pytest.raises(antiphon.InvalidValue, match="Tokens"):
            turn.count_tokens(-1, 0)

    async with connect(agent) as client:
        session = await client.new_session(tmp_path)
        assert (await session.prompt("Count")).usage == unstable.Usage(118, 11, 7, 1, 100)
        result = await session.prompt("Do not")
        assert (result.stop_reason, result.usage) == ("end_turn", None)


@pytest.mark.parametrize("live", [True, False])
async def test_a_fork_has_the_history_config_and_data_and_goes_its_own_way(agent, live, tmp_path):
    async with connect(agent) as client:
        source = await client.new_session(tmp_path)
        await source.prompt("one", key="first")
        await source.set_config("mode", "code")
        if not live:
            await source.close()
        fork = await client.fork_session(source.id)
        assert (texts(fork), fork.state.config) == (["one", "one"], {"mode": "code"})
        assert (await fork.prompt("two", key="first")).text == "one two"
        source = await client.resume_session(source.id)
        assert (await source.prompt("three")).text == "one three"
        await client.delete_session(source.id)
    async with connect(agent) as client:
        assert [info.title async for info in client.list_sessions()] == ["one"]
        assert texts(await client.resume_session(fork.id)) == ["one", "one", "two", "one two"]


async def test_forking_during_work_cancels_only_the_copy_and_renames_subagents(agent, tmp_path):
    async def helper(turn):
        await turn.say("Helped")

    @agent.on_prompt
    async def work(turn):
        await turn.subagent("Helper", helper, "Help")
        async with turn.tool("Wait"):
            await forever()

    async with connect(agent) as client:
        source = await client.new_session(tmp_path)
        await first(source.prompt("Go"), v2.ToolCallUpdate)
        fork = await source.fork()
        assert (source.state.busy, fork.state.status.stop_reason) == (True, "cancelled")
        assert [call.status for call in fork.state.tool_calls.values()] == ["cancelled"]
        (child,) = fork.children.values()
        assert (texts(child), child.id in source.children) == (["Helped"], False)
        (instruction,) = child.state.peer_messages.values()
        assert instruction.sender_session_id == fork.id


async def test_a_fork_that_cannot_open_leaves_nothing(agent, tmp_path):
    @agent.on_open
    def refuse_copies(session):
        if session.data:
            raise antiphon.RequestError(-32603, "No copies")

    async with connect(agent) as client:
        source = await client.new_session(tmp_path)
        await source.prompt("one")
        with pytest.raises(antiphon.RequestError, match="No copies"):
            await source.fork()
        assert [info.session_id async for info in client.list_sessions()] == [source.id]


async def test_a_fork_is_only_of_one_s_own_session_within_the_root_and_at_its_end(agent, tmp_path):
    async with agent.host(":memory:") as host, asyncio.TaskGroup() as tasks:
        wires = []
        for user in ("ann", "bob"):
            ours, theirs = MemoryTransport.pair()
            tasks.create_task(host.serve(theirs, user=user, guard=Guard(str(tmp_path))))
            wires.append(WireClient(ours))
            await wires[-1].initialize()
        ann, bob = wires
        fork = {"sessionId": await ann.new_session(tmp_path), "cwd": str(tmp_path)}
        assert (await bob.error("session/fork", **fork))["code"] == -32002
        for wrong in ({"cwd": str(tmp_path.parent)}, {"cursorId": "c1"}):
            assert (await ann.error("session/fork", **fork | wrong))["code"] == -32602
        await ann.call("session/fork", **fork)
        assert [len((await wire.call("session/list"))["sessions"]) for wire in wires] == [2, 0]
        for wire in wires:
            await wire.transport.close()


async def test_a_fork_keeps_the_client_s_functions_after_its_source_has_closed(agent, tmp_path):
    agent.on_prompt(lambda turn: turn.notice(turn.session.mcp_servers[0].args[-1]))
    async with connect(agent) as client:
        source = await client.new_session(tmp_path, tools=[texts])
        fork = await source.fork()
        await source.close()
        socket = (await first(fork.prompt("Where?"), v2.Notice)).title
        assert Path(socket).is_socket()


async def test_a_session_that_another_server_owns_can_be_forked(postgres_url, tmp_path):  # noqa: F811
    other = antiphon.Agent("tester", store=postgres_url, unstable=True)
    owner = antiphon.Agent("tester", store=postgres_url)
    for server in (owner, other):
        server.on_prompt(lambda turn: turn.session.set_title(turn.text))
    async with antiphon.connect(owner) as one, connect(other) as two:
        source = await one.new_session(tmp_path)
        await source.prompt("First")
        fork = await (await two.resume_session(source.id)).fork()
        await fork.prompt("Second")
        assert (texts(source), texts(fork)) == (["First"], ["First", "Second"])


def test_the_sync_client_forks_a_stored_session(tmp_path):
    agent = antiphon.Agent("forking", unstable=True)
    agent.on_prompt(lambda turn: turn.usage(1, 2))
    with antiphon.sync.connect(agent, unstable=True) as client:
        session = client.new_session(tmp_path)
        session.prompt("one").result()
        session.close()
        copy = client.fork_session(session.id)
    assert (copy.id != session.id, copy.state.messages[0].text) == (True, "one")
