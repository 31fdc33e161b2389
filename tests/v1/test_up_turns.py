"""Prompts, cancellation and questions, between a v2 client and a v1 agent."""

import pytest

from tests.support.v1_wire import SESSION, text

OPTIONS = [
    {"optionId": "always", "name": "Always", "kind": "allow_always"},
    {"optionId": "yes", "name": "Yes", "kind": "allow_once"},
    {"optionId": "no", "name": "No", "kind": "reject_once"},
]
CANCELLED = {"outcome": {"outcome": "cancelled"}}
FORM = {"mode": "form", "message": "Name?", "sessionId": SESSION}


def states(client):
    return [(u["state"], u.get("stopReason")) for u in client.updates("state_update")]


def ask(agent, **call):
    call = {"toolCallId": "t", **call}
    return agent.request(
        "session/request_permission", sessionId=SESSION, toolCall=call, options=OPTIONS
    )


@pytest.mark.rule("PROMPT-2", "PROMPT-4", "STATE-1")
async def test_a_prompt_is_echoed_and_answered_at_once_and_its_result_is_an_idle(up):
    wire = up()
    sent = wire.client.prompt("hi")
    message_id = wire.client.outcome(sent)["messageId"]
    wire.agent.update("user_message_chunk", content=text("hi"))
    wire.agent.answer("session/prompt", stopReason="max_tokens", _meta={"spent": 1})

    assert wire.client.updates() == [
        {"sessionUpdate": "user_message", "messageId": message_id, "content": [text("hi")]},
        {"sessionUpdate": "state_update", "state": "running"},
        {
            "sessionUpdate": "state_update",
            "state": "idle",
            "stopReason": "max_tokens",
            "_meta": {"spent": 1},
        },
    ]


@pytest.mark.rule("PROMPT-6")
async def test_prompts_reach_the_agent_one_at_a_time(up):
    wire = up()
    _, second, withdrawn = (wire.client.prompt(words) for words in "abc")
    wire.client.notify("$/cancel_request", requestId=withdrawn)
    assert len(wire.agent.asked("session/prompt")) == 1
    assert (wire.client.outcome(second), wire.client.outcome(withdrawn)) == (None, -32800)

    wire.agent.answer("session/prompt", stopReason="end_turn")
    assert wire.agent.answer("session/prompt", stopReason="refusal")["prompt"] == [text("b")]
    assert [reason for _, reason in states(wire.client)] == [None, "end_turn", None, "refusal"]


@pytest.mark.rule("KEY-2")
async def test_a_repeated_key_inserts_nothing_whether_it_is_held_or_done(up):
    wire = up()
    wire.client.prompt()
    held = [wire.client.prompt(idempotencyKey="k") for _ in range(2)]
    wire.agent.answer("session/prompt", stopReason="end_turn")
    outcomes = [wire.client.outcome(sent) for sent in held]
    wire.agent.answer("session/prompt", stopReason="end_turn")
    late = wire.client.prompt(idempotencyKey="k")

    assert outcomes == [wire.client.outcome(late)] * 2
    assert len(wire.agent.asked("session/prompt")) == 2


@pytest.mark.parametrize("code", [400, -32603, -32000])
async def test_an_error_of_any_code_ends_the_work_with_that_error(up, code):
    wire = up()
    wire.client.prompt()
    error = {"code": code, "message": "No", "data": [{"path": "model"}]}
    wire.agent.answer("session/prompt", error=error)

    idle = wire.client.updates()[-1]
    assert (idle["stopReason"], idle["error"]) == ("error", error)


@pytest.mark.rule("CANCEL-3", "CANCEL-4", "CANCEL-5")
@pytest.mark.parametrize(
    "ending",
    [
        {"stopReason": "cancelled"},
        {"stopReason": "end_turn"},
        {"error": {"code": -32603, "message": "Aborted"}},
    ],
)
async def test_a_cancelled_turn_ends_as_cancelled_however_the_agent_ends_it(up, ending):
    wire = up()
    wire.client.prompt()
    held = wire.client.prompt()
    wire.agent.update("tool_call", toolCallId="t", title="Run", status="in_progress")
    asked = ask(wire.agent)
    wire.client.notify("session/cancel", sessionId=SESSION)

    assert wire.client.outcome(held) == -32800
    assert wire.agent.outcome(asked) == wire.agent.outcome(ask(wire.agent)) == CANCELLED
    assert len(wire.client.asked("$/cancel_request")) == 1
    wire.client.answer("session/request_permission", **CANCELLED)
    wire.agent.answer("session/prompt", **ending)
    call, idle = wire.client.updates()[-2:]
    assert (call["status"], idle["stopReason"]) == ("cancelled", "cancelled")
    assert len(wire.agent.asked("session/prompt")) == 1


