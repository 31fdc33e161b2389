"""Prompts during work: held, taken to steer, retried under a key, withdrawn and cancelled."""

import asyncio

import pytest

import antiphon
from antiphon.protocol import v2
from antiphon.session.held import MAX_HELD_PROMPTS
from tests.support.agents import first, forever, wire_session


@pytest.fixture
def gate(agent):
    """Makes each turn wait until the gate is set, then echo."""
    gate = asyncio.Event()

    @agent.on_prompt
    async def wait_then_echo(turn):
        await gate.wait()
        await turn.say(turn.text)

    return gate


@pytest.mark.rule("PROMPT-6", "STATE-2")
async def test_prompts_are_held_in_order(agent, gate, connect, tmp_path):
    async with connect(agent) as client:
        session = await client.new_session(tmp_path)
        prompts = [session.prompt(text) for text in "abc"]
        await first(prompts[0], v2.StateUpdate, state="running")
        assert [prompt.message_id is None for prompt in prompts[1:]] == [True, True]
        gate.set()
        assert [(await prompt).text for prompt in prompts] == ["a", "b", "c"]
    assert [message.text for message in session.state.messages] == list("aabbcc")


@pytest.mark.rule("PROMPT-7")
async def test_a_handler_takes_a_held_prompt_to_steer(agent, tmp_path):
    @agent.on_prompt
    async def steerable(turn):
        await turn.say("going left")
        steering = await turn.take_prompt(wait=True)
        await turn.say(f"going {steering.text}")
        assert await turn.take_prompt() is None

    async with antiphon.connect(agent) as client:
        session = await client.new_session(tmp_path)
        start, steer = session.prompt("go"), session.prompt("right")
        started, steered = await start, await steer
    assert started.status is steered.status
    assert (started.text, steered.text) == ("going left\n\ngoing right", "going right")
    assert started.stop_reason == "end_turn"


async def test_a_queued_turn_with_no_prompt_does_not_block_steering(agent, tmp_path):
    async def announce(turn):
        await turn.say("built")

    @agent.on_prompt
    async def steerable(turn):
        turn.session.start_turn(announce)
        await turn.say("waiting")
        await turn.say((await turn.take_prompt(wait=True)).text)

    async with antiphon.connect(agent) as client, asyncio.timeout(10):
        session = await client.new_session(tmp_path)
        updates = session.updates()
        await first(session.prompt("go"), v2.AgentMessageChunk)
        assert (await session.prompt("left")).text == "left"
        await first(updates, v2.AgentMessageChunk, content=v2.TextContent("built"))


async def test_a_command_is_not_taken_to_steer(agent, tmp_path):
    held = asyncio.Event()

    @agent.on_prompt
    async def steerable(turn):
        await held.wait()
        await turn.say(repr(await turn.take_prompt()))

    @agent.command("ping", "Answer")
    async def ping(turn):
        await turn.say("pong")

    async with antiphon.connect(agent) as client:
        session = await client.new_session(tmp_path)
        work, command = session.prompt("go"), session.prompt("/ping")
        assert [info async for info in client.list_sessions()]
        held.set()
        assert [(await work).text, (await command).text] == ["None", "pong"]


@pytest.mark.rule("KEY-1", "KEY-2", "KEY-5")
async def test_a_key_inserts_once(agent, gate, tmp_path):
    async with wire_session(agent, tmp_path) as wire:
        ids = [wire.prompt(key, idempotencyKey=f"key-{key}") for key in "aAAa"]
        gate.set()
        answers = [(await wire.response(i))["result"]["messageId"] for i in ids]
        again = await wire.response(wire.prompt("a", idempotencyKey="key-a"))
    assert answers[0] == answers[3] == again["result"]["messageId"] != answers[1] == answers[2]
    assert wire.outline().count("user_message") == 2
    assert "key-" not in str(wire.seen)


@pytest.mark.rule("KEY-3", "RES-9", "KEY-4")
@pytest.mark.parametrize("replay", [True, False])
async def test_a_key_holds_across_restarts(tmp_path, replay):
    def start():
        agent = antiphon.Agent("durable", store=tmp_path / "sessions.db")
        agent.on_prompt(answer)
        return antiphon.connect(agent)

    async def answer(turn):
        handled.append(turn.text)
        await turn.say(f"re {turn.text}")

    handled = []
    async with start() as client:
        session = await client.new_session(tmp_path)
        original = await session.prompt("once", key="k")
        others = [session.prompt("other"), session.prompt("other")]
        await others[1]
        assert others[0].request.idempotency_key != others[1].request.idempotency_key
    async with start() as client:
        session = await client.resume_session(session.id, replay=replay)
        retried = await session.prompt("once", key="k")
    assert retried.message_id == original.message_id
    assert retried.text == ("re once" if replay else "")
    assert handled == ["once", "other", "other"]


