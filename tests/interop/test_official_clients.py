"""Each official client holds v2 conversations with an Antiphon agent, `showcase.py`."""

import asyncio
from base64 import b64decode

import pytest

from tests.support.puppets.control import PeerError, contains
from tests.support.puppets.wire import (
    INFO,
    Session,
    call,
    choose,
    idle,
    in_order,
    said,
    state,
    text,
    update,
)

CAPABILITIES = {"elicitation": {"form": {}, "url": {}}}


@pytest.fixture
async def client(client_of_showcase):
    async with client_of_showcase(2) as puppet:
        await puppet.request("initialize", protocolVersion=2, info=INFO, capabilities=CAPABILITIES)
        yield puppet


@pytest.fixture
async def session(client, tmp_path):
    created = await client.request("session/new", cwd=str(tmp_path))
    return Session(client, created["sessionId"])


async def code_of(request):
    with pytest.raises(PeerError) as caught:
        await request
    return caught.value.code


@pytest.mark.network
async def test_work_goes_beyond_the_turn(client, session):
    answer = await session.prompt("héllo 🙂")
    echo = update("user_message", messageId=answer["messageId"], content=[text("héllo 🙂")])
    in_order(await session.until(idle()), echo, state("running"), said("héllo 🙂"))

    await session.prompt("/steer")
    await session.until(said("Listening"))
    await session.prompt("left")
    in_order(await session.until(state("idle")), update("user_message"), said("Going left"), idle())

    await session.prompt("/run")
    request = await client.next("session/request_permission")
    held = asyncio.create_task(session.prompt("next"))
    await client.until(
        lambda: client.events("frame", message={"params": {"prompt": [text("next")]}})
    )
    choose(request, "allow_once")
    first = await session.until(idle())
    in_order(first, state("running"), state("requires_action"), state("running"), idle())
    echo = update("user_message", messageId=(await held)["messageId"])
    in_order(await session.until(idle()), echo, said("next"))

    await session.prompt("/run")
    request = await client.next("session/request_permission")
    await session.cancel()
    await request.withdrawn()
    in_order(await session.until(state("idle")), call(status="cancelled"), idle("cancelled"))


async def test_items_are_streamed_replaced_and_redacted_by_id(session):
    updates = await session.turn("/revise")

    _, draft = in_order(updates, update("agent_thought_chunk", content=text("Hm")), said("Draft"))
    message = update("agent_message", messageId=draft["messageId"])
    _, redaction = in_order(updates, message | {"content": [text("Final")]}, message)
    assert not redaction["content"]


async def test_permission_decides_whether_a_command_runs(client, session):
    await session.prompt("/run")
    request = await client.next("session/request_permission")
    assert contains(request.params, {"title": "Greet?", "description": "Prints a line"})
    choose(request, "allow_once")
    updates = await session.until(idle())

    started, exited, _ = in_order(
        updates,
        call(title="Greet", kind="execute"),
        update("terminal_update", exitStatus={"exitCode": 0}),
        call(status="completed"),
    )
    subject = {"type": "tool_call", "toolCall": {"toolCallId": started["toolCallId"]}}
    assert contains(request.params["subject"], subject)
    chunk = update("terminal_output_chunk", terminalId=exited["terminalId"])
    output = b"".join(b64decode(each["data"]) for each in updates if contains(each, chunk))
    assert output.decode().strip() == "héllo"

    await session.prompt("/run")
    choose(await client.next("session/request_permission"), "reject_once")
    updates = await session.until(idle())
    in_order(updates, call(status="cancelled"))
    assert not any(contains(each, update("terminal_update")) for each in updates)

    await session.prompt("/ask")
    for subject in {"type": "command", "command": "make"}, {"type": "_acme/deploy", "to": "prod"}:
        request = await client.next("session/request_permission")
        assert contains(request.params["subject"], subject)
        request.answer(outcome={"outcome": "selected", "optionId": "never offered"})
    in_order(await session.until(idle()), said("Refused"), said("Refused"))


async def test_every_kind_of_change_arrives_as_a_diff(session, tmp_path):
    (shown,) = in_order(await session.turn("/edit"), update("tool_call_content_chunk"))

    changes = [(c["operation"], c.get("fileType")) for c in shown["content"]["changes"]]
    assert changes == [
        ("modify", "text"),
        ("add", "text"),
        ("delete", "text"),
        ("move", None),
        ("copy", None),
        ("add", "binary"),
        ("add", "directory"),
        ("add", "symlink"),
    ]
    notes = tmp_path / "notes.txt"
    assert f"+++ {notes}\n@@ -1,1 +1,1 @@\n-hello\n+goodbye\n" in shown["content"]["patch"]["text"]


async def test_extensions_pass_both_ways(client, session):
    assert await client.request("_acme/add", a=2, b=3) == {"sum": 5}
    assert await code_of(client.request("_acme/missing")) == -32601

    block = {"type": "_acme/sketch", "strokes": [1, 2]}
    await session.request("session/prompt", prompt=[text("/extend")], _meta={"acme/trace": 1})
    request = await client.next("_acme/add")
    assert request.params == {"a": 1, "b": 2}
    request.answer(sum=3)
    in_order(
        await session.until(idle()),
        update("_acme/progress", done=3),
        update("agent_message_chunk", content=block, _meta={"acme/trace": 1}),
    )


