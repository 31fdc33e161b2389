"""Setup, prompts and questions, between a v1 client and a v2 agent."""

import pytest

from tests.support.v1_wire import CWD, SESSION, text

OPTIONS = [
    {"optionId": "yes", "name": "Yes", "kind": "allow_once"},
    {"optionId": "odd", "name": "Odd", "kind": "_allow_for_an_hour"},
]
YES = {"outcome": {"outcome": "selected", "optionId": "yes"}}


def insert(agent, message_id="u"):
    agent.update("user_message", messageId=message_id, content=[text("hello")])
    agent.answer("session/prompt", messageId=message_id)
    agent.update("state_update", state="running")


def ask(agent, session=SESSION, **fields):
    fields = {"title": "Allow?", "options": OPTIONS} | fields
    return agent.request("session/request_permission", sessionId=session, **fields)


async def test_capabilities_and_logins_are_respelled(down):
    env = [{"name": "A", "value": "1"}]
    methods = [
        {"type": "agent", "methodId": "key", "name": "Key"},
        {"type": "terminal", "methodId": "tui", "name": "TUI", "env": env},
        {"type": "_magic", "methodId": "magic", "name": "Magic"},
    ]
    session = {"prompt": {"image": {}}, "mcp": {"stdio": {}, "http": {}}, "delete": {}}
    offer = {"auth": {"terminal": True}, "terminal": True}
    wire = down(offer, capabilities={"session": session}, authMethods=methods)
    login = wire.client.request("authenticate", methodId="key")
    wire.agent.answer("auth/login")

    assert wire.agent.heard[0]["params"]["capabilities"] == {"auth": {"terminal": {}}}
    assert wire.reply["agentCapabilities"] == {
        "loadSession": True,
        "promptCapabilities": {"image": True, "audio": False, "embeddedContext": False},
        "mcpCapabilities": {"http": True, "sse": False},
        "sessionCapabilities": {"list": {}, "delete": {}, "resume": {}, "close": {}},
        "auth": {"logout": {}},
    }
    assert wire.reply["authMethods"] == [
        {"id": "key", "name": "Key"},
        {"type": "terminal", "id": "tui", "name": "TUI", "env": {"A": "1"}},
    ]
    assert wire.client.outcome(login) == {}


async def test_an_mcp_server_is_found_by_its_bare_command(down):
    wire = down(capabilities={"session": {"mcp": {"stdio": {}}}})
    server = {"name": "db", "command": "npx", "args": [], "env": []}
    wire.client.request("session/new", cwd=CWD, mcpServers=[server])

    [sent] = wire.agent.asked("session/new")[-1]["params"]["mcpServers"]
    assert sent == server | {"type": "stdio", "command": "/bin/npx"}


@pytest.mark.rule("PROMPT-5")
@pytest.mark.parametrize("response_at", range(5))
async def test_a_prompt_ends_with_its_work_wherever_the_v2_response_comes(down, response_at):
    wire = down()
    sent = wire.client.prompt()
    steps = [
        lambda: wire.agent.update("user_message", messageId="u", content=[text("hello")]),
        lambda: wire.agent.update("state_update", state="running"),
        lambda: wire.agent.update("agent_message_chunk", messageId="a", content=text("hi")),
        lambda: wire.agent.update("state_update", state="idle", stopReason="refusal"),
    ]
    steps.insert(response_at, lambda: wire.agent.answer("session/prompt", messageId="u"))
    for step in steps:
        assert wire.client.outcome(sent) is None
        step()

    assert wire.client.outcome(sent) == {"stopReason": "refusal"}
    assert [update["sessionUpdate"] for update in wire.client.updates()] == ["agent_message_chunk"]


@pytest.mark.parametrize(
    ("idle", "outcome"),
    [
        ({}, {"stopReason": "end_turn"}),
        ({"stopReason": "_bored"}, {"stopReason": "end_turn"}),
        ({"stopReason": "error"}, -32603),
        ({"stopReason": "error", "error": {"code": -32000, "message": "Log in"}}, -32000),
    ],
)
async def test_endings_that_v1_lacks(down, idle, outcome):
    wire = down()
    sent = wire.client.prompt()
    insert(wire.agent)
    wire.agent.update("state_update", state="idle", **idle)

    assert wire.client.outcome(sent) == outcome


