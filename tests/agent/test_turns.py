"""A turn's life: insertion, held prompts, steering, endings and cancellation."""

import asyncio

import pytest

import antiphon
from antiphon.protocol import v2
from tests.support.wire import wire_to


async def test_a_short_handler_answers(agent, connect, tmp_path):
    async with connect(agent) as client:
        session = await client.new_session(tmp_path)
        result = await session.prompt("日本語 🙂")
    assert (result.text, result.stop_reason) == ("日本語 🙂", "end_turn")
    assert [(m.role, m.text) for m in session.state.messages] == [
        ("user", "日本語 🙂"),
        ("agent", "日本語 🙂"),
    ]


@pytest.mark.rule("STATE-2", "FRAME-6")
async def test_all_chunks_come_in_order_before_the_end(agent, connect, tmp_path):
    @agent.on_prompt
    async def count(turn):
        for number in range(1000):
            await turn.say(f"{number} ")

    async with connect(agent) as client:
        session = await client.new_session(tmp_path)
        updates = [update async for update in session.prompt("go")]
    chunks = [u.content.text for u in updates if isinstance(u, v2.AgentMessageChunk)]
    assert chunks == [f"{number} " for number in range(1000)]
    assert updates[-1].stop_reason == "end_turn"


@pytest.mark.rule("PROMPT-2", "PROMPT-4", "STATE-1", "STATE-4", "MSG-1")
async def test_a_prompt_is_answered_at_insertion(agent, tmp_path):
    finish = asyncio.Event()
    agent.on_prompt(lambda turn: wait_for(finish))

    async with wire_to(agent) as wire:
        await wire.initialize()
        await wire.new_session(tmp_path)
        start = len(wire.seen)
        answer = await wire.response(wire.prompt("hello"))
        assert wire.outline(start) == ["user_message", "running", "response"]
        assert wire.seen[start]["params"]["update"]["messageId"] == answer["result"]["messageId"]
        finish.set()
        assert (await wire.idle())["stopReason"] == "end_turn"


async def wait_for(event):
    await event.wait()


@pytest.mark.rule("STATE-5")
async def test_a_failure_names_only_its_class(agent, connect, tmp_path, caplog):
    @agent.on_prompt
    async def fail(turn):
        if turn.text == "secret":
            raise KeyError("sk-12345")
        raise antiphon.RequestError(4002, "No such model", {"details": "gpt-0"})

    async with connect(agent) as client:
        session = await client.new_session(tmp_path)
        hidden, whole = await session.prompt("secret"), await session.prompt("whole")
    assert (hidden.stop_reason, hidden.error.message) == ("error", "Internal error: KeyError")
    assert "sk-12345" in caplog.text
    assert whole.error == v2.ErrorObject(4002, "No such model", {"details": "gpt-0"})


@pytest.mark.rule("STATE-5")
@pytest.mark.parametrize(
    ("error", "message"),
    [
        (antiphon.RequestError.auth_required("Log in again"), "Log in again"),
        (KeyError("sk-12345"), "Internal error: KeyError"),
    ],
)
async def test_a_task_group_does_not_hide_what_failed(agent, error, message):
    async def fail(error):
        raise error

    @agent.on_prompt
    async def in_parallel(turn):
        async with asyncio.TaskGroup() as group:
            group.create_task(fail(antiphon.Refused()))
            group.create_task(fail(error))

    async with antiphon.connect(agent) as client:
        assert (await (await client.new_session()).prompt("go")).error.message == message
