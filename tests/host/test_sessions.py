"""Listing, resuming, renaming, closing and deleting."""

import asyncio

import pytest

import antiphon
from antiphon.host.listing import PAGE_SIZE
from antiphon.protocol import v2
from antiphon.protocol.binary import to_base64
from antiphon.store import MemoryStore
from tests.support.agents import first, forever, wire_session
from tests.support.wire import update_in, wire_to


async def listed(client, cwd=None):
    return [info async for info in client.list_sessions(cwd)]


@pytest.mark.rule("LIST-1", "LIST-2", "SESS-2")
async def test_the_list_is_paged_filtered_and_recent_first(agent, connect, tmp_path):
    async with connect(agent) as client:
        sessions = [await client.new_session(tmp_path) for _ in range(2 * PAGE_SIZE + 1)]
        nested = await client.new_session(tmp_path / "nested")
        await sessions[3].prompt("  Fix the build\nplease")
        found = await listed(client, f"{tmp_path}/")
        assert [info.session_id for info in await listed(client, nested.cwd)] == [nested.id]
        assert await listed(client, tmp_path / "none") == []
    assert sorted(info.session_id for info in found) == sorted(s.id for s in sessions)
    assert (found[0].session_id, found[0].title) == (sessions[3].id, "Fix the build")


async def test_the_list_follows_prompts_in_quick_succession(agent, connect):
    async with connect(agent) as client:
        one, other = await client.new_session(), await client.new_session()
        for session in one, one, other, other, one:
            await session.prompt("go")
            assert (await anext(client.list_sessions())).session_id == session.id
        newest = await client.new_session()
        await one.prompt("go")
        listed = [info.session_id async for info in client.list_sessions()]
        assert listed == [one.id, newest.id, other.id]


async def test_a_redacted_prompt_is_no_longer_the_title(agent, connect, tmp_path):
    @agent.on_prompt
    async def redact(turn):
        await turn.session.save()
        await turn.message(turn.prompt.message_id, role="user").redact()

    async with connect(agent) as client:
        await (await client.new_session(tmp_path)).prompt("my password")
        assert not (await listed(client))[0].title


@pytest.mark.rule("TITLE-1", "TITLE-2", "INFO-1")
async def test_the_users_title_wins(agent, connect, tmp_path):
    agent.on_prompt(lambda turn: turn.session.set_title(turn.text))
    async with connect(agent) as client:
        session = await client.new_session(tmp_path)
        await session.prompt("generated")
        assert session.state.title == (await listed(client))[0].title == "generated"
        assert await session.set_title(" my\ntitle ") == "my title"
        await session.close()
        await client.set_title(session.id, "while closed")
        session = await client.resume_session(session.id, replay=False)
        await session.prompt("generated again")
        assert session.state.title == (await listed(client))[0].title == "while closed"


@pytest.mark.rule("RES-2", "RES-3", "RES-4", "RES-7", "RES-8", "RES-9", "SESS-1")
async def test_replay_sends_each_items_final_form(agent, tmp_path):
    @agent.on_prompt
    async def handler(turn):
        await turn.notice("Not history")
        for word in ("a", "b"):
            await turn.say(word)
        async with turn.tool("Look") as tool:
            await tool.show("seen")

    async with wire_session(agent, tmp_path) as before:
        message_id = (await before.response(before.prompt("go")))["result"]["messageId"]
        await before.idle()
    async with wire_to(agent) as wire:
        await wire.initialize()
        wire.session_id = before.session_id
        assert (await wire.response(wire.prompt("inactive")))["error"]["code"] == -32002
        params = {"sessionId": wire.session_id, "cwd": str(tmp_path)}
        await wire.call("session/resume", **params, replayFrom={"type": "start"})
        await wire.call("session/resume", **params, replayFrom=None)
    history = ["user_message", "agent_message", "tool_call_update", "replay_complete"]
    assert wire.outline(2) == [*history, "idle", "response", "idle", "response"]
    user, answer, call = map(update_in, wire.seen[2:5])
    assert user["messageId"] == message_id
    assert answer["content"] == [{"type": "text", "text": "ab"}]
    assert (call["status"], len(call["content"])) == ("completed", 1)


@pytest.mark.rule("RES-4")
async def test_an_empty_replay_has_its_marker(agent, tmp_path):
    async with wire_session(agent, tmp_path) as wire:
        params = {"sessionId": wire.session_id, "cwd": str(tmp_path)}
        await wire.call("session/resume", **params, replayFrom={"type": "start"})
    assert wire.outline() == ["replay_complete", "idle", "response"]


