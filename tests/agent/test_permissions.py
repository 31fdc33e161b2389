"""Permission requests, from the handler to the client's policy and back."""

import asyncio

import pytest

import antiphon
from antiphon.protocol import v2
from tests.support.agents import first, forever, wire_session


@pytest.fixture(autouse=True)
def guarded(agent):
    @agent.on_prompt
    async def handler(turn):
        async with turn.tool("Tidy up", kind=turn.text) as tool:
            await tool.require("Delete the cache?", "It can be rebuilt.", remember="tidying")
            await turn.say("ran")


async def ask_user(permission):
    return permission.options[0]


@pytest.mark.rule("PERM-4", "SEC-5", "TOOL-3")
@pytest.mark.parametrize(
    ("policy", "allowed"),
    [
        (None, False),
        (antiphon.allow_all, True),
        (antiphon.allow("read", "delete"), True),
        (antiphon.allow("read"), False),
        (antiphon.allow("read", otherwise=ask_user), True),
        (lambda permission: None, False),
        (lambda permission: "allow", False),
        (lambda permission: 1 / 0, False),
    ],
)
async def test_policies(agent, connect, tmp_path, policy, allowed):
    async with connect(agent, **({"on_permission": policy} if policy else {})) as client:
        result = await (await client.new_session(tmp_path)).prompt("delete")
    assert (result.text, result.stop_reason) == ("ran" if allowed else "", "end_turn")
    assert result.items[0].status in (["completed"] if allowed else ["cancelled", "failed"])


@pytest.mark.rule("PERM-1", "PERM-3", "STATE-3")
@pytest.mark.parametrize(
    "answer",
    [
        {"result": {"outcome": {"outcome": "selected", "optionId": "reject"}}},
        {"result": {"outcome": {"outcome": "selected", "optionId": "never-offered"}}},
        {"result": {"outcome": {"outcome": "cancelled"}}},
        {"result": {"outcome": {"outcome": "_approved", "optionId": "allow"}}},
        {"result": {"outcome": "selected"}},
        {"error": {"code": -32601, "message": "Method not found"}},
    ],
)
@pytest.mark.faulty_peer
async def test_only_an_offered_allow_option_is_approval(agent, tmp_path, answer):
    async with wire_session(agent, tmp_path) as wire:
        wire.prompt("delete")
        request = await wire.expect("session/request_permission")
        wire.send(id=request["id"], **answer)
        assert (await wire.idle())["stopReason"] == "end_turn"
    params = request["params"]
    assert (params["title"], params["description"]) == ("Delete the cache?", "It can be rebuilt.")
    assert set(params["subject"]["toolCall"]) == {"toolCallId", "title", "kind"}
    assert wire.outline()[3:] == [
        "tool_call_update",
        "requires_action",
        "session/request_permission",
        "running",
        "tool_call_update",
        "idle",
    ]


@pytest.mark.rule("PERM-5")
async def test_the_agent_remembers_allow_always_for_the_session(agent, connect, tmp_path):
    asked = []

    def always(permission):
        asked.append(permission.session)
        return next(option for option in permission.options if option.kind == "allow_always")

    async with connect(agent, on_permission=always) as client:
        sessions = [await client.new_session(tmp_path) for _ in range(2)]
        assert [(await session.prompt("edit")).text for session in sessions * 2] == ["ran"] * 4
    assert asked == sessions


async def test_commands_and_custom_subjects(agent, tmp_path):
    deploy = v2.UnknownPermissionSubject("_deploy", {"to": "production"})
    options = [v2.PermissionOption("go", "Go", "allow_once")]
    asked = []

    @agent.on_prompt
    async def handler(turn):
        async with turn.tool("Test", kind="read") as tool:
            await tool.require("Run it?", command=["pytest", "a b"])
        await turn.say(str(await turn.choose("Deploy?", options, subject=deploy)))

    def policy(permission):
        asked.append((permission.kind, permission.subject))
        return antiphon.allow("execute", "other")(permission)

    async with antiphon.connect(agent, on_permission=policy) as client:
        result = await (await client.new_session(tmp_path)).prompt("go")
    command = v2.CommandSubject("pytest 'a b'", str(tmp_path), result.items[0].id)
    assert asked == [("execute", command), (None, deploy)]
    assert result.text == "None"


async def test_other_sessions_are_served_while_one_waits(agent, connect, tmp_path):
    answer = asyncio.Event()

    async def policy(permission):
        return permission.kind == "read" or await answer.wait()

    async with connect(agent, on_permission=policy) as client:
        waiting, other = await client.new_session(tmp_path), await client.new_session(tmp_path)
        prompt = waiting.prompt("edit")
        await first(prompt, v2.StateUpdate, state="requires_action")
        assert (await other.prompt("read")).text == "ran"
        answer.set()
        assert (await prompt).text == "ran"


@pytest.mark.rule("CANCEL-5", "STATE-9")
async def test_cancel_needs_no_answer_and_a_late_one_is_ignored(agent, tmp_path):
    async with wire_session(agent, tmp_path) as wire:
        wire.prompt("edit")
        request = await wire.expect("session/request_permission")
        wire.notify("session/cancel", sessionId=wire.session_id)
        assert (await wire.expect("$/cancel_request"))["params"] == {"requestId": request["id"]}
        assert (await wire.idle())["stopReason"] == "cancelled"
        wire.reply(request, outcome={"outcome": "selected", "optionId": "allow"})
        wire.prompt("edit")
        await wire.expect("session/request_permission")
    assert "agent_message_chunk" not in wire.outline()


@pytest.mark.rule("CANCEL-6")
async def test_a_withdrawn_request_is_dismissed(agent, connect, tmp_path):
    asked, dismissed = asyncio.Event(), asyncio.Event()

    async def policy(permission):
        asked.set()
        try:
            await forever()
        finally:
            dismissed.set()

    async with connect(agent, on_permission=policy) as client:
        prompt = (await client.new_session(tmp_path)).prompt("edit")
        await asked.wait()
        assert (await prompt.cancel()).stop_reason == "cancelled"
        await dismissed.wait()


@pytest.mark.rule("STATE-3")
async def test_requires_action_waits_for_the_other_tools(agent, tmp_path):
    finish_reading = asyncio.Event()

    @agent.on_prompt
    async def handler(turn):
        async def read():
            async with turn.tool("Read"):
                await finish_reading.wait()

        async def edit():
            async with turn.tool("Edit") as tool:
                await tool.require("Edit?")

        async with asyncio.TaskGroup() as group:
            group.create_task(read())
            group.create_task(edit())

    async with wire_session(agent, tmp_path) as wire:
        wire.prompt("go")
        request = await wire.expect("session/request_permission")
        assert "requires_action" not in wire.outline()
        finish_reading.set()
        await wire.update("state_update", state="requires_action")
        wire.reply(request, outcome={"outcome": "cancelled"})
        assert (await wire.idle())["stopReason"] == "end_turn"
