"""Turns through `antiphon bridge`, between real processes."""

import asyncio
import json
import os
import signal

import pytest

import antiphon
from antiphon.protocol import v2
from tests.support.agents import first
from tests.support.wire import INFO, update_in, wire_to_process

only_v2_agent = pytest.mark.parametrize("behind", [2], indirect=True)
only_v1_agent = pytest.mark.parametrize("behind", [1], indirect=True)


async def test_a_conversation_crosses_in_every_pairing(connect, behind, tmp_path):
    async with connect(behind.bridge_to(), on_permission=antiphon.allow_all) as agent:
        assert agent.info.name == "antiphon-demo"
        session = await agent.new_session(tmp_path)
        assert "stream" in [command.name for command in await commands_of(session)]
        assert (await session.prompt("/stream 1000")).text.split() == [*map(str, range(1, 1001))]

        assert (await session.prompt("/write note.txt hello")).stop_reason == "end_turn"
        assert (tmp_path / "note.txt").read_text() == "hello\n"
        assert "3 words" in (await session.prompt("/delegate one two three")).text

        sleeping = session.prompt("/sleep 60")
        await first(sleeping, v2.ToolCallUpdate)
        assert (await sleeping.cancel()).stop_reason == "cancelled"

        prompts = [session.prompt(text) for text in ("/sleep 0.1", "second", "third")]
        assert [(await prompt).text for prompt in prompts][1:] == ["second", "third"]


async def commands_of(session):
    await session.prompt("hello")
    return session.state.commands


@only_v2_agent
@pytest.mark.rule("PROMPT-7")
async def test_a_v2_agent_gets_a_prompt_at_once_and_can_be_steered(behind, tmp_path):
    async with antiphon.connect(behind.bridge_to(), v2=True) as agent:
        session = await agent.new_session(tmp_path)
        listening = session.prompt("/listen")
        await first(listening, v2.AgentMessageChunk)
        session.prompt("turn left")
        assert "Heard in the same turn: turn left" in (await listening).text


@only_v2_agent
async def test_a_v1_client_sees_the_chunk_then_the_reply_and_no_state(behind, tmp_path):
    async with wire_to_process(*behind.bridge()[1:]) as wire:
        await wire.call("initialize", protocolVersion=1, clientInfo=INFO)
        session = await wire.call("session/new", cwd=str(tmp_path), mcpServers=[])
        wire.session_id, start = session["sessionId"], len(wire.seen)
        response = await wire.response(wire.prompt("hello"))
        assert response["result"] == {"stopReason": "end_turn"}
        assert wire.outline(start) == ["agent_message_chunk", "response"]


@only_v2_agent
@pytest.mark.rule("KEY-5", "EXT-3")
@pytest.mark.breaks("EXT-2")
async def test_ids_keys_and_bytes_are_kept_but_for_what_stdio_forbids(behind, tmp_path):
    start = b'{"jsonrpc":"2.0", "method":"session/update","params":{"sessionId":"SESSION",'
    chunk = b'"update":{"sessionUpdate":"usage_update","used":1,"next":"%s"}}}'
    frames = []
    async with wire_to_process(*behind.bridge()[1:]) as wire:
        receive = wire.frames_received
        wire.frames_received = lambda batch: (frames.extend(batch), receive(batch))
        await wire.initialize()
        session_id = await wire.new_session(tmp_path)

        async def relayed(line):
            asked = wire.prompt(f"raw {line.hex()}", idempotencyKey=f"key-{len(frames)}")
            assert (await wire.idle())["future"] == "kept"
            assert (await wire.response(asked))["result"]["messageId"].startswith("asked-")
            frame = next(frame for frame in reversed(frames) if b'"next"' in frame)
            return frame.replace(session_id.encode(), b"SESSION")

        clean = start + chunk % "é\\u00e9".encode()
        assert await relayed(clean) == clean
        assert await relayed(start + b"\r" + chunk % b"a" + b"\r") == start + chunk % b"a"
        assert await relayed(start + chunk % b"\xc3(") == start + chunk % "\ufffd(".encode()
        await relayed(start + b'"update":{"sessionUpdate":"_weather","next":[1]}}}')
        assert {"sessionUpdate": "_weather", "next": [1]} in map(update_in, wire.seen)
    assert all(p["idempotencyKey"].startswith("key-") for p in behind.heard("session/prompt"))


