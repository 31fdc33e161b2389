"""Work that outlives its turn, and subagents."""

import asyncio

import pytest

import antiphon
from antiphon.protocol import v2
from antiphon.session.settle import abandon_all
from antiphon.session.tree import SessionTree
from tests.support.agents import first, forever, wire_session
from tests.support.wire import update_in


@pytest.mark.rule("BG-1", "BG-2", "BG-4", "PERM-6")
async def test_a_job_goes_on_after_its_turn(agent, tmp_path):
    proceed = asyncio.Event()

    async def index(tool):
        await proceed.wait()
        await tool.require("Go on?")
        await tool.show("indexed")

    @agent.on_prompt
    async def handler(turn):
        turn.background("Index", index, kind="search")

    async with wire_session(agent, tmp_path) as wire:
        wire.prompt("go")
        [listed] = (await wire.idle())["background"]
        proceed.set()
        request = await wire.expect("session/request_permission")
        wire.reply(request, outcome={"outcome": "selected", "optionId": "allow"})
        assert (await wire.idle())["background"] == []
    updates = [update_in(message) for message in wire.seen]
    assert listed == {"type": "tool_call", "toolCallId": updates[3]["toolCallId"]}
    assert (updates[-2]["status"], updates[-2]["capabilities"]) == ("completed", None)
    assert all("background" in update for update in updates if "state" in update)
    assert "requires_action" not in wire.outline()


@pytest.mark.rule("CANCEL-3", "CANCEL-9")
async def test_a_job_survives_a_cancel_but_not_its_own(agent, tmp_path):
    jobs = []

    @agent.on_prompt
    async def handler(turn):
        jobs.append(turn.background("Watch", lambda tool: forever()))
        await turn.say("watching")
        await forever()

    async with antiphon.connect(agent) as client:
        session = await client.new_session(tmp_path)
        prompt = session.prompt("go")
        await first(prompt, v2.AgentMessageChunk)
        assert (await prompt.cancel()).status.background == [v2.BackgroundToolCall(jobs[0].id)]
        await session.cancel_tool_call(jobs[0].id)
        await first(session.updates(), v2.StateUpdate, background=[])
    assert session.state.tool_calls[jobs[0].id].status == "cancelled"
    with pytest.raises(antiphon.Refused):
        await jobs[0]


async def test_a_job_gives_its_result_or_its_error(agent, connect, tmp_path):
    async def fail(tool):
        raise LookupError

    @agent.on_prompt
    async def handler(turn):
        with pytest.raises(LookupError):
            await turn.background("Fail", fail)
        await turn.say(await turn.background("Work", lambda tool: asyncio.sleep(0, "result")))

    async with connect(agent) as client:
        result = await (await client.new_session(tmp_path)).prompt("go")
    assert [call.status for call in result.items[:2]] == ["failed", "completed"]
    assert result.text == "result"


async def test_a_job_that_asks_through_its_ended_turn_is_told_why_it_cannot(agent):
    jobs = []

    @agent.on_prompt
    async def handler(turn):
        jobs.append(turn.background("Deploy", lambda tool: turn.require("Deploy?")))

    async with antiphon.connect(agent, on_permission=antiphon.allow_all) as client:
        await (await client.new_session()).prompt("go")
        with pytest.raises(antiphon.NotSupported, match="has ended"):
            await jobs[0]


@pytest.mark.parametrize(
    "child", [lambda turn: asyncio.sleep(0, "42"), lambda turn: turn.say("42")]
)
async def test_a_child_that_returns_its_answer_fails_its_parent(agent, child, caplog):
    @agent.on_prompt
    async def handler(turn):
        await turn.subagent("Oracle", child)

    async with antiphon.connect(agent) as client:
        assert (await (await client.new_session()).prompt("go")).stop_reason == "error"
    assert "returns None or a stop reason" in caplog.text