@pytest.mark.network
async def test_sessions_are_titled_listed_resumed_closed_and_deleted(client, session, tmp_path):
    cwd = str(tmp_path)
    answer = await session.prompt("remember", idempotencyKey="once")
    await session.until(idle())
    assert await session.request("session/set_title", title="Notes") == {"title": "Notes"}
    listed = await client.request("session/list", cwd=cwd)
    assert contains(listed["sessions"], [{"sessionId": session.id, "cwd": cwd, "title": "Notes"}])

    await session.request("session/close")
    assert await code_of(session.prompt("anyone?")) == -32002
    session.read()
    await session.request("session/resume", cwd=cwd)
    assert {u["sessionUpdate"] for u in session.read()} == {"session_info_update", "state_update"}

    await session.request("session/resume", cwd=cwd, replayFrom={"type": "start"})
    in_order(
        session.read(),
        update("user_message", messageId=answer["messageId"], content=[text("remember")]),
        update("agent_message", content=[text("remember")]),
        update("replay_complete"),
        state("idle"),
    )
    assert await session.prompt("remember", idempotencyKey="once") == answer
    assert session.read() == []

    await session.request("session/delete")
    assert (await client.request("session/list"))["sessions"] == []
    assert await code_of(session.request("session/resume", cwd=cwd)) == -32002


async def test_login_and_logout(client_of_showcase, tmp_path):
    async with client_of_showcase(2, "--login") as client:
        agent = await client.request("initialize", protocolVersion=2, info=INFO)
        assert contains(agent["authMethods"], [{"type": "agent", "methodId": "badge"}])
        assert await code_of(client.request("session/new", cwd=str(tmp_path))) == -32000

        await client.request("auth/login", methodId="badge")
        assert (await client.request("auth/status"))["state"] == "authenticated"
        await client.request("session/new", cwd=str(tmp_path))
        await client.request("auth/logout")
        assert (await client.request("auth/status"))["state"] == "unauthenticated"


@pytest.mark.stdio
async def test_a_terminal_login_is_offered_to_a_client_that_can_run_it(client_of_showcase):
    async with client_of_showcase(2, "--login") as client:
        able = {"auth": {"terminal": {}}}
        agent = await client.request("initialize", protocolVersion=2, info=INFO, capabilities=able)
        how = {"args": ["--sign-in"], "env": [{"name": "REALM", "value": "test"}]}
        assert contains(agent["authMethods"][1], {"type": "terminal", "methodId": "key", **how})
        assert await code_of(client.request("auth/login", methodId="key")) == -32602


async def test_setup_config_options_and_commands(client, tmp_path):
    created = await client.request(
        "session/new",
        cwd=str(tmp_path),
        additionalDirectories=[str(tmp_path.parent)],
        mcpServers=[{"type": "http", "name": "docs", "url": "http://127.0.0.1/mcp"}],
        systemPrompt={"mode": "override", "content": [text("Be brief")]},
    )
    session = Session(client, created["sessionId"])
    in_order(await session.turn("/setup"), said(f"Be brief docs {tmp_path.parent}"))
    in_order(created["availableCommands"], {"type": "command", "name": "config"})
    assert [option["currentValue"] for option in created["configOptions"]] == ["ask", False]
    setter = "session/set_config_option"
    await session.request(setter, configId="mode", type="id", value="code")
    changed = await session.request(setter, configId="terse", type="boolean", value=True)
    assert [option["currentValue"] for option in changed["configOptions"]] == ["code", True]
    assert await code_of(session.request(setter, configId="mode", type="id", value="x")) == -32602
    in_order(await session.turn("/config"), said("code True"))


async def test_plans_usage_notices_and_compaction(session):
    in_order(
        await session.turn("/report"),
        update("plan_update", plan={"entries": [{"content": "Look", "status": "pending"}]}),
        update("plan_update", plan={"entries": [{"status": "completed"}]}),
        update("plan_removed"),
        update("usage_update", used=10, size=100, cost={"amount": 0.5, "currency": "USD"}),
        update("notice", severity="warning", title="Nearly full"),
        update("compaction_summary_chunk", content=text("In short")),
        update("compaction_update", status="completed"),
    )


async def test_elicitation_by_form_and_by_url(client, session):
    await session.prompt("/form")
    request = await client.next("elicitation/create")
    fields = {"name": {"type": "string"}, "copies": {"type": "integer", "default": 1}}
    assert contains(request.params["requestedSchema"], {"properties": fields, "required": ["name"]})
    request.answer(action="accept", content={"name": "Ada", "copies": 2})
    in_order(await session.until(idle()), said("Order(name='Ada', copies=2)"))

    await session.prompt("/visit")
    request = await client.next("elicitation/create")
    assert contains(request.params, {"mode": "url", "url": "https://example.com/consent"})
    request.answer(action="accept")
    completed = await client.next("elicitation/complete")
    assert completed["elicitationId"] == request.params["elicitationId"]
    await session.until(idle())


async def test_background_work_outlives_the_turn_until_it_is_cancelled(session):
    *_, ending = await session.turn("/watch")
    (work,) = ending["background"]
    await session.request("tool_call/cancel", toolCallId=work["toolCallId"])
    updates = await session.until(state("idle", background=[]))
    in_order(updates, call(toolCallId=work["toolCallId"], status="cancelled"))

    await session.prompt("/serve")
    updates = await session.until(state("idle", background=[{"type": "terminal"}]))
    terminal_id = updates[-1]["background"][0]["terminalId"]
    await session.request("terminal/cancel", terminalId=terminal_id)
    await session.until(update("terminal_update", terminalId=terminal_id, exitStatus={}))


@pytest.mark.network
async def test_a_subagent_is_a_child_session(client, session):
    (announced,) = in_order(
        await session.turn("/delegate"), update("subagent_update", title="Scout")
    )

    child = Session(client, announced["sessionId"])
    in_order(await child.until(state("idle")), state("running"), said("Found it"), idle())