async def test_history_is_no_part_of_the_next_answer(agent, connect, tmp_path):
    async with connect(agent) as client:
        session = await client.new_session(tmp_path)
        await session.prompt("one")
        await session.prompt("two")
    async with connect(agent) as client:
        session = await client.resume_session(session.id)
        assert [message.text for message in session.state.messages] == ["one", "one", "two", "two"]
        assert (await session.prompt("three")).text == "three"


async def test_a_history_past_the_message_limit_replays_in_pieces(tmp_path):
    limits = antiphon.Limits(message_bytes=2_000_000)
    agent = antiphon.Agent("verbose", limits=limits)

    @agent.on_prompt
    async def handler(turn):
        async with turn.tool("Dump") as tool:
            for _ in range(50):
                await turn.say("語" * 50_000)
                await tool.show("x" * 100_000)
        with pytest.raises(antiphon.InvalidValue, match="limit of 2000000 bytes"):
            await turn.say("x" * 2_000_000)

    async with antiphon.connect(agent, limits=limits) as client:
        session = await client.new_session(tmp_path)
        assert len((await session.prompt("go")).text) == 2_500_000
        await session.close()
        assert (await client.resume_session(session.id)).state == session.state


@pytest.mark.rule("RES-5", "RES-12", "SESS-9", "SESS-10")
@pytest.mark.parametrize("past", ["longer", "deeper"])
async def test_a_prompt_near_a_limit_is_either_refused_or_replayed(past):
    limits = antiphon.Limits(message_bytes=10_000, nesting=20)
    agent = antiphon.Agent("tight", limits=limits)
    agent.on_prompt(lambda turn: asyncio.sleep(0))
    nested, refusal = {}, None
    async with antiphon.connect(agent, limits=limits) as client:
        for size in range(9_600, 10_000, 16):
            nested = {"a": nested}
            block = (
                v2.TextContent("x" * size) if past == "longer" else v2.TextContent("x", meta=nested)
            )
            session = await client.new_session()
            try:
                await session.prompt(block)
            except antiphon.RequestError as error:
                refusal = error
                break
            replayed = await client.resume_session(session.id, session.cwd)
            assert [list(message.content) for message in replayed.state.messages] == [[block]]
    assert refusal.code == -32602
    assert f"{past} than the limit" in refusal.message


async def test_a_late_joiner_misses_and_repeats_nothing(agent, tmp_path):
    joined = asyncio.Event()

    @agent.on_prompt
    async def handler(turn):
        number = 0
        while not joined.is_set() or number % 1000:
            await turn.message().append(str(number))
            number += 1

    async with antiphon.connect(agent) as one, antiphon.connect(agent) as other:
        session = await one.new_session(tmp_path)
        prompt = session.prompt("go")
        await first(prompt, v2.AgentMessageChunk, content=v2.TextContent("2000"))
        late = await other.resume_session(session.id)
        assert late.state.busy
        joined.set()
        await prompt
        await first(late.updates(), v2.StateUpdate, state="idle")
    assert late.state == session.state


@pytest.mark.rule("RES-10")
async def test_a_resume_without_replay_announces_listed_work(agent, tmp_path):
    @agent.on_prompt
    async def handler(turn):
        turn.background("Watch", lambda tool: forever())

    async with antiphon.connect(agent) as one, antiphon.connect(agent) as other:
        session = await one.new_session(tmp_path)
        await session.prompt("go")
        state = (await other.resume_session(session.id, replay=False)).state
        assert state.tool_calls[state.status.background[0].tool_call_id].title == "Watch"
        assert state.messages == []


@pytest.mark.rule("RES-1", "RES-12", "SYS-1", "SESS-6")
async def test_a_resume_replaces_servers_and_roots_unless_it_only_joins(connect, tmp_path):
    agent = antiphon.Agent("setup", system_prompt=True)
    agent.on_prompt(lambda turn: forever())
    opened = []

    @agent.on_open
    def note(session):
        servers = [server.name for server in session.mcp_servers]
        opened.append(
            (servers, session.additional_directories, session.system_prompt.content[0].text)
        )

    servers = [v2.StdioMcpServer("files", "/bin/files")]
    async with connect(agent) as one, connect(agent) as other:
        session = await one.new_session(
            tmp_path, mcp_servers=servers, additional_directories=["/a"], system_prompt="Be brief"
        )
        await other.resume_session(session.id)
        assert opened == [(["files"], ["/a"], "Be brief")]
        await other.request(v2.SESSION_CLOSE, v2.CloseSessionRequest(session.id))
        await one.resume_session(session.id)
    assert opened[1:] == [([], [], "Be brief")]


