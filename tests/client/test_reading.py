"""How updates reach an application: loops, callbacks, and readers that fall behind."""

import asyncio

import pytest

import antiphon
from antiphon.protocol import v2
from tests.support.agents import first, forever


@pytest.fixture(autouse=True)
def counting(agent):
    @agent.on_prompt
    async def count(turn):
        for number in range(int(turn.text)):
            await turn.say(f"{number} ")


def text_of(updates):
    state = antiphon.SessionState()
    for update in updates:
        state.apply(update)
    return "".join(message.text for message in state.agent_messages.values())


def counted(count):
    return "".join(f"{number} " for number in range(count))


async def test_async_callbacks_have_finished_when_the_wait_returns(agent, connect, tmp_path):
    seen = []

    async def slow(session, update):
        await client.request(v2.SESSION_LIST, v2.ListSessionsRequest())
        seen.append(update)

    async with connect(agent, on_update=slow) as client:
        await (await client.new_session(tmp_path)).prompt("3")
        assert (text_of(seen), seen[-1].stop_reason) == (counted(3), "end_turn")


async def test_a_callback_that_fails_stops_nothing(agent, connect, tmp_path, caplog):
    async with connect(agent, on_update=lambda session, update: 1 / 0) as client:
        assert (await (await client.new_session(tmp_path)).prompt("3")).text == counted(3)
    assert "ZeroDivisionError" in caplog.text


async def test_leaving_the_loop_cancels_and_loses_nothing(agent, connect, tmp_path):
    async with connect(agent) as client:
        prompt = (await client.new_session(tmp_path)).prompt("2000")
        seen = [await first(prompt, v2.AgentMessageChunk)]
        assert (await prompt).stop_reason == "end_turn"
        seen += [update async for update in prompt]
    assert text_of(seen) == counted(2000)


async def test_a_reader_far_behind_catches_up_from_the_state(agent, connect, tmp_path):
    async with connect(agent, limits=antiphon.Limits(backlog_bytes=10_000)) as client:
        session = await client.new_session(tmp_path)
        prompt = session.prompt("5000")
        seen = [await first(prompt, v2.AgentMessageChunk)]
        await prompt
        await session.prompt("7")
        seen += [update async for update in prompt]
    assert len(seen) < 1000
    assert (text_of(seen), seen[-1].stop_reason) == (counted(5000), "end_turn")


async def test_updates_go_on_where_the_last_loop_was_left(agent, tmp_path):
    @agent.on_prompt
    async def later(turn):
        turn.session.start_turn(lambda turn: turn.usage(1, 2))

    async with antiphon.connect(agent) as client:
        session = await client.new_session(tmp_path)
        await session.prompt("go")
        await first(session.updates(), v2.StateUpdate, state="running")
        assert await anext(session.updates()) == v2.UsageUpdate(1, 2)
        await first(session.updates(), v2.StateUpdate, state="idle")
        await session.close()
        assert [update async for update in session.updates()] == []


@pytest.mark.rule("FRAME-7")
async def test_leaving_frees_everybody_who_waits(agent, connect, tmp_path):
    agent.on_prompt(lambda turn: forever())
    async with connect(agent) as client:
        session = await client.new_session(tmp_path)
        prompt = session.prompt("go")
        await first(prompt, v2.StateUpdate)
    for wait in (lambda: prompt, lambda: session.prompt("again"), client.new_session):
        with pytest.raises(antiphon.ConnectionClosed):
            await wait()


async def test_async_callbacks_have_finished_when_a_loop_or_a_resume_ends(agent, tmp_path):
    seen = []

    async def slow(session, update):
        await client.request(v2.SESSION_LIST, v2.ListSessionsRequest())
        seen.append(update)

    async with antiphon.connect(agent, on_update=slow) as client:
        session = await client.new_session(tmp_path)
        assert [update async for update in session.prompt("3")] == seen
        seen.clear()
        await client.resume_session(session.id)
        assert text_of(seen) == counted(3)


async def test_a_connection_that_was_never_entered_says_so(agent):
    with pytest.raises(antiphon.ConnectionClosed, match="async with"):
        await antiphon.connect(agent).new_session()


async def test_a_connection_that_is_open_cannot_be_entered_again(agent):
    async with antiphon.connect(agent) as client:
        with pytest.raises(RuntimeError, match="open already"):
            await client.__aenter__()
        await client.new_session()


async def test_one_task_reads_a_prompt_while_another_awaits_it(agent, connect, tmp_path):
    async def read():
        return [update async for update in prompt]

    async with connect(agent) as client:
        prompt = (await client.new_session(tmp_path)).prompt("3")
        reading = asyncio.create_task(read())
        await prompt
        assert text_of(await reading) == counted(3)


async def test_a_session_that_a_resume_replaced_takes_no_prompt(agent, connect, tmp_path):
    async with connect(agent) as client:
        old = await client.new_session(tmp_path)
        new = await client.resume_session(old.id)
        with pytest.raises(antiphon.RequestError, match="resume_session"):
            await old.prompt("1")
        with pytest.raises(antiphon.RequestError, match="resume_session"):
            await anext(aiter(old.prompt("1")))
        await new.prompt("2")
        assert [message.text for message in new.state.messages] == ["2", counted(2)]
