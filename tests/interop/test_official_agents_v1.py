"""Antiphon's client holds v1 conversations with an agent on each official SDK."""

import asyncio

import pytest

import antiphon
from tests.support.puppets.control import PeerError
from tests.support.puppets.wire import OPTIONS, text

AGENT = {"protocolVersion": 1, "agentCapabilities": {"loadSession": True}}
MODES = {
    "currentModeId": "ask",
    "availableModes": [{"id": "ask", "name": "Ask"}, {"id": "code", "name": "Code"}],
}


@pytest.fixture
async def ends(connect_to_official, tmp_path):
    options = {"on_permission": antiphon.allow("edit"), "serve_files": True}
    async with connect_to_official(AGENT, **options) as (connection, agent):
        agent.always("session/new", sessionId="s", modes=MODES)
        yield connection, await connection.new_session(tmp_path), agent


async def say(agent, words, kind="agent_message_chunk", session_id="s"):
    update = {"sessionUpdate": kind, "content": text(words)}
    await agent.notify("session/update", sessionId=session_id, update=update)


async def test_a_turn_with_a_permitted_edit(ends, tmp_path):
    _, session, agent = ends
    (notes := tmp_path / "notes.txt").write_text("first\nhello\n")
    prompt = session.prompt("Edit")
    request = await agent.next("session/prompt")
    await say(agent, "héllo 🙂")
    diff = {"type": "diff", "path": str(notes), "oldText": "hello", "newText": "bye"}
    call = {"toolCallId": "t", "title": "Edit", "kind": "edit", "content": [diff]}
    answer = await agent.request(
        "session/request_permission", sessionId="s", toolCall=call, options=OPTIONS
    )
    await agent.request("fs/write_text_file", sessionId="s", path=str(notes), content="bye\n")
    request.answer(stopReason="end_turn")

    result = await prompt
    assert (result.text, result.stop_reason, notes.read_text()) == ("héllo 🙂", "end_turn", "bye\n")
    assert answer["outcome"]["optionId"] == "yes"
    assert " first\n-hello\n+bye\n" in session.state.tool_calls["t"].content[0].patch.text


async def test_cancel_ends_the_turn_and_the_prompt_held_behind_it(ends):
    _, session, agent = ends
    prompts = [session.prompt("One"), session.prompt("Two")]
    request = await agent.next("session/prompt")
    session.cancel()
    await agent.next("session/cancel")
    request.answer(stopReason="cancelled")

    assert [(await prompt).stop_reason for prompt in prompts] == ["cancelled"] * 2
    assert len(agent.heard("session/prompt")) == 1


async def test_cancel_answers_an_open_permission_request(connect_to_official, tmp_path):
    asked = asyncio.Event()

    async def never_decide(permission):
        asked.set()
        await asyncio.Future()

    async with connect_to_official(AGENT, on_permission=never_decide) as (connection, agent):
        agent.always("session/new", sessionId="s")
        prompt = (await connection.new_session(tmp_path)).prompt("Edit")
        request = await agent.next("session/prompt")
        params = {"sessionId": "s", "toolCall": {"toolCallId": "t"}, "options": OPTIONS}
        asking = asyncio.create_task(agent.request("session/request_permission", **params))
        await asked.wait()
        prompt.cancel()

        assert await asking == {"outcome": {"outcome": "cancelled"}}
        request.answer(stopReason="cancelled")
        assert (await prompt).stop_reason == "cancelled"


async def test_files_are_read_within_the_roots(ends, tmp_path):
    _, _, agent = ends
    (notes := tmp_path / "notes.txt").write_text("one\ntwo\n")
    (outside := tmp_path.with_suffix(".txt")).write_text("private")

    answer = await agent.request("fs/read_text_file", sessionId="s", path=str(notes), line=2)
    assert answer == {"content": "two\n"}
    with pytest.raises(PeerError):
        await agent.request("fs/read_text_file", sessionId="s", path=str(outside))


async def test_a_mode_is_a_config_option(ends):
    _, session, agent = ends
    agent.always("session/set_mode")
    await session.set_config("mode", "code")

    assert agent.heard("session/set_mode")[0]["modeId"] == session.state.config["mode"] == "code"


@pytest.mark.network
async def test_a_resume_with_replay_is_a_load(ends, tmp_path):
    connection, _, agent = ends
    resuming = asyncio.create_task(connection.resume_session("old", tmp_path))
    request = await agent.next("session/load")
    await say(agent, "Hi", "user_message_chunk", "old")
    await say(agent, "Hello", session_id="old")
    request.answer()

    assert [message.text for message in (await resuming).state.messages] == ["Hi", "Hello"]
