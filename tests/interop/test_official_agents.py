"""Antiphon's client holds v2 conversations with an agent on each official SDK."""

import asyncio
from base64 import b64encode
from dataclasses import dataclass

import pytest

import antiphon
from antiphon.protocol import v2
from tests.support.puppets.control import contains, official_agent
from tests.support.puppets.wire import (
    INFO,
    OPTIONS,
    Session,
    call,
    idle,
    said,
    state,
    text,
    update,
)

AGENT = {
    "protocolVersion": 2,
    "info": INFO,
    "capabilities": {
        "session": {
            "delete": {},
            "title": {},
            "additionalDirectories": {},
            "mcp": {"stdio": {}},
            "systemPrompt": {"mode": {"override": {}}},
        },
        "auth": {"status": {}},
    },
    "authMethods": [{"type": "agent", "methodId": "badge", "name": "Show a badge"}],
}


@dataclass
class Terms:
    a: int
    b: int


ADD = antiphon.Method("_acme/add", Terms, dict)


def answer_question(question):
    return {"name": "Ada"} if question.url is None else True


@pytest.fixture
async def ends(connect_to_official):
    async with connect_to_official(
        AGENT,
        on_permission=antiphon.allow("execute"),
        on_question=answer_question,
        handlers={ADD: lambda terms: {"sum": terms.a + terms.b}},
    ) as (connection, agent):
        agent.always("session/new", sessionId="s")
        yield await connection.new_session("/project"), Session(agent, "s"), connection


async def insert(theirs, message_id):
    """Take the next prompt into the conversation, and return its params."""
    request = await theirs.puppet.next("session/prompt")
    await theirs.send(
        update("user_message", messageId=message_id, content=request.params["prompt"])
    )
    request.answer(messageId=message_id)
    return request.params


async def turn(ours, theirs, *updates):
    prompt = ours.prompt("go")
    await insert(theirs, f"u{len(ours.state.user_messages)}")
    await theirs.send(state("running"), *updates, idle())
    seen = [each async for each in prompt]
    assert (await prompt).stop_reason == "end_turn"
    return seen


async def test_work_goes_beyond_the_turn(ends):
    ours, theirs, _ = ends
    first = ours.prompt("héllo 🙂")
    params = await insert(theirs, "u1")
    assert params["prompt"] == [text("héllo 🙂")]
    await theirs.send(state("running"), said("Going ", messageId="m1"))
    steering = ours.prompt("left")
    assert (await insert(theirs, "u2"))["idempotencyKey"] != params["idempotencyKey"]
    await theirs.send(said("left", messageId="m1"), idle("max_tokens"))
    assert ((await first).text, (await steering).stop_reason) == ("Going left", "max_tokens")

    await theirs.send(said("Unasked", messageId="m2"))
    assert await anext(ours.updates()) == v2.AgentMessageChunk("m2", v2.TextContent("Unasked"))

    cancelled = ours.prompt("wait")
    await insert(theirs, "u3")
    await theirs.send(state("running"), state("requires_action"))
    cancelled.cancel()
    assert await theirs.puppet.next("session/cancel") == {"sessionId": "s"}
    await theirs.send(idle("cancelled"))
    assert (await cancelled).stop_reason == "cancelled"


async def test_items_are_patched_by_id(ends):
    ours, theirs, _ = ends
    output = "héllo".encode()
    changes = [
        {"operation": "modify", "path": "/project/a", "fileType": "text"},
        {"operation": "move", "oldPath": "/project/b", "path": "/project/c"},
    ]
    patch = {"format": "git_patch", "text": "diff --git /project/a /project/a\n"}
    diff = {"type": "diff", "changes": changes, "patch": patch}
    await turn(
        ours,
        theirs,
        update("agent_thought_chunk", messageId="m1", content=text("Hm")),
        said("Draft", messageId="m1"),
        said("Secret", messageId="m2"),
        update("agent_message", messageId="m1", content=[text("Final")]),
        update("agent_message", messageId="m2", content=None),
        call(toolCallId="c", title="Edit", kind="edit", rawInput={"path": "a"}),
        update("tool_call_content_chunk", toolCallId="c", content=diff),
        call(toolCallId="c", status="completed", rawInput=None),
        update("terminal_update", terminalId="t", command="greet"),
        *(
            update("terminal_output_chunk", terminalId="t", data=b64encode(half).decode())
            for half in (output[:2], output[2:])
        ),
        update("terminal_update", terminalId="t", exitStatus={"exitCode": 3}),
    )

    assert [message.text for message in ours.state.messages] == ["go", "Final", ""]
    assert ours.state.thoughts["m1"].text == "Hm"
    edit, terminal = ours.state.tool_calls["c"], ours.state.terminals["t"]
    assert (edit.title, edit.status, edit.raw_input) == ("Edit", "completed", None)
    changed = [v2.FileModified("/project/a", "text"), v2.FileMoved("/project/b", "/project/c")]
    assert edit.content == [v2.Diff(changed, v2.DiffPatch(**patch))]
    assert (terminal.text, terminal.exit_status.exit_code) == ("héllo", 3)


