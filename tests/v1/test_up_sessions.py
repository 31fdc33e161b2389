"""Setup, settings, resume, close and list, whichever of them a v1 agent has."""

import pytest

from tests.support.conversations import Conversation
from tests.support.v1_wire import CWD, SESSION, UpWire, text

ALL = {"loadSession": True, "sessionCapabilities": {"resume": {}, "close": {}, "list": {}}}
MODES = {
    "currentModeId": "ask",
    "availableModes": [{"id": "ask", "name": "Ask"}, {"id": "plan", "name": "Plan"}],
}


def select(config_id, current, *values, **fields):
    options = [{"value": value, "name": value} for value in values]
    named = {"type": "select", "id": config_id, "name": config_id}
    return {**named, "currentValue": current, "options": options, **fields}


def resume(client, replay=True):
    cursor = {"replayFrom": {"type": "start"}} if replay else {}
    return client.request("session/resume", sessionId=SESSION, cwd=CWD, **cursor)


def talk(wire, words):
    sent = wire.client.prompt(words)
    wire.agent.update("agent_message_chunk", content=text("answer"))
    wire.agent.answer("session/prompt", stopReason="end_turn")
    wire.client.updates()
    return wire.client.outcome(sent)["messageId"]


def tags(client):
    return [update["sessionUpdate"] for update in client.updates()]


def set_option(client, config_id, value):
    return client.request(
        "session/set_config_option", sessionId=SESSION, configId=config_id, type="id", value=value
    )


async def test_capabilities_are_respelled_and_enforced(up):
    wire = up(promptCapabilities={"image": True, "audio": False}, mcpCapabilities={"sse": True})
    audio = {"type": "audio", "data": "", "mimeType": "audio/wav"}
    refused = {
        wire.client.request("session/prompt", sessionId=SESSION, prompt=[audio]): -32602,
        wire.client.request("session/prompt", sessionId="other", prompt=[text("a")]): -32002,
        wire.client.request("session/delete", sessionId=SESSION): -32601,
        wire.client.request("auth/logout"): -32601,
        wire.client.request("tool_call/cancel", sessionId=SESSION, toolCallId="t"): -32602,
        wire.client.request("session/new", cwd="relative"): -32602,
    }

    session = {"prompt": {"image": {}}, "mcp": {"stdio": {}}}
    assert wire.reply["capabilities"] == {"session": session}
    assert {sent: wire.client.outcome(sent) for sent in refused} == refused
    assert [m["method"] for m in wire.agent.heard] == ["initialize", "session/new"]


async def test_every_list_that_v1_requires_is_sent(up):
    wire = up()
    server = {"type": "stdio", "name": "db", "command": "/bin/db"}
    wire.client.request("session/new", cwd=CWD, mcpServers=[server])

    assert [m["params"]["mcpServers"] for m in wire.agent.asked("session/new")] == [
        [],
        [{"name": "db", "command": "/bin/db", "args": [], "env": []}],
    ]


@pytest.mark.rule("SESS-5")
async def test_what_comes_ahead_of_a_new_session_is_not_lost(up):
    wire = up(session=False, auth={"status": {}})
    wire.client.request("session/new", cwd=CWD)
    wire.agent.notify("auth/status_update", state="authenticated")
    wire.agent.notify("_vendor/hello", a=1)
    wire.agent.update("available_commands_update", availableCommands=[])
    wire.agent.answer("session/new", sessionId=SESSION)

    assert [m.get("method") for m in wire.client.heard[1:]] == [
        "auth/status_update",
        "_vendor/hello",
        None,
        "session/update",
    ]


