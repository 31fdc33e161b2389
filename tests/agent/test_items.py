"""Messages, tool calls, plans and the rest: streamed, replaced and redacted by id."""

import pytest
from msgspec import Raw

import antiphon
from antiphon import Custom, InvalidValue
from antiphon.protocol import v2
from antiphon.session.diff import text_diff
from antiphon.store.sqlite import SqliteStore
from tests.support.agents import wire_session


@pytest.fixture
def run(agent, tmp_path):
    """Runs one turn of a handler, whose own failures fail the test, and returns the state."""

    async def run(handler):
        agent.on_prompt(handler)
        async with antiphon.connect(agent, on_permission=antiphon.allow_all) as client:
            session = await client.new_session(tmp_path)
            assert (await session.prompt("go")).error is None
            replayed = await client.resume_session(session.id)
        assert replayed.state == session.state
        return session.state

    return run


@pytest.mark.rule("ENT-1", "MSG-1")
async def test_a_thought_or_a_tool_call_ends_a_message(agent, connect, tmp_path):
    @agent.on_prompt
    async def handler(turn):
        await turn.think("hm")
        await turn.say("one ")
        await turn.say("message")
        async with turn.tool("Look"):
            pass
        await turn.say("another")

    async with connect(agent) as client:
        result = await (await client.new_session(tmp_path)).prompt("go")
    shown = [getattr(item, "title", None) or item.text for item in result.items]
    assert shown == ["hm", "one message", "Look", "another"]
    assert len({item.id for item in result.items}) == 4


async def test_messages_are_replaced_and_redacted(run):
    async def handler(turn):
        draft = await turn.say("draft")
        secret = turn.message()
        await secret.append("password")
        await draft.replace("final", v2.ResourceLink("a", "file:///a"))
        await secret.redact()
        await turn.message(turn.prompt.message_id, role="user").replace("[removed]")

    state = await run(handler)
    assert [message.text for message in state.messages] == ["[removed]", "final", ""]
    assert list(state.messages[1].content)[1] == v2.ResourceLink("a", "file:///a")


async def test_an_id_alone_finds_a_thought_or_a_prompt_to_redact(run):
    async def handler(turn):
        thought = await turn.think("password")
        for message_id in thought.id, turn.prompt.message_id:
            await turn.message(message_id).redact()
        await turn.message("ours").append("new")

    shown = [(item.role, item.text) for item in (await run(handler)).timeline]
    assert shown == [("user", ""), ("thought", ""), ("agent", "new")]


@pytest.mark.rule("TOOL-1", "DIFF-1")
async def test_a_tool_call_is_patched_and_appended_to(run, tmp_path):
    diff = text_diff(tmp_path / "a.txt", "old\n", "new\n")

    async def handler(turn):
        where = [v2.ToolCallLocation(tmp_path / "a.txt", 3)]
        async with turn.tool("Edit", kind="edit", raw_input={"a": 1}, locations=where) as tool:
            await tool.show("editing")
            await tool.show(diff)
            await tool.update("Edited", raw_input=None, kind=Custom("_refactor"))

    [call] = (await run(handler)).tool_calls.values()
    assert (call.title, call.kind, call.status) == ("Edited", "_refactor", "completed")
    assert call.raw_input is None
    assert call.content == [v2.ToolOutput(v2.TextContent("editing")), diff]
    assert call.locations == [v2.ToolCallLocation(str(tmp_path / "a.txt"), 3)]


@pytest.mark.rule("TOOL-3")
@pytest.mark.breaks("TOOL-3")  # the call that belongs to the session is left open
async def test_calls_end_with_their_turn(agent, tmp_path):
    @agent.on_prompt
    async def handler(turn):
        await turn.send(v2.ToolCallUpdate("forgotten", title="By hand"))
        await turn.session.send(v2.ToolCallUpdate("lasting", title="Of the session"))
        async with turn.tool("Crash"):
            raise OSError

    async with antiphon.connect(agent) as client:
        session = await client.new_session(tmp_path)
        await session.prompt("go")
    statuses = [call.status for call in session.state.tool_calls.values()]
    assert statuses == ["failed", "pending", "failed"]