@pytest.mark.rule("CLOSE-1", "CLOSE-2", "SESS-1")
async def test_close_ends_all_work_and_then_is_silent(agent, tmp_path):
    @agent.on_prompt
    async def handler(turn):
        turn.background("Watch", lambda tool: forever())
        await turn.require("Go on?")

    agent.on_close(lambda session: session.say("goodbye"))
    async with wire_session(agent, tmp_path) as wire:
        wire.prompt("go")
        await wire.expect("session/request_permission")
        held, start = wire.prompt("held"), len(wire.seen)
        closing, late = wire.ask("session/close", sessionId=wire.session_id), wire.prompt("late")
        closed = await wire.response(closing)
        await wire.call("session/list")
    assert [(await wire.response(i))["error"]["code"] for i in (held, late)] == [-32800, -32002]
    outline = wire.outline(start)
    assert outline.index("$/cancel_request") < outline.index("idle")
    assert wire.seen[-2] is closed
    last = update_in(wire.seen[-3])
    assert (last["state"], last["stopReason"], last["background"]) == ("idle", "cancelled", [])


@pytest.mark.rule("DEL-1")
async def test_delete_closes_a_session_everywhere(agent, connect, tmp_path):
    agent.on_prompt(lambda turn: forever())
    async with connect(agent) as one, connect(agent) as other:
        session = await one.new_session(tmp_path)
        prompt = session.prompt("go")
        await first(prompt, v2.StateUpdate, state="running")
        await listed(one)
        await other.delete_session(session.id)
        assert (await prompt).stop_reason == "cancelled"
        assert await listed(other) == []
        for later in (other.resume_session(session.id), session.set_title("gone")):
            with pytest.raises(antiphon.RequestError, match="-32002"):
                await later
        await one.delete_session(session.id)


async def test_a_question_goes_to_all_and_the_first_answer_wins(agent, tmp_path):
    @agent.on_prompt
    async def handler(turn):
        await turn.require("Go on?")
        await turn.say("went on")

    async with wire_to(agent) as other:
        async with wire_session(agent, tmp_path) as leaver:
            leaver.prompt("go")
            await leaver.expect("session/request_permission")
        await other.initialize()
        await other.call("session/resume", sessionId=leaver.session_id, cwd=str(tmp_path))
        request = await other.expect("session/request_permission")
        async with antiphon.connect(agent, on_permission=antiphon.allow_all) as client:
            await client.resume_session(leaver.session_id)
            assert (await other.expect("$/cancel_request"))["params"]["requestId"] == request["id"]
            assert (await other.update("agent_message_chunk"))["content"]["text"] == "went on"


@pytest.mark.breaks("TERM-4")  # a resume ends the terminal, and the handler writes on
async def test_a_terminal_that_grows_is_not_stored_again_and_again(tmp_path):
    class Counting(MemoryStore):
        written = 0

        async def compact(self, claim, parts, *, wipe):
            self.written += sum(len(part.to_bytes()) for part in parts.values())
            await super().compact(claim, parts, wipe=wipe)

    store = Counting()
    agent = antiphon.Agent("growing", store=store)

    @agent.on_prompt
    async def handler(turn):
        data = to_base64(turn.text.encode() * 500_001)
        grow = v2.TerminalOutputChunk("t", data)
        replace = v2.TerminalUpdate("t", output=v2.TerminalOutput(data))
        await turn.session.send(replace if turn.text == "r" else grow)
        await turn.plan([turn.text])  # replaced text, so each turn ends with a compaction

    async with antiphon.connect(agent) as client:
        session = await client.new_session(tmp_path)
        for texts in ("abcdefghij", "klmnopqst", "r", "u"):
            for text in texts:
                await session.prompt(text)
            await session.close()
            before, session = session, await client.resume_session(session.id)
            assert session.state.terminals["t"].output == before.state.terminals["t"].output
    assert session.state.terminals["t"].output == b"r" * 500_001 + b"u" * 500_001
    assert store.written < 3 * 21 * 500_000