@pytest.mark.rule("SUB-1", "SUB-2", "SUB-3", "SUB-4", "SUB-7", "SUB-8", "SUB-11", "TOOL-5")
async def test_subagents_are_child_sessions(agent, tmp_path):
    async def spell(turn):
        await turn.require("Check spelling?")
        await turn.say("no typos")

    async def review(turn):
        await turn.say(f"{turn.text}: {await turn.subagent('Speller', spell)}")

    @agent.on_prompt
    async def handler(turn):
        async with turn.tool("Delegate") as tool:
            job = turn.subagent("Reviewer", review, "a.py")
            await tool.show(v2.SessionReference(job.id))
            await turn.say(await job)

    asked = []

    def policy(permission):
        asked.append(permission.session)
        return True

    async with antiphon.connect(agent, on_permission=policy) as client:
        session = await client.new_session(tmp_path)
        assert (await session.prompt("go")).text == "a.py: no typos"
        assert [info.session_id async for info in client.list_sessions()] == [session.id]
    [reviewer] = session.children.values()
    [speller] = reviewer.children.values()
    assert asked == [speller]
    assert speller.cwd == str(tmp_path)
    assert [(m.text, m.sender_session_id) for m in reviewer.state.peer_messages.values()] == [
        ("a.py", session.id)
    ]
    assert session.state.subagents[reviewer.id].state == reviewer.state.status
    async with antiphon.connect(agent) as client:
        again = await client.resume_session(session.id)
    assert again.children[reviewer.id].children[speller.id].state == speller.state


@pytest.mark.parametrize("background", [False, True])
async def test_a_cancelled_job_stops_the_subagent_that_it_awaits(agent, tmp_path, background):
    async def research(tool):
        await tool.session.subagent("Reader", lambda turn: forever(), background=background)

    @agent.on_prompt
    async def handler(turn):
        turn.background("Research", research)

    async with antiphon.connect(agent) as client:
        session = await client.new_session(tmp_path)
        await session.prompt("go")
        [job] = session.state.tool_calls.values()
        await session.cancel_tool_call(job.id)
        await first(session.updates(), v2.ToolCallUpdate, status="cancelled")
        await session.set_title("A round trip")
        [child] = session.children.values()
        assert child.state.busy == background


@pytest.fixture
def delegating(agent):
    async def child(turn):
        await turn.say("working")
        await forever()

    @agent.on_prompt
    async def handler(turn):
        turn.subagent("Detached", child, background=True)
        await turn.subagent("Awaited", child)

    return agent


@pytest.mark.rule("SUB-9", "BG-3", "CLOSE-1")
async def test_cancel_stops_awaited_children_and_close_stops_all(delegating, tmp_path):
    async with antiphon.connect(delegating) as client:
        session = await client.new_session(tmp_path)
        prompt = session.prompt("go")
        await first(prompt, v2.SubagentUpdate, title="Awaited")
        detached, awaited = session.children.values()
        assert (await prompt.cancel()).status.background == [v2.BackgroundSubagent(detached.id)]
        assert (awaited.state.status.stop_reason, detached.state.busy) == ("cancelled", True)
        await session.close()
    assert detached.state.status.stop_reason == "cancelled"
    assert session.state.status.background == []


@pytest.mark.rule("SUB-5", "SUB-6")
@pytest.mark.breaks("SUB-5")
async def test_a_child_can_only_be_cancelled(delegating, connect, tmp_path):
    async with connect(delegating) as client:
        session = await client.new_session(tmp_path)
        prompt = session.prompt("go")
        await first(prompt, v2.SubagentUpdate, title="Awaited")
        _, child = session.children.values()
        with pytest.raises(antiphon.NotSupported):
            child.prompt("hello")
        for method, request in [
            (v2.SESSION_PROMPT, v2.PromptRequest(child.id, [v2.TextContent("hello")])),
            (v2.SESSION_CLOSE, v2.CloseSessionRequest(child.id)),
            (v2.SESSION_DELETE, v2.DeleteSessionRequest(child.id)),
        ]:
            with pytest.raises(antiphon.RequestError, match="-32602"):
                await client.request(method, request)
        child.cancel()
        assert (await prompt).stop_reason == "end_turn"
        assert child.state.status.stop_reason == "cancelled"
        with pytest.raises(antiphon.NotSupported):
            child.cancel()


@pytest.mark.rule("RES-11")
async def test_a_child_is_ended_wherever_a_crash_cuts_its_log(agent):
    @agent.on_prompt
    async def delegate(turn):
        await turn.subagent("Child", lambda child: child.say("done"), "Go")

    log = []

    def keep(session, update):
        log.append(v2.SessionNotification(session.id, update))

    async with antiphon.connect(agent, on_update=keep) as client:
        session = await client.new_session()
        await session.prompt("go")
    for cut in range(len(log) + 1):
        endings = abandon_all(SessionTree(session.id, log[:cut]), antiphon.RequestError(1, "Cut"))
        root = SessionTree(session.id, [*log[:cut], *endings]).root
        for child in root.subagents.values():
            assert (child.state.state, child.capabilities) == ("idle", None)
    assert root.subagents