@pytest.mark.rule("TOOL-2", "EXT-1", "FRAME-8", "NOTE-1", "CFG-1")
async def test_a_mistake_fails_at_the_call_and_names_the_field(run):
    async def handler(turn):
        async with turn.tool("Work", status="in_progress") as tool:
            mistakes = {
                "status: 'complete' is not one of": tool.update(status="complete"),
                "status: a call cannot go from in_progress": tool.update(status="pending"),
                r"locations\[0\].path: expected an absolute path": tool.update(
                    locations=[v2.ToolCallLocation("src/a.py")]
                ),
                "kind: .* starts with '_'": tool.update(kind="refactor"),
                "title: expected a string": tool.update(5),
                "sessionUpdate: .* starts with '_'": turn.send(v2.UnknownUpdate("weather")),
                "sessionUpdate: Antiphon sends": turn.send(v2.StateUpdate("idle")),
                "data: expected base64": turn.say(v2.ImageContent("not base64!", "image/png")),
                "title: expected `str` of length": turn.notice(""),
                "expected an object, got null": turn.say(None),
                "configId: two options": turn.send(
                    v2.ConfigOptionUpdate([v2.BooleanOption("a", "A", True)] * 2)
                ),
                "method: .* starts with '_'": turn.notify("acme/ping"),
            }
            for message, mistake in mistakes.items():
                with pytest.raises(InvalidValue, match=message):
                    await mistake

    assert [item.index for item in (await run(handler)).timeline] == [0, 1]


@pytest.mark.rule("PLAN-1")
async def test_plans_are_sent_whole(agent, tmp_path):
    @agent.on_prompt
    async def handler(turn):
        plan = await turn.plan(["Read", v2.PlanEntry("Write", "high", "pending")])
        await plan.mark(0, "completed")
        await (await turn.plan("# Notes", "notes")).remove()

    async with wire_session(agent, tmp_path) as wire:
        wire.prompt("go")
        plans = [(await wire.update("plan_update"))["plan"] for _ in range(3)]
        assert (await wire.update("plan_removed"))["planId"] == "notes"
    assert [entry["status"] for entry in plans[1]["entries"]] == ["completed", "pending"]
    assert plans[2] == {"type": "markdown", "planId": "notes", "content": "# Notes"}


@pytest.mark.rule("COMP-2")
async def test_usage_and_compactions(run):
    async def handler(turn):
        await turn.usage(10, 100, cost=0.5)
        async with turn.compaction() as summary:
            await summary.append("so far")
        with pytest.raises(OSError, match="model"):
            async with turn.compaction():
                raise OSError("model")

    state = await run(handler)
    assert (state.usage.used, state.usage.cost) == (10, v2.Cost(0.5, "USD"))
    compactions = [(c.status, c.summary.text) for c in state.compactions.values()]
    assert compactions == [("completed", "so far"), ("failed", "")]


@pytest.mark.rule("EXT-3")
async def test_custom_variants_and_meta_arrive_intact(run):
    weather = v2.UnknownUpdate("_weather", {"degrees": [1, None], "_meta": {"a": 1}})
    chart = v2.UnknownContentBlock("_chart", {"points": 3})

    async def handler(turn):
        await turn.send(weather)
        await turn.say(chart)
        await turn.send(v2.SessionInfoUpdate(meta={"acme.dev/tag": "x"}))

    state = await run(handler)
    assert state.extensions[0].update == weather
    assert list(state.messages[1].content) == [chart]
    assert state.info.meta == {"acme.dev/tag": "x"}