async def test_modes_are_an_option_whose_setter_is_set_mode(up):
    wire = up(session=False)
    created = wire.new_session(modes=MODES, configOptions=[select("mode", "x", "y", "y")])
    modes, own = created["configOptions"]
    sent = set_option(wire.client, modes["configId"], "plan")
    assert wire.agent.answer("session/set_mode")["modeId"] == "plan"
    wire.agent.update("current_mode_update", currentModeId="ask")

    assert (modes["category"], [c["value"] for c in own["options"]]) == ("mode", ["y", "x"])
    assert wire.client.outcome(sent)["configOptions"] == [modes | {"currentValue": "plan"}, own]
    assert [u["configOptions"][0]["currentValue"] for u in wire.client.updates()] == ["plan", "ask"]
    assert wire.client.outcome(set_option(wire.client, "mode", "no such")) == -32602


async def test_models_are_an_option_whose_setter_is_set_model():
    wire = UpWire()
    wire.initialize()
    listed = [{"modelId": "big", "name": "Big"}, {"modelId": "small", "name": "Small"}]
    models = {"currentModelId": "big", "availableModels": listed}
    mode, model = wire.new_session(modes=MODES, models=models)["configOptions"]
    sent = set_option(wire.client, model["configId"], "small")

    assert wire.agent.answer("session/set_model") == {"sessionId": SESSION, "modelId": "small"}
    assert (model["category"], model["currentValue"]) == ("model", "big")
    assert wire.client.outcome(sent)["configOptions"] == [mode, model | {"currentValue": "small"}]
    # The one rule that is broken on purpose: only a method outside the schema sets a model.
    assert [(fault.rule, fault.found) for fault in wire.faults()] == [
        ("EXT-1", "session/set_model")
    ]
    Conversation.of_this_test.clear()


@pytest.mark.parametrize("loads", [True, False])
async def test_old_closed_sessions_are_forgotten(up, monkeypatch, loads):
    monkeypatch.setattr("antiphon.v1.up.connection.MAX_CLOSED_SESSIONS", 2)
    wire = up(session=False, loadSession=loads)
    for name in "abc":
        wire.client.request("session/new", cwd=CWD)
        wire.agent.answer("session/new", sessionId=name)
        wire.client.request("session/close", sessionId=name)

    listed = wire.client.outcome(wire.client.request("session/list"))["sessions"]
    assert sorted(info["sessionId"] for info in listed) == ["b", "c"]


async def test_an_agent_with_a_mode_option_gets_no_second_one(up):
    wire = up(session=False)
    option = select("policy", "ask", "ask", "plan", category="mode")
    assert len(wire.new_session(modes=MODES, configOptions=[option])["configOptions"]) == 1
    sent = set_option(wire.client, "policy", "plan")
    changed = [option | {"currentValue": "plan"}]
    wire.agent.update("config_option_update", configOptions=changed)
    params = wire.agent.answer("session/set_config_option", configOptions=changed)

    assert params == {"sessionId": SESSION, "configId": "policy", "value": "plan"}
    assert wire.client.outcome(sent)["configOptions"][0]["currentValue"] == "plan"
    assert tags(wire.client) == ["config_option_update"]


@pytest.mark.rule("RES-3", "RES-4", "RES-11")
async def test_a_load_is_a_replay_in_the_order_of_v2(up):
    wire = up(session=False, **ALL)
    sent = resume(wire.client)
    behind = wire.client.prompt()
    wire.agent.update("notice", severity="info", title="Loading")
    wire.agent.update("user_message_chunk", content=text("hi"))
    wire.agent.update("tool_call", toolCallId="t", title="Dead", status="in_progress")
    commands = [{"name": "help", "description": ""}]
    wire.agent.update("available_commands_update", availableCommands=commands)
    wire.agent.update("agent_message_chunk", content=text("hello"))
    assert wire.client.updates() == []
    wire.agent.answer("session/load", sessionId=SESSION, modes=MODES)

    updates = wire.client.updates()
    assert [update["sessionUpdate"] for update in updates] == [
        *["user_message", "tool_call_update", "agent_message", "replay_complete"],
        *["state_update", "notice", "user_message", "state_update"],
    ]
    assert updates[1]["status"] == "cancelled"
    assert [len(items) for items in wire.client.outcome(sent).values()] == [1, 1]
    assert "messageId" in wire.client.outcome(behind)


