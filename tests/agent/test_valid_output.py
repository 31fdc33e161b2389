"""Neither a client's loose input nor an author's slip makes an agent send what is invalid."""

import pytest

import antiphon
from antiphon.protocol import v2
from tests.support.agents import wire_session


@pytest.mark.faulty_peer
@pytest.mark.rule("PROMPT-1", "PROMPT-4")
@pytest.mark.parametrize(
    ("uri", "echoed"),
    [
        ("file:///my notes/é%20[1].txt#L1", "file:///my%20notes/%C3%A9%20%5B1%5D.txt#L1"),
        ("file:///100%.txt", "file:///100%25.txt"),
        ("/notes.txt", "file:///notes.txt"),
        ("http://[::1]/a", "http://[::1]/a"),
    ],
)
async def test_a_loose_uri_is_mended_for_the_handler_and_the_echo(agent, tmp_path, uri, echoed):
    @agent.on_prompt
    async def reply(turn):
        await turn.say(turn.prompt.content[0].uri)

    prompt = [
        {"type": "resource_link", "name": "notes", "uri": uri, "icons": [{"src": uri}]},
        {"type": "resource", "resource": {"uri": uri, "text": "Notes"}},
        {"type": "image", "mimeType": "image/png", "data": "AAAA", "uri": uri},
    ]
    async with wire_session(agent, tmp_path) as wire:
        wire.ask("session/prompt", sessionId=wire.session_id, prompt=prompt)
        link, resource, image = (await wire.update("user_message"))["content"]
        assert {link["uri"], resource["resource"]["uri"], image["uri"]} == {echoed}
        assert (await wire.update("agent_message_chunk"))["content"]["text"] == echoed


@pytest.mark.faulty_peer
async def test_a_blob_that_is_no_base64_is_refused(agent, tmp_path):
    prompt = [{"type": "resource", "resource": {"uri": "file:///a", "blob": "not base64"}}]
    async with wire_session(agent, tmp_path) as wire:
        error = await wire.error("session/prompt", sessionId=wire.session_id, prompt=prompt)
    assert (error["code"], "prompt[0]" in error["message"]) == (-32602, True)


@pytest.mark.parametrize(
    ("field", "mistake"),
    [
        ("title", lambda turn: antiphon.Agent("a", title=5)),
        ("description", lambda turn: antiphon.Agent("a").command("go", None)),
        ("message_id", lambda turn: turn.message(7)),
        ("role", lambda turn: turn.message(role="assistant")),
        ("code", lambda turn: antiphon.RequestError("No such model", "gpt")),
        ("message", lambda turn: antiphon.RequestError(-32603, OSError())),
    ],
)
async def test_a_slip_is_named(agent, field, mistake):
    @agent.on_prompt
    async def reply(turn):
        with pytest.raises(antiphon.InvalidValue, match=field):
            mistake(turn)

    async with antiphon.connect(agent) as client:
        assert (await (await client.new_session()).prompt("go")).stop_reason == "end_turn"


async def test_an_error_whose_data_is_no_json_is_still_answered(agent):
    def fail(*_):
        cycle = []
        cycle.append(cycle)
        raise antiphon.RequestError(1, "Failed", cycle)

    agent.on("_fail")(fail)
    agent.on_prompt(lambda turn: fail())
    async with antiphon.connect(agent) as client:
        with pytest.raises(antiphon.RequestError, match="cannot be sent"):
            await client.request("_fail")
        assert (await (await client.new_session()).prompt("go")).stop_reason == "error"


@pytest.mark.rule("TOOL-2")
async def test_a_call_sent_by_hand_cannot_be_reopened(agent):
    @agent.on_prompt
    async def reply(turn):
        await turn.send(v2.ToolCallUpdate("call", title="Read", status="completed"))
        with pytest.raises(antiphon.InvalidValue, match="status"):
            await turn.send(v2.ToolCallUpdate("call", status="in_progress"))

    async with antiphon.connect(agent) as client:
        assert (await (await client.new_session()).prompt("go")).stop_reason == "end_turn"


@pytest.mark.rule("TOOL-1", "TOOL-3")
async def test_a_tool_call_works_without_a_block(agent):
    @agent.on_prompt
    async def reply(turn):
        await turn.tool("Updated").update(status="completed")
        await turn.tool("Shown").show("Output")
        await turn.tool("Asked").require("May I?")

    async with antiphon.connect(agent) as client:
        result = await (await client.new_session()).prompt("go")
    assert (result.stop_reason, [(call.title, call.status) for call in result.items]) == (
        "end_turn",
        [("Updated", "completed"), ("Shown", "cancelled"), ("Asked", "cancelled")],
    )