async def test_work_of_others_is_shown_and_its_ending_is_not_ours(down):
    wire = down()
    wire.agent.update("user_message", messageId="theirs", content=[text("first")])
    wire.agent.update("state_update", state="running")
    sent = wire.client.prompt()
    wire.agent.update("state_update", state="idle", stopReason="end_turn")
    insert(wire.agent)
    assert wire.client.outcome(sent) is None

    wire.client.notify("$/cancel_request", requestId=sent)
    assert len(wire.agent.asked("session/cancel")) == 1
    wire.agent.update("state_update", state="idle", stopReason="cancelled")
    assert wire.client.outcome(sent) == {"stopReason": "cancelled"}
    assert [update["content"] for update in wire.client.updates()] == [text("first")]


async def test_a_held_prompt_that_is_cancelled_ends_as_cancelled(down):
    wire = down()
    sent = wire.client.prompt()
    wire.client.notify("session/cancel", sessionId=SESSION)
    wire.agent.answer("session/prompt", error={"code": -32800, "message": "Cancelled"})

    assert wire.client.outcome(sent) == {"stopReason": "cancelled"}


async def test_a_failure_of_work_that_nobody_prompted_is_told(down):
    wire = down()
    wire.agent.update("state_update", state="running")
    error = {"code": -32603, "message": "Disk full"}
    wire.agent.update("state_update", state="idle", stopReason="error", error=error)

    assert [u["content"]["text"].strip() for u in wire.client.updates()] == ["Error: Disk full"]


async def test_load_replays_own_prompts_too_and_sends_commands_after_its_response(down):
    wire = down()
    wire.client.prompt()
    insert(wire.agent)
    wire.agent.update("agent_message", messageId="a", content=[text("hi")])
    wire.agent.update("state_update", state="idle", stopReason="end_turn")
    wire.client.updates()

    sent = wire.client.request("session/load", sessionId=SESSION, cwd=CWD, mcpServers=[])
    wire.agent.update("user_message", messageId="u", content=[text("hello")])
    wire.agent.update("agent_message", messageId="a", content=[])
    wire.agent.update("agent_message_chunk", messageId="a", content=text("hi"))
    wire.agent.update("replay_complete")
    wire.agent.update("state_update", state="idle", stopReason="end_turn")
    commands = [{"type": "command", "name": "help", "description": ""}]
    params = wire.agent.answer("session/resume", availableCommands=commands)

    assert params["replayFrom"] == {"type": "start"}
    assert wire.client.heard[-2] == {"jsonrpc": "2.0", "id": sent, "result": {}}
    assert [u.get("content") for u in wire.client.updates()] == [text("hello"), text("hi"), None]


async def test_a_permission_request_borrows_its_tool_call_and_gives_it_back(down):
    wire = down()
    subject = {"type": "tool_call", "toolCall": {"toolCallId": "t", "title": "Run tests"}}
    asked = ask(wire.agent, subject=subject, description="Takes a while")
    request = wire.client.answer("session/request_permission", **YES)

    note = {"type": "content", "content": text("Takes a while")}
    assert (request["toolCall"]["title"], request["toolCall"]["content"]) == ("Allow?", [note])
    assert request["options"] == OPTIONS[:1]
    announced, restored = wire.client.updates()
    assert (announced["sessionUpdate"], announced["title"]) == ("tool_call", "Run tests")
    assert (restored["title"], restored["content"]) == ("Run tests", [])
    assert wire.agent.outcome(asked) == YES