async def test_a_failed_load_sends_nothing_and_leaves_no_session(up):
    wire = up(session=False, loadSession=True)
    sent = resume(wire.client)
    wire.agent.update("user_message_chunk", content=text("hi"))
    wire.agent.answer("session/load", error={"code": -32603, "message": "No such session"})

    assert (wire.client.outcome(sent), wire.client.updates()) == (-32603, [])
    assert wire.client.outcome(wire.client.request("session/list")) == {"sessions": []}


async def test_an_open_session_outlives_a_resume_that_the_agent_refuses(up):
    wire = up(**ALL)
    wire.client.request("session/resume", sessionId=SESSION, cwd="/elsewhere")
    wire.agent.answer("session/resume", error={"code": -32602, "message": "Wrong folder"})

    assert "messageId" in wire.client.outcome(wire.client.prompt())


@pytest.mark.rule("RES-2")
@pytest.mark.parametrize(
    ("capabilities", "method"), [(ALL, "session/resume"), ({"loadSession": True}, "session/load")]
)
async def test_history_that_nobody_asked_for_is_not_passed_on(up, capabilities, method):
    wire = up(session=False, **capabilities)
    sent = resume(wire.client, replay=False)
    wire.agent.update("session_info_update", title="Old")
    for _ in range(2):
        wire.agent.update("agent_message_chunk", content=text("history"))
    wire.agent.answer(method)

    assert "configOptions" in wire.client.outcome(sent)
    assert tags(wire.client) == ["session_info_update", "state_update"]


@pytest.mark.rule("RES-9", "RES-12")
@pytest.mark.parametrize("capabilities", [ALL, {}])
async def test_an_open_session_is_replayed_from_the_record_even_mid_turn(up, capabilities):
    wire = up(**capabilities)
    message_id = talk(wire, "hi")
    wire.client.prompt("again")
    wire.client.updates()
    resume(wire.client)

    first, answer, second, _, state = wire.client.updates()
    assert (first["messageId"], answer["content"]) == (message_id, [text("answer")])
    assert (second["content"], state["state"]) == ([text("again")], "running")
    assert wire.agent.asked("session/load") == []


@pytest.mark.rule("RES-9")
async def test_prompts_keep_their_ids_in_history_that_the_agent_has_embellished(up):
    wire = up(**ALL)
    first, _, third = (talk(wire, words) for words in ("one", "forgotten", "three"))
    wire.client.request("session/close", sessionId=SESSION)
    wire.agent.answer("session/close")
    resume(wire.client)
    for message in (["<context/>", "one"], ["[Request interrupted]"], ["three"]):
        for words in message:
            wire.agent.update("user_message_chunk", content=text(words))
        wire.agent.update("agent_message_chunk", content=text("answer"))
    wire.agent.answer("session/load")

    replayed = [update["messageId"] for update in wire.client.updates("user_message")]
    assert (len(replayed), replayed[::2]) == (3, [first, third])


@pytest.mark.rule("CLOSE-1", "CLOSE-2")
async def test_an_agent_with_nothing_still_lists_closes_and_resumes(up):
    wire = up()
    wire.client.prompt()
    closed = wire.client.request("session/close", sessionId=SESSION)
    assert (wire.client.outcome(closed), len(wire.agent.asked("session/cancel"))) == ({}, 1)
    assert wire.client.updates()[-1]["stopReason"] == "cancelled"
    wire.agent.update("agent_message_chunk", content=text("last words"))
    assert (wire.client.outcome(wire.client.prompt()), wire.client.updates()) == (-32002, [])

    def listed(cwd):
        page = wire.client.outcome(wire.client.request("session/list", cwd=cwd))
        return [info["sessionId"] for info in page["sessions"]]

    assert (listed(CWD), listed("/elsewhere")) == ([SESSION], [])
    resume(wire.client)
    held = wire.client.prompt()
    assert wire.client.outcome(held) is None  # the agent is still on the first
    wire.agent.answer("session/prompt", stopReason="cancelled")
    assert tags(wire.client) == [
        *["user_message", "agent_message", "replay_complete", "state_update"],
        *["user_message", "state_update"],
    ]
    unknown = wire.client.request("session/resume", sessionId="other", cwd=CWD)
    assert wire.client.outcome(unknown) == -32002