async def test_a_turn_that_ignores_its_cancel_holds_prompts_only_until_the_timeout(up):
    wire = up()
    wire.client.prompt()
    wire.client.notify("session/cancel", sessionId=SESSION)
    held = wire.client.prompt()
    assert wire.client.outcome(held) is None

    wire.timeouts.pop()()
    stuck, _ = wire.agent.asked("session/prompt")
    wire.agent.write(id=stuck["id"], result={"stopReason": "refusal"})
    wire.agent.answer("session/prompt", stopReason="end_turn")
    assert [reason for _, reason in states(wire.client)] == [None, "cancelled", None, "end_turn"]


async def test_withdrawing_an_inserted_prompt_or_cancelling_nothing_does_not_reach_the_agent(up):
    wire = up()
    wire.client.notify("session/cancel", sessionId=SESSION)
    wire.client.notify("$/cancel_request", requestId=wire.client.prompt())

    assert wire.agent.asked("session/cancel") == wire.agent.asked("$/cancel_request") == []


@pytest.mark.parametrize(
    ("answer", "chosen"),
    [
        ({"outcome": {"outcome": "selected", "optionId": "yes"}}, "yes"),
        ({"outcome": {"outcome": "selected", "optionId": "invented"}}, "no"),
        ({"outcome": {"outcome": "_sure"}}, "no"),
        ({"error": {"code": -32603, "message": "Oops"}}, "no"),
        (CANCELLED, "no"),
    ],
)
async def test_only_an_offered_option_allows_and_all_else_rejects(up, answer, chosen):
    wire = up()
    wire.client.prompt()
    wire.agent.update("tool_call", toolCallId="t", title="Run it", status="in_progress")
    asked = ask(wire.agent, status="pending", title=None)
    request = wire.client.answer("session/request_permission", **answer)

    assert request["title"] == "Run it"
    assert request["subject"] == {"type": "tool_call", "toolCall": {"toolCallId": "t"}}
    assert wire.agent.outcome(asked) == {"outcome": {"outcome": "selected", "optionId": chosen}}
    assert [state for state, _ in states(wire.client)] == ["running", "requires_action", "running"]


async def test_updates_go_on_while_a_permission_request_is_open(up):
    wire = up()
    wire.client.prompt()
    ask(wire.agent, title="Run", status="pending")
    wire.client.updates()
    wire.agent.update("tool_call_update", toolCallId="t", status="in_progress")

    assert [update["status"] for update in wire.client.updates()] == ["in_progress"]


@pytest.mark.parametrize(("name", "action"), [("ada", "accept"), ("Ada!", "cancel")])
async def test_a_pattern_is_shown_and_checked_since_v2_has_none(up, name, action):
    wire = up({"elicitation": {"form": {}}})
    schema = {"properties": {"name": {"type": "string", "pattern": "^[a-z]+$"}}}
    asked = wire.agent.request("elicitation/create", **FORM, requestedSchema=schema)
    form = wire.client.answer("elicitation/create", action="accept", content={"name": name})

    field = {"type": "string", "description": "(must match ^[a-z]+$)"}
    assert form["requestedSchema"] == {"type": "object", "properties": {"name": field}}
    assert wire.agent.outcome(asked)["action"] == action


async def test_an_elicitation_about_the_v1_prompt_is_about_its_session(up):
    wire = up({"elicitation": {"form": {}}})
    wire.client.prompt()
    prompt_id = wire.agent.asked("session/prompt")[0]["id"]
    asked = wire.agent.request(
        "elicitation/create", mode="form", message="?", requestId=prompt_id, requestedSchema={}
    )
    form = wire.client.asked("elicitation/create")[0]["params"]
    wire.client.notify("session/cancel", sessionId=SESSION)

    assert (form["sessionId"], "requestId" in form) == (SESSION, False)
    assert wire.agent.outcome(asked) == {"action": "cancel"}


async def test_files_reach_an_editor_that_offered_them_and_are_otherwise_refused(up):
    wire = up({"_meta": {"antiphon/fs": {"readTextFile": True}}})
    offer = wire.agent.asked("initialize")[0]["params"]["clientCapabilities"]
    read = wire.agent.request("fs/read_text_file", sessionId=SESSION, path="/a", line=2)
    params = wire.client.answer("_antiphon/fs/read_text_file", content="unsaved")
    write = wire.agent.request("fs/write_text_file", sessionId=SESSION, path="/a", content="")

    assert offer["fs"] == {"readTextFile": True, "writeTextFile": False}
    assert params == {"sessionId": SESSION, "path": "/a", "line": 2}
    assert (wire.agent.outcome(read), wire.agent.outcome(write)) == ({"content": "unsaved"}, -32601)


@pytest.mark.rule("PROMPT-3")
async def test_a_prompt_that_cannot_be_sent_is_not_inserted(up):
    wire = up()
    await wire.agent.peer.close()

    assert (wire.client.outcome(wire.client.prompt()), wire.client.updates()) == (-32603, [])
