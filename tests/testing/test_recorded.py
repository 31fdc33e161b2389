import asyncio
import json

import pytest

import antiphon
from antiphon import testing
from antiphon.protocol import v2
from tests.support import command
from tests.support.agents import first
from tests.support.wire import wire_to

SCRIPT = {
    "options": {"model": ["small", "large"]},
    "turns": [
        {"steps": [{"tool": "Edit", "permission": True}, {"say": "one"}]},
        {"steps": [{"say": "two"}, {"wait": "cancel"}]},
        {"steps": [{"say": "three"}]},
    ],
}


async def converse(connection, *, thorough):
    session = await connection.new_session()
    if thorough:
        await session.set_config("model", "large")
    said = [(await session.prompt("a")).text]
    await first(stuck := session.prompt("b"), v2.AgentMessageChunk)
    said += [(await stuck.cancel()).stop_reason, (await session.prompt("c")).text]
    if thorough:
        said += [info.title async for info in connection.list_sessions()]
    return said, session


@pytest.fixture
async def recording(version, tmp_path):
    seen, agent = testing.Conversation(), testing.ScriptedAgent(SCRIPT)
    options = {"version": version, "conversation": seen, "on_permission": antiphon.allow_all}
    async with testing.connect(agent, **options) as connection:
        await converse(connection, thorough=True)
    rows = (json.dumps({"from": side, "message": json.loads(frame)}) for side, frame in seen.frames)
    (tmp_path / "run.jsonl").write_text("\n".join(rows))
    return tmp_path / "run.jsonl"


@pytest.mark.parametrize("thorough", [True, False], ids=["the same", "less"])
async def test_a_client_that_does_the_same_or_less(recording, version, thorough):
    agent = testing.RecordedAgent(recording)
    async with testing.connect(agent, version=version) as connection:
        said, session = await converse(connection, thorough=thorough)
        assert said == ["one", "cancelled", "three", "a"][: 3 + thorough]
        assert session.state.config == {"model": "large" if thorough else "small"}


async def test_a_client_that_does_more(recording):
    async with antiphon.connect(testing.RecordedAgent(recording)) as connection:
        for _ in range(2):  # long before its turn, and it skips nothing
            assert [info.title async for info in connection.list_sessions()] == ["a"]
        _, session = await converse(connection, thorough=False)
        with pytest.raises(antiphon.RequestError, match="has no session/new left"):
            await connection.new_session()
        with pytest.raises(antiphon.RequestError, match="has no session/delete for"):
            await connection.delete_session(session.id)


async def test_it_waits_for_the_answer_to_a_request(recording):
    async with wire_to(testing.RecordedAgent(recording)) as wire:
        await wire.initialize()
        await wire.new_session("/")
        wire.prompt("a")
        request = await wire.expect("session/request_permission")
        await wire.call("session/list")
        assert "agent_message_chunk" not in wire.outline()
        wire.reply(request, outcome={"outcome": "cancelled"})
        assert (await wire.update("agent_message_chunk"))["content"]["text"] == "one"


@pytest.mark.parametrize("flag", ["--v2", "--no-v2"])
async def test_as_a_command(recording, version, flag):
    arguments = ["run", "a", flag, "--", *command.ANTIPHON, "recorded-agent", recording]
    done = await asyncio.to_thread(command.antiphon, *arguments)
    if (version, flag) == (2, "--no-v2"):
        assert "speaks only ACP v2" in done.stderr
    else:
        assert (done.returncode, done.stdout.split()[-1]) == (0, "one")