@pytest.mark.network
async def test_permissions_and_questions_are_answered(ends):
    ours, theirs, _ = ends
    for subject, expected in [
        ({"type": "tool_call", "toolCall": {"toolCallId": "c1", "kind": "execute"}}, "yes"),
        ({"type": "tool_call", "toolCall": {"toolCallId": "c2", "kind": "delete"}}, "no"),
        ({"type": "command", "command": "make", "cwd": "/project"}, "yes"),
        ({"type": "_acme/deploy", "to": "prod"}, "no"),
    ]:
        answer = await theirs.request(
            "session/request_permission", title="May I?", subject=subject, options=OPTIONS
        )
        assert answer == {"outcome": {"outcome": "selected", "optionId": expected}}
    assert list(ours.state.tool_calls) == ["c1", "c2"]

    (initialize,) = theirs.puppet.heard("initialize")
    assert contains(initialize["capabilities"], {"elicitation": {"form": {}, "url": {}}})
    form = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
    answer = await theirs.request(
        "elicitation/create", mode="form", message="Who?", requestedSchema=form
    )
    assert answer == {"action": "accept", "content": {"name": "Ada"}}
    link = {"elicitationId": "e", "url": "https://example.com/consent"}
    answer = await theirs.request("elicitation/create", mode="url", message="Consent", **link)
    assert answer == {"action": "accept"}


async def test_extensions_pass_both_ways(ends):
    ours, theirs, connection = ends
    assert await theirs.puppet.request("_acme/add", a=1, b=2) == {"sum": 3}
    theirs.puppet.always("_acme/add", sum=5)
    assert await connection.request(ADD, Terms(2, 3)) == {"sum": 5}

    sketch = v2.UnknownContentBlock("_acme/sketch", {"strokes": [1, 2]})
    prompt = ours.prompt(sketch, meta={"acme/trace": 1})
    assert (await insert(theirs, "u"))["_meta"] == {"acme/trace": 1}
    await theirs.send(state("running"), update("_acme/progress", done=3), idle("_acme/tired"))

    assert v2.UnknownUpdate("_acme/progress", {"done": 3}) in [each async for each in prompt]
    assert (await prompt).stop_reason == "_acme/tired"
    assert ours.state.user_messages["u"].content == [sketch]


@pytest.mark.network
async def test_sessions_are_titled_listed_resumed_closed_and_deleted(ends):
    ours, theirs, connection = ends
    agent = theirs.puppet
    agent.always("session/set_title", title="Notes")
    assert await ours.set_title(" Notes ") == ours.state.title == "Notes"
    agent.always("session/close")
    await ours.close()

    async def listed():
        return [info.session_id async for info in connection.list_sessions("/project")]

    listing = asyncio.create_task(listed())
    page = await agent.next("session/list")
    page.answer(sessions=[{"sessionId": "s", "cwd": "/project"}], nextCursor="more")
    page = await agent.next("session/list")
    assert contains(page.params, {"cwd": "/project", "cursor": "more"})
    page.answer(sessions=[{"sessionId": "other", "cwd": "/project"}])
    assert await listing == ["s", "other"]

    servers = [v2.StdioMcpServer("files", "/bin/files")]
    resuming = asyncio.create_task(
        connection.resume_session(
            "s", "/project", mcp_servers=servers, additional_directories=["/"]
        )
    )
    request = await agent.next("session/resume")
    assert request.params["replayFrom"] == {"type": "start"}
    earlier = update("agent_message", messageId="m", content=[text("Earlier")])
    await theirs.send(earlier, update("replay_complete"), state("idle"))
    request.answer()
    assert [message.text for message in (await resuming).state.messages] == ["Earlier"]

    resuming = asyncio.create_task(connection.resume_session("other", "/project", replay=False))
    request = await agent.next("session/resume")
    assert not request.params.get("replayFrom")
    await Session(agent, "other").send(state("running"))
    request.answer()
    assert (await resuming).state.busy

    agent.always("session/new", sessionId="third")
    await connection.new_session("/project", system_prompt="Be brief")
    assert agent.heard("session/new")[-1]["systemPrompt"]["content"] == [text("Be brief")]

    agent.always("session/delete")
    await connection.delete_session("s")
    assert agent.heard("session/delete") == [{"sessionId": "s"}]