@pytest.mark.rule("KEY-3")
async def test_a_key_outlives_the_bridge_whatever_the_agent_keeps(behind, tmp_path):
    async with wire_to_process(*behind.bridge("forgetful")[1:]) as wire:
        await wire.initialize()
        session_id = await wire.new_session(tmp_path)
        answer = await wire.response(wire.prompt("once", idempotencyKey="k"))
        await wire.idle()
        os.kill(wire.transport.pid, signal.SIGKILL)
    async with antiphon.connect(behind.bridge("forgetful"), v2=True) as agent:
        session = await agent.resume_session(session_id, tmp_path)
        assert [message.text for message in session.state.messages] == ["once", "once"]
        assert session.state.status.stop_reason == "end_turn"
        assert (await session.prompt("once", key="k")).message_id == answer["result"]["messageId"]
    assert len(behind.heard("session/prompt")) == 1


@only_v1_agent
async def test_unsaved_buffers_reach_the_agent_only_from_an_editor_that_offers_them(
    behind, tmp_path
):
    question = json.dumps(["fs/read_text_file", {"path": str(tmp_path / "a.txt")}])
    (tmp_path / "a.txt").write_text("on disk")
    async with wire_to_process(*behind.bridge()[1:]) as wire:
        await wire.call(
            "initialize", protocolVersion=1, clientCapabilities={"fs": {"readTextFile": True}}
        )
        session = await wire.call("session/new", cwd=str(tmp_path), mcpServers=[])
        wire.session_id = session["sessionId"]
        wire.prompt(f"ask {question}")
        wire.reply(await wire.expect("fs/read_text_file"), content="unsaved")
        assert "unsaved" in (await wire.update("agent_message_chunk"))["content"]["text"]
    async with antiphon.connect(behind.bridge(), v2=False) as agent:
        result = await (await agent.new_session(tmp_path)).prompt(f"ask {question}")
        assert json.loads(result.text)["code"] == -32601
    offers = [offer["clientCapabilities"]["fs"] for offer in behind.heard("initialize")]
    assert [offer["readTextFile"] for offer in offers] == [True, False]


@only_v2_agent
@pytest.mark.rule("PERM-2")
async def test_a_tool_call_named_only_by_a_permission_request_is_replayed(behind, tmp_path):
    subject = {"type": "tool_call", "toolCall": {"toolCallId": "t", "title": "Dig"}}
    options = [{"optionId": "yes", "name": "Yes", "kind": "allow_once"}]
    params = {"title": "Dig?", "subject": subject, "options": options}
    async with antiphon.connect(
        behind.bridge(), v2=True, on_permission=antiphon.allow_all
    ) as agent:
        session = await agent.new_session(tmp_path)
        result = await session.prompt(f"ask {json.dumps(['session/request_permission', params])}")
        assert json.loads(result.text)["outcome"]["optionId"] == "yes"
        replayed = await agent.resume_session(session.id, tmp_path)
        assert replayed.state.tool_calls["t"].title == "Dig"


async def test_a_client_that_stops_reading_slows_the_agent_down(behind, tmp_path):
    async with wire_to_process(*behind.bridge()[1:]) as wire:
        await wire.initialize()
        await wire.new_session(tmp_path)
        wire.prompt("flood 200")
        await wire.update("agent_message_chunk")
        wire.transport.pause_reading()
        before, sent = None, ""
        while before != sent or not sent:  # until the agent stands still
            await asyncio.sleep(0.2)
            before, sent = sent, (tmp_path / "sent").read_text()
        assert int(sent) < 100
        wire.transport.resume_reading()
        assert (await wire.idle())["stopReason"] == "end_turn"
        assert wire.outline().count("agent_message_chunk") == 200
