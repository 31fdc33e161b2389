"""Each official client holds v1 conversations with the same agent, `showcase.py`."""

import asyncio

import pytest

from tests.support.puppets.control import contains
from tests.support.puppets.wire import Session, call, choose, in_order, said, text, update


@pytest.fixture
async def client(client_of_showcase):
    async with client_of_showcase(1) as puppet:
        files = {"fs": {"readTextFile": True, "writeTextFile": True}}
        answer = await puppet.request("initialize", protocolVersion=1, clientCapabilities=files)
        assert contains(answer, {"protocolVersion": 1, "agentCapabilities": {"loadSession": True}})
        yield puppet


@pytest.fixture
async def session(client, tmp_path):
    created = await client.request("session/new", cwd=str(tmp_path), mcpServers=[])
    return Session(client, created["sessionId"])


@pytest.mark.network
async def test_a_turn_is_streamed_and_loaded_again(session, tmp_path):
    assert await session.prompt("héllo 🙂") == {"stopReason": "end_turn"}
    in_order(session.read(), update("available_commands_update"), said("héllo 🙂"))

    await session.request("session/load", cwd=str(tmp_path), mcpServers=[])
    in_order(
        session.read(), update("user_message_chunk", content=text("héllo 🙂")), said("héllo 🙂")
    )


async def test_tools_show_diffs_and_output_once_allowed(client, session, tmp_path):
    await session.prompt("/edit")
    diff = {"path": str(tmp_path / "notes.txt"), "oldText": "hello\n", "newText": "goodbye\n"}
    in_order([item for each in session.read() for item in each.get("content", [])], diff)

    answer = asyncio.create_task(session.prompt("/run"))
    choose(await client.next("session/request_permission"), "allow_once")
    assert await answer == {"stopReason": "end_turn"}
    updates = session.read()
    in_order(updates, update("tool_call", title="Greet", kind="execute"), call(status="completed"))
    assert "héllo" in [u["content"] for u in updates if u.get("content")][-1][-1]["content"]["text"]


async def test_cancel_ends_a_turn_that_waits_for_permission(client, session):
    answer = asyncio.create_task(session.prompt("/run"))
    await client.next("session/request_permission")
    await session.cancel()

    assert await answer == {"stopReason": "cancelled"}
    in_order(session.read(), call(status="failed"))


async def test_a_mode_sets_the_config_option(client, tmp_path):
    created = await client.request("session/new", cwd=str(tmp_path), mcpServers=[])
    modes = {"currentModeId": "ask", "availableModes": [{"id": "ask"}, {"id": "code"}]}
    assert contains(created["modes"], modes)
    session = Session(client, created["sessionId"])

    await session.request("session/set_mode", modeId="code")
    await session.prompt("/config")
    in_order(session.read(), said("code False"))


@pytest.mark.stdio
async def test_files_are_read_and_written_through_the_editor(client, session, tmp_path):
    path = tmp_path / "notes.txt"
    answer = asyncio.create_task(session.prompt("/shout"))
    read = await client.next("fs/read_text_file")
    assert read.params["path"] == str(path)
    read.answer(content="unsaved")
    write = await client.next("fs/write_text_file")
    write.answer()

    assert await answer == {"stopReason": "end_turn"}
    assert contains(write.params, {"path": str(path), "content": "UNSAVED"})
    assert not path.exists()