async def test_login_options_commands_plans_usage_notices_and_compaction(ends):
    ours, theirs, connection = ends
    agent = theirs.puppet
    agent.always("auth/login")
    agent.always("auth/status", state="authenticated", accounts=[{"label": "Ada"}])
    agent.always("auth/logout")
    await connection.login("badge")
    assert (await connection.auth_status()).accounts == [v2.AuthAccount("Ada")]
    await connection.logout()
    await agent.notify("auth/status_update", state="unauthenticated")

    choices = [{"value": mode, "name": mode} for mode in ("ask", "code")]
    mode = {"type": "select", "configId": "mode", "name": "Mode", "options": choices}
    terse = {"type": "boolean", "configId": "terse", "name": "Terse", "currentValue": False}
    command = {"type": "command", "name": "test", "description": "Run the tests"}
    entry = {"content": "Look", "priority": "high", "status": "pending"}
    seen = await turn(
        ours,
        theirs,
        update("config_option_update", configOptions=[mode | {"currentValue": "ask"}, terse]),
        update("available_commands_update", availableCommands=[command]),
        update("plan_update", plan={"type": "items", "planId": "a", "entries": [entry]}),
        update("plan_update", plan={"type": "markdown", "planId": "b", "content": "# Plan"}),
        update("plan_removed", planId="b"),
        update("usage_update", used=10, size=100, cost={"amount": 0.5, "currency": "USD"}),
        update("notice", severity="warning", title="Nearly full"),
        update("compaction_update", compactionId="k"),
        update("compaction_summary_chunk", compactionId="k", content=text("In short")),
        update("compaction_update", compactionId="k", status="completed"),
    )
    assert connection.last_auth_status.state == "unauthenticated"
    assert ours.state.commands == [v2.Command("test", "Run the tests")]
    assert ours.state.plans == {"a": v2.PlanItems("a", [v2.PlanEntry(**entry)])}
    assert (ours.state.usage.used, ours.state.usage.cost) == (10, v2.Cost(0.5, "USD"))
    assert v2.Notice("warning", "Nearly full") in seen
    assert ours.state.compactions["k"].summary.text == "In short"

    setter = "session/set_config_option"
    agent.always(setter, configOptions=[mode | {"currentValue": "code"}, terse])
    await ours.set_config("mode", "code")
    await ours.set_config("terse", True)
    assert contains(agent.heard(setter), [{"value": "code"}, {"value": True}])
    assert ours.state.config == {"mode": "code", "terse": False}


@pytest.mark.network
async def test_background_work_and_subagents_are_watched_and_cancelled(ends):
    ours, theirs, _ = ends
    agent, stoppable = theirs.puppet, {"cancel": {}}
    await turn(
        ours,
        theirs,
        call(toolCallId="c", title="Watch", status="in_progress", capabilities=stoppable),
        update("terminal_update", terminalId="t", command="serve", capabilities=stoppable),
        update("subagent_update", sessionId="child", title="Scout", capabilities=stoppable),
    )
    work = [{"type": "tool_call", "toolCallId": "c"}, {"type": "terminal", "terminalId": "t"}]
    await theirs.send(state("idle", background=work))
    listed = [v2.BackgroundToolCall("c"), v2.BackgroundTerminal("t")]
    assert (await anext(ours.updates())).background == listed

    agent.always("tool_call/cancel")
    agent.always("terminal/cancel")
    await ours.cancel_tool_call("c")
    await ours.cancel_terminal("t")
    assert agent.heard("tool_call/cancel") == [{"sessionId": "s", "toolCallId": "c"}]
    assert agent.heard("terminal/cancel") == [{"sessionId": "s", "terminalId": "t"}]

    child = ours.children["child"]
    await Session(agent, "child").send(said("Found it", messageId="m"))
    assert await anext(child.updates()) == v2.AgentMessageChunk("m", v2.TextContent("Found it"))
    await child.cancel()
    assert await agent.next("session/cancel") == {"sessionId": "child"}


async def test_a_terminal_login_runs_the_agents_command_and_starts_it_again(sdk, tmp_path):
    method = {"type": "terminal", "methodId": "key", "name": "Enter a key", "args": ["--sign-in"]}
    method["env"] = [{"name": "REALM", "value": "test"}]
    script = 'case "$*" in *--sign-in) echo "$REALM" > "$0";; *) exec "$@";; esac'
    async with official_agent(sdk, 2) as (agent, command):
        agent.always("initialize", **AGENT | {"authMethods": [method]})
        command = ["sh", "-c", script, tmp_path / "saved", *command]
        async with antiphon.connect(command, v2=True, terminal_login=True) as connection:
            await connection.login("key")
        assert (tmp_path / "saved").read_text() == "test\n"
        assert len(agent.heard("initialize")) == 2
