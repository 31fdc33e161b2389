"""`kill -9` at seeded moments. `make crash` runs 200 of them on each store."""

import asyncio
import os
import random
import signal
from itertools import count

import pytest

from antiphon.protocol.errors import ConnectionClosed, RequestError

KINDS = ["echo", "echo", "stream", "tool", "redact", "background", "delegate", "large"]


async def work_until_killed(session, chance):
    """Return the prompts that were sent, by their texts, and the texts whose turns finished."""
    pid = int((await session.prompt("pid")).text)
    asyncio.get_running_loop().call_later(chance.uniform(0, 0.3), os.kill, pid, signal.SIGKILL)
    sent, finished, numbers = {}, [], count()
    try:
        while True:
            texts = [
                f"{chance.choice(KINDS)} <{next(numbers)}>" for _ in range(chance.randint(1, 3))
            ]
            for text in texts:  # all but the first are held
                sent[text] = session.prompt(text, key=text)
            for text in texts:
                assert (await sent[text]).stop_reason == "end_turn"
                finished.append(text)
    except ConnectionClosed:
        return sent, finished


async def resumed(agent, session_id, cwd):
    async with asyncio.timeout(10):
        while True:
            try:
                return await agent.resume_session(session_id, cwd)
            except RequestError as error:  # PostgreSQL may not have seen the death yet
                if "another process" not in error.message:
                    raise


def assert_at_rest(session):
    state = session.state
    assert not state.busy
    assert not state.status.background
    assert all(call.finished for call in state.tool_calls.values())
    assert all(child.state.state == "idle" for child in state.subagents.values())
    assert not any(child.state.busy for child in session.children.values())


@pytest.mark.rule("RES-11", "KEY-2")
@pytest.mark.parametrize("seed", range(int(os.environ.get("CRASH_SEEDS", "3"))))
async def test_what_was_acknowledged_survives(seed, durable, start, tmp_path):
    async with start(durable) as agent:
        session = await agent.new_session(tmp_path)
        sent, finished = await work_until_killed(session, random.Random(seed))

    async with start(durable) as agent:
        session = await resumed(agent, session.id, tmp_path)
        assert_at_rest(session)
        asked = session.state.user_messages
        for text, prompt in sent.items():
            if prompt.message_id:
                assert asked[prompt.message_id].text == text
        said = [message.text for message in session.state.agent_messages.values()]
        assert said[1 : len(finished) + 1] == [text.split()[1] for text in finished]
        # The agent's data counts its turns, and is committed with each one's end.
        stored_turns = int((await session.prompt("turns")).text) - 2
        assert len(finished) <= stored_turns <= len(said) - 1

        for text, prompt in sent.items():
            retry = session.prompt(text, key=text)
            await retry
            assert prompt.message_id in (None, retry.message_id)
        assert sorted(each.text for each in asked.values()) == sorted(["pid", "turns", *sent])