async def test_a_request_about_no_call_gets_one_which_is_then_finished(down):
    wire = down()
    ask(wire.agent, subject={"type": "command", "command": "rm -r build", "cwd": CWD})
    request = wire.client.answer("session/request_permission", outcome={"outcome": "cancelled"})

    assert "rm -r build" in request["toolCall"]["content"][0]["content"]["text"]
    assert [update["status"] for update in wire.client.updates()] == ["pending", "failed"]
    unanswerable = ask(wire.agent, options=OPTIONS[1:])
    assert wire.agent.outcome(unanswerable) == {"outcome": {"outcome": "cancelled"}}


async def test_a_withdrawn_request_is_tidied_up_at_once_and_not_again(down):
    wire = down()
    wire.agent.notify("$/cancel_request", requestId=ask(wire.agent))
    assert [update["status"] for update in wire.client.updates()] == ["pending", "failed"]

    wire.client.answer("session/request_permission", **YES)
    assert (len(wire.client.asked("$/cancel_request")), wire.client.updates()) == (1, [])


async def test_a_hidden_childs_questions_are_asked_in_its_root(down):
    wire = down({"elicitation": {"form": {}}})
    wire.agent.update("subagent_update", sessionId="child", title="Helper")
    wire.agent.update("agent_message_chunk", "child", messageId="a", content=text("hidden"))
    wire.agent.update("tool_call_update", "child", toolCallId="t", title="Edit")
    ask(
        wire.agent,
        "child",
        title="Edit",
        subject={"type": "tool_call", "toolCall": {"toolCallId": "t"}},
    )
    permission = wire.client.answer("session/request_permission", **YES)
    wire.agent.update("tool_call_update", "child", toolCallId="t", status="completed")
    schema = {"type": "object", "properties": {"a": {"type": "string", "format": "_colour"}}}
    wire.agent.request(
        "elicitation/create", mode="form", message="?", sessionId="child", requestedSchema=schema
    )
    form = wire.client.answer("elicitation/create", action="decline")

    assert permission["sessionId"] == form["sessionId"] == SESSION
    assert form["requestedSchema"]["properties"] == {"a": {"type": "string"}}
    assert [(u["toolCallId"], u["status"]) for u in wire.client.updates()] == [
        ("child:t", "pending"),
        ("child:t", "completed"),
    ]


@pytest.mark.faulty_peer
async def test_an_editors_files_are_offered_as_an_extension_and_null_is_an_answer(down):
    files = {"readTextFile": True, "writeTextFile": True}
    wire = down({"fs": files})
    params = {"sessionId": SESSION, "path": "/a", "content": "b"}
    sent = wire.agent.request("_antiphon/fs/write_text_file", **params)
    [request] = wire.client.asked("fs/write_text_file")
    wire.client.write(id=request["id"], result=None)

    assert wire.agent.heard[0]["params"]["capabilities"] == {"_meta": {"antiphon/fs": files}}
    assert (request["params"], wire.agent.outcome(sent)) == (params, {})


async def test_a_client_that_answers_a_notification_disturbs_nothing(down):
    wire = down()
    sent = wire.client.prompt()
    insert(wire.agent)
    wire.client.write(id=None, error={"code": -32602, "message": "Invalid params"})
    wire.agent.update("state_update", state="idle", stopReason="end_turn")

    assert wire.client.heard[2:] == [
        {"jsonrpc": "2.0", "id": sent, "result": {"stopReason": "end_turn"}}
    ]


@pytest.mark.rule("CANCEL-3")
async def test_a_prompt_behind_a_cancel_is_not_ended_with_the_cancelled_work(down):
    wire = down()
    first = wire.client.prompt()
    insert(wire.agent)
    wire.client.notify("session/cancel", sessionId=SESSION)
    second = wire.client.prompt()
    insert(wire.agent, "v")
    wire.agent.update("state_update", state="idle", stopReason="cancelled")
    assert wire.client.outcome(first) == {"stopReason": "cancelled"}
    assert wire.client.outcome(second) is None

    wire.agent.update("state_update", state="running")
    wire.agent.update("state_update", state="idle", stopReason="end_turn")
    assert wire.client.outcome(second) == {"stopReason": "end_turn"}