async def test_a_chunks_meta_is_sent_as_it_was_and_within_the_limits(connect, tmp_path):
    agent = antiphon.Agent("meta", store=tmp_path / "sessions.db")

    @agent.on_prompt
    async def handler(turn):
        meta = {"acme/tokens": [1, "\ud83d"]}
        await turn.send(v2.AgentMessageChunk("m", v2.TextContent("a"), meta))
        await turn.say("\ud83d")
        meta["acme/tokens"].append(object())
        deep = {}
        for _ in range(128):
            deep = {"a": deep}
        for wrong, cause in (meta, "object"), (deep, "nested"), ([1], "_meta"):
            with pytest.raises(InvalidValue, match=cause):
                await turn.send(v2.AgentMessageChunk("m", v2.TextContent("b"), wrong))

    async with connect(agent) as client:
        prompt = (await client.new_session(tmp_path)).prompt("go")
        chunks = [update async for update in prompt if type(update) is v2.AgentMessageChunk]
        assert (await prompt).stop_reason == "end_turn"
    assert [chunk.meta or None for chunk in chunks] == [{"acme/tokens": [1, "\ufffd"]}, None]


async def test_raw_json_in_a_chunks_meta_cannot_damage_the_log(connect, tmp_path):
    store = SqliteStore(tmp_path / "sessions.db")
    agent = antiphon.Agent("meta", store=store)

    @agent.on_prompt
    async def handler(turn):
        for raw in b'{\n  "tokens": 1\n}', b"{cut off":
            await turn.send(v2.AgentMessageChunk("m", v2.TextContent("a"), {"acme": Raw(raw)}))

    async with connect(agent) as client:
        session = await client.new_session(tmp_path)
        assert (await session.prompt("go")).stop_reason == "error"
        log = await store.read(session.id)
    updates = [each.update for entry in log.entries for each in entry.updates]
    metas = [update.meta for update in updates if type(update) is v2.AgentMessageChunk]
    assert metas == [{"acme": {"tokens": 1}}]


async def test_a_lone_surrogate_costs_only_itself(connect, tmp_path):
    agent = antiphon.Agent("surrogates", store=tmp_path / "sessions.db")

    @agent.on_prompt
    async def handler(turn):
        async with turn.tool("Read \ud83d", raw_output={"text": "\ud83d"}) as tool:
            await tool.show("before \ud83d after")
        await turn.say(turn.text + " \udc00!")

    async with connect(agent) as client:
        session = await client.new_session(tmp_path)
        result = await session.prompt("half \ud83d")
    async with connect(agent) as client:
        state = (await client.resume_session(session.id, tmp_path)).state
    assert (result.text, result.stop_reason) == ("half \ufffd \ufffd!", "end_turn")
    [call] = state.tool_calls.values()
    assert call.content[0].content.text == "before \ufffd after"


@pytest.mark.rule("SEC-3")
async def test_files_are_read_and_written_within_the_roots(agent, connect, tmp_path):
    project, extra, outside = (tmp_path / name for name in ("project", "extra", "outside"))
    for folder in (project, extra, outside):
        folder.mkdir()
    (project / "link").symlink_to(outside)
    (project / "a.txt").write_bytes(b"one\r\n")

    @agent.on_prompt
    async def handler(turn):
        async with turn.tool("Write", kind="edit") as tool:
            await tool.write("a.txt", await turn.read_text("a.txt") + "two\r\n")
        await turn.write_text(extra / "new" / "b.txt", "b")
        for path in ("../outside/c.txt", "link/c.txt", outside / "c.txt"):
            with pytest.raises(PermissionError):
                await turn.write_text(path, "c")

    async with connect(agent) as client:
        session = await client.new_session(project, additional_directories=[extra])
        result = await session.prompt("go")
    assert result.stop_reason == "end_turn"
    assert (project / "a.txt").read_bytes() == b"one\r\ntwo\r\n"
    assert (extra / "new" / "b.txt").read_text() == "b"
    assert list(outside.iterdir()) == []
    assert result.items[0].content[0].changes[0].path == str(project / "a.txt")