async def test_the_agents_list_is_repaired_and_has_the_open_sessions(up):
    wire = up(**ALL)
    sent = wire.client.request("session/list")
    old = {"sessionId": "old", "cwd": CWD}
    wire.agent.answer("session/list", sessions=[old | {"updatedAt": "2027-01-02T12:52:58.5"}])

    unlisted, repaired = wire.client.outcome(sent)["sessions"]
    assert (unlisted["sessionId"], repaired) == (SESSION, old)


async def test_delete_closes_first(up):
    wire = up(sessionCapabilities={"close": {}, "delete": {}})
    wire.client.prompt()
    sent = wire.client.request("session/delete", sessionId=SESSION)
    wire.agent.answer("session/close")
    wire.agent.answer("session/delete")
    wire.agent.answer("session/prompt", stopReason="cancelled")

    assert [u.get("stopReason") for u in wire.client.updates("state_update")] == [None, "cancelled"]
    assert wire.client.outcome(sent) == {}
    assert wire.client.outcome(wire.client.request("session/list")) == {"sessions": []}


@pytest.mark.rule("RES-2", "RES-3")
@pytest.mark.parametrize("replay", [True, False])
async def test_history_that_trails_the_load_response_is_still_history(up, replay):
    wire = up(session=False, loadSession=True)
    sent = resume(wire.client, replay)
    wire.agent.update("user_message_chunk", content=text("hi"))
    wire.agent.answer("session/load")
    for words in "hel", "lo":
        wire.agent.update("agent_message_chunk", content=text(words))
        wire.timeouts.pop()()
    assert wire.client.outcome(sent) is None
    wire.timeouts.pop()()

    history = ["user_message", "agent_message", "replay_complete"] if replay else []
    assert tags(wire.client) == [*history, "state_update"]
    assert "configOptions" in wire.client.outcome(sent)


async def test_a_message_id_of_an_earlier_turn_starts_a_new_message(up):
    wire = up()
    for _ in range(2):
        wire.client.prompt()
        for words in "ab":
            wire.agent.update("agent_message_chunk", messageId="m", content=text(words))
        wire.agent.answer("session/prompt", stopReason="end_turn")

    ids = [chunk["messageId"] for chunk in wire.client.updates("agent_message_chunk")]
    assert ids[0] == ids[1] == "m" != ids[2] == ids[3]


@pytest.mark.faulty_peer
async def test_a_result_without_a_reason_ends_the_turn(up):
    wire = up()
    wire.client.prompt()
    wire.agent.answer("session/prompt")

    assert wire.client.updates()[-1]["stopReason"] == "end_turn"


@pytest.mark.faulty_peer
async def test_a_question_is_no_name_for_its_call_and_an_odd_option_spoils_nothing(up):
    wire = up()
    wire.client.prompt()
    wire.agent.update("tool_call", toolCallId="t", title="Write a")
    options = [{"optionId": kind, "name": kind, "kind": kind} for kind in ("allow_once", "often")]
    call = {"toolCallId": "t", "title": "Write a?"}
    wire.agent.request(
        "session/request_permission", sessionId=SESSION, toolCall=call, options=options
    )

    [request] = (each["params"] for each in wire.client.asked("session/request_permission"))
    assert (request["title"], request["options"]) == ("Write a?", options[:1])
    assert "Write a?" not in str([request["subject"], wire.client.updates()])