@pytest.mark.rule("CANCEL-2", "CANCEL-1", "PROMPT-3")
async def test_a_held_prompt_is_withdrawn_with_all_that_share_its_key(agent, gate, tmp_path):
    async with wire_session(agent, tmp_path) as wire:
        inserted = wire.prompt("first")
        held = [wire.prompt("second", idempotencyKey="k") for _ in range(2)]
        for request_id in (inserted, held[1], 99999):
            wire.notify("$/cancel_request", requestId=request_id)
        assert [(await wire.response(i))["error"]["code"] for i in held] == [-32800, -32800]
        gate.set()
        assert (await wire.idle())["stopReason"] == "end_turn"
        assert wire.outline().count("user_message") == 1
        assert "result" in await wire.response(wire.prompt("second", idempotencyKey="k"))


async def test_cancelling_a_held_prompt_leaves_the_work_ahead(agent, gate, connect, tmp_path):
    async with connect(agent) as client:
        session = await client.new_session(tmp_path)
        ahead, held = session.prompt("ahead"), session.prompt("held")
        result = await held.cancel()
        assert (result.stop_reason, result.message_id) == ("cancelled", None)
        gate.set()
        assert (await ahead).stop_reason == "end_turn"


@pytest.mark.rule("CANCEL-3", "CANCEL-4")
async def test_cancel_takes_earlier_prompts_and_spares_later_ones(agent, connect, tmp_path):
    @agent.on_prompt
    async def slow_unless_late(turn):
        await turn.say(turn.text)
        if turn.text != "late":
            await forever()

    async with connect(agent) as client:
        session = await client.new_session(tmp_path)
        running, held = session.prompt("running"), session.prompt("held")
        await first(running, v2.AgentMessageChunk)
        session.cancel()
        late = session.prompt("late")
        results = [await running, await held, await late]
    assert [result.stop_reason for result in results] == ["cancelled", "cancelled", "end_turn"]
    assert [m.text for m in session.state.user_messages.values()] == ["running", "late"]


@pytest.mark.rule("CANCEL-4")
@pytest.mark.parametrize("reaction", ["raises", "returns", "ignores"])
async def test_a_cancelled_turn_ends_once_as_cancelled(agent, tmp_path, reaction):
    @agent.on_prompt
    async def stubborn(turn):
        await turn.say("started")
        if turn.text == "next":
            return None
        try:
            await forever()
        except asyncio.CancelledError:
            if reaction == "raises":
                raise OSError("while aborting") from None
            if reaction == "ignores":
                await ended.wait()
                await turn.say("too late")
        return "end_turn"

    ended = asyncio.Event()
    async with wire_session(agent, tmp_path) as wire:
        wire.prompt("go")
        await wire.update("agent_message_chunk")
        wire.notify("session/cancel", sessionId=wire.session_id)
        assert (await wire.idle())["stopReason"] == "cancelled"
        ended.set()
        wire.notify("session/cancel", sessionId=wire.session_id)
        wire.prompt("next")
        assert (await wire.idle())["stopReason"] == "end_turn"
    assert wire.outline().count("idle") == 2
    assert "too late" not in str(wire.seen)


async def test_a_handler_that_only_speaks_hears_a_cancel(agent, connect, tmp_path):
    @agent.on_prompt
    async def endless(turn):
        while True:
            await turn.say("more")

    async with connect(agent) as client:
        prompt = (await client.new_session(tmp_path)).prompt("go")
        await first(prompt, v2.AgentMessageChunk)
        assert (await prompt.cancel()).stop_reason == "cancelled"


async def test_held_prompts_have_a_limit(agent, gate, tmp_path):
    async with wire_session(agent, tmp_path) as wire:
        ids = [wire.prompt("x") for _ in range(MAX_HELD_PROMPTS + 2)]
        assert str(MAX_HELD_PROMPTS) in (await wire.response(ids[-1]))["error"]["message"]
        gate.set()
        assert "result" in await wire.response(ids[-2])


@pytest.mark.rule("STATE-1", "BG-4")
async def test_an_agent_starts_work_with_no_prompt(agent, tmp_path):
    async def follow_up(turn):
        await turn.say("the build finished")
        return "max_tokens"

    @agent.on_prompt
    async def schedule(turn):
        turn.session.start_turn(follow_up)

    async with antiphon.connect(agent) as client:
        session = await client.new_session(tmp_path)
        assert (await session.prompt("go")).text == ""
        updates = session.updates()
        later = [await anext(updates) for _ in range(3)]
    assert later[0].state == "running"
    assert later[1].content.text == "the build finished"
    assert later[2].stop_reason == "max_tokens"
