"""What a v1 client is shown of a v2 agent's updates."""

from base64 import b64encode

import pytest

from antiphon.protocol.codec import to_json
from antiphon.session.diff import join_diffs, move_diff, text_diff
from tests.support.v1_wire import LIMITS, SESSION, text

MODERN = {
    "plan": {},
    "subagents": {},
    "session": {"notices": {}, "compaction": {}, "configOptions": {"boolean": {}}},
}
TERMINAL = {"type": "terminal", "terminalId": "term"}


def output(words):
    return {"type": "content", "content": text(words)}


def write(agent, data):
    agent.update("terminal_output_chunk", terminalId="term", data=b64encode(data).decode())


def options(mode="ask", fast=False):
    values = [{"value": value, "name": value} for value in ("ask", "code")]
    select = {"type": "select", "configId": "m", "name": "Mode", "category": "mode"}
    groups = [{"groupId": "g", "name": "G", "options": values}]
    return [
        select | {"currentValue": mode, "options": groups},
        {"type": "boolean", "configId": "fast", "name": "Fast", "currentValue": fast},
        {"type": "_slider", "configId": "s", "name": "Slider"},
    ]


async def test_an_upsert_sends_what_it_adds_and_a_rewrite_is_a_new_message(down):
    wire = down()
    wire.agent.update("agent_thought_chunk", messageId="m", content=text("Hm"))
    wire.agent.update("agent_message_chunk", messageId="m", content=text("Hel"))
    wire.agent.update("agent_message", messageId="m", content=[text("Hello")])
    wire.agent.update("agent_message", messageId="m", _meta={"a": 1})
    wire.agent.update("agent_message", messageId="m", content=[text("Bye"), {"type": "_hologram"}])
    wire.agent.update("agent_message_chunk", messageId="m", content=text("!"))

    chunks = wire.client.updates()
    ids = [chunk["messageId"] for chunk in chunks]
    assert [chunk["content"]["text"] for chunk in chunks] == ["Hm", "Hel", "lo", "Bye", "!"]
    assert [ids.index(message_id) for message_id in ids] == [0, 1, 1, 3, 3]


async def test_a_tool_call_is_announced_once_and_speaks_only_v1(down):
    wire = down()
    wire.agent.update("tool_call_content_chunk", toolCallId="t", content=output("a"))
    wire.agent.update("tool_call_update", toolCallId="t", kind="_dream", status="paused")
    wire.agent.update("tool_call_update", toolCallId="t", capabilities={"cancel": {}})
    wire.agent.update("tool_call_update", toolCallId="t", status="cancelled", content=None)

    announced, paused, cancelled = wire.client.updates()
    assert (announced["sessionUpdate"], announced["content"]) == ("tool_call", [output("a")])
    assert (paused["kind"], paused["status"], "content" in paused) == (
        "other",
        "in_progress",
        False,
    )
    assert (cancelled["status"], cancelled["content"]) == ("failed", [])


async def test_diffs_are_hunks_and_what_has_none_is_described(down):
    wire = down()
    old = "".join(f"{n}\n" for n in range(20))
    diff = join_diffs(
        text_diff("/new", None, "a\n"),
        text_diff("/gone", "b", None),
        text_diff("/edit", old, old.replace("9\n", "nine\n")),
        move_diff("/from", "/to"),
    )
    wire.agent.update("tool_call_update", toolCallId="t", content=[to_json(diff)])

    added, deleted, first, second, moved = wire.client.updates()[0]["content"]
    assert added == {"type": "diff", "path": "/new", "newText": "a\n"}
    assert (deleted["oldText"], deleted["newText"]) == ("b", "")
    assert first["newText"] == "6\n7\n8\nnine\n10\n11\n12\n"
    assert second["oldText"] == "16\n17\n18\n19\n"
    assert moved == output("Moved `/from` to `/to`")


@pytest.mark.rule("V1-2")
async def test_a_terminal_is_text_without_escapes_that_grows_while_it_runs(down):
    wire = down()
    wire.agent.update("tool_call_update", toolCallId="t", content=[TERMINAL])
    for byte in "\x1b[31mré\x1b[0m ```\r\n".encode():
        write(wire.agent, bytes([byte]))
    wire.wait(1)
    wire.agent.update("terminal_update", terminalId="term", exitStatus={"exitCode": 3})
    wire.agent.update("tool_call_update", toolCallId="t", status="failed")

    shown = "````console\nré ```\n````"
    assert [update.get("content") for update in wire.client.updates()] == [
        None,
        [output(shown)],
        [output(f"{shown}\n\nExit code 3")],
    ]


@pytest.mark.parametrize("pause", [0, 0.2, 5])
@pytest.mark.parametrize("in_terminal", [False, True])
async def test_long_output_costs_linear_traffic_at_any_pace(down, in_terminal, pause):
    wire = down()
    wire.agent.monitor.see = lambda *_: None  # what the script says needs no judging
    sent = wire.client.prompt()
    wire.agent.answer("session/prompt", messageId="u")
    wire.agent.update("state_update", state="running")
    wire.agent.update("tool_call_update", toolCallId="t", content=[TERMINAL] * in_terminal)
    lines = [f"{number:99}\n" for number in range(10_000)]
    for line in lines:
        if in_terminal:
            write(wire.agent, line.encode())
        else:
            wire.agent.update("tool_call_content_chunk", toolCallId="t", content=output(line))
        wire.wait(pause)
    wire.agent.update("tool_call_update", toolCallId="t", status="completed")
    wire.agent.update("state_update", state="idle", stopReason="end_turn")

    last_update, response = wire.client.heard[-2:]
    assert response["id"] == sent
    assert "".join(lines) in last_update["params"]["update"]["content"][0]["content"]["text"]
    assert wire.client.bytes_heard < (8 if pause else 1.1) * 1_000_000


async def test_the_last_line_of_a_long_output_is_shown_when_it_goes_quiet(down):
    wire = down()
    wire.agent.update("tool_call_update", toolCallId="t", content=[TERMINAL])
    for data in (b"x" * 100_000, b"\nready"):
        write(wire.agent, data)
        wire.wait(2)

    assert "ready" in wire.client.updates()[-1]["content"][0]["content"]["text"]


async def test_content_too_large_for_one_message_keeps_its_end_and_its_status(down):
    wire = down()
    wire.agent.update("tool_call_update", toolCallId="t", title="Dump")
    for words in [*["語" * 500_000] * 3, "the end"]:
        wire.agent.update("tool_call_content_chunk", toolCallId="t", content=output(words))
    wire.agent.update("tool_call_update", toolCallId="t", status="completed")

    last = wire.client.updates()[-1]
    note, tail = (item["content"]["text"] for item in last["content"])
    assert ("left out" in note, "語the end" in tail, last["status"]) == (True, True, "completed")
    assert wire.client.bytes_heard < LIMITS.message_bytes


def send_gated_updates(agent):
    statuses = ("cancelled", "_stuck")
    entries = [{"content": s, "priority": "_urgent", "status": s} for s in statuses]
    agent.update("plan_update", plan={"type": "items", "planId": "p", "entries": entries})
    agent.update("plan_removed", planId="p")
    agent.update("plan_update", plan={"type": "markdown", "planId": "q", "content": "# Plan"})
    agent.update("notice", severity="info", title="Fine")
    agent.update("notice", severity="warning", title="Careful")
    agent.update("compaction_update", compactionId="c", _meta={"a": 1})
    agent.update("compaction_summary_chunk", compactionId="c", content=text("so far"))
    agent.update("compaction_update", compactionId="c", status="completed", _meta={"b": 2})
    agent.update("subagent_update", sessionId="child", title="Helper")
    agent.update("state_update", "child", state="running", background=[])
    agent.update("subagent_update", sessionId="child", state={"state": "running", "background": []})
    agent.update("session_message", "child", messageId="m", content=[text("go")])
    agent.update("_weather_report", sky="clear")


async def test_a_client_gets_each_update_that_it_offered_to_take(down):
    wire = down(MODERN)
    send_gated_updates(wire.agent)

    updates = wire.client.updates()
    assert [update["sessionUpdate"] for update in updates] == [
        *["plan_update", "plan_removed", "plan_update", "notice", "notice"],
        *["compaction_update", "compaction_summary_chunk", "compaction_update"],
        *["subagent_update", "subagent_update", "session_message"],
    ]
    assert (updates[5]["status"], updates[7]["_meta"]) == ("in_progress", {"a": 1, "b": 2})
    assert updates[9]["state"] == {"state": "running"}


async def test_a_client_that_offered_none_gets_what_matters_in_the_forms_it_knows(down):
    wire = down()
    send_gated_updates(wire.agent)

    plan, emptied, *said = wire.client.updates()
    assert plan["entries"] == [{"content": "_stuck", "priority": "medium", "status": "pending"}]
    assert emptied == {"sessionUpdate": "plan", "entries": []}
    assert [update["content"]["text"].strip() for update in said] == ["# Plan", "Warning: Careful"]


async def test_usage_waits_until_it_is_whole(down):
    wire = down()
    for patch in ({"used": 1}, {"size": 9}, {"used": 2}):
        wire.agent.update("usage_update", **patch)

    assert [(u["used"], u["size"]) for u in wire.client.updates()] == [(1, 9), (2, 9)]


async def test_modes_and_options_stay_in_step(down):
    wire = down(session=False)
    created = wire.new_session(configOptions=options())
    sent = wire.client.request("session/set_mode", sessionId=SESSION, modeId="code")
    params = wire.agent.answer("session/set_config_option", configOptions=options("code"))

    assert [mode["id"] for mode in created["modes"]["availableModes"]] == ["ask", "code"]
    assert created["configOptions"][0]["options"][0]["group"] == "g"
    assert (params["configId"], params["value"], wire.client.outcome(sent)) == ("m", "code", {})
    listed, mode = wire.client.updates()
    assert listed["configOptions"][0]["currentValue"] == mode["currentModeId"] == "code"


@pytest.mark.parametrize(
    ("offer", "change"), [({}, {"value": "on"}), (MODERN, {"type": "boolean", "value": True})]
)
async def test_a_boolean_is_a_select_for_a_client_without_booleans(down, offer, change):
    wire = down(offer, session=False)
    wire.new_session(configOptions=options())
    sent = wire.client.request(
        "session/set_config_option", sessionId=SESSION, configId="fast", **change
    )
    params = wire.agent.answer("session/set_config_option", configOptions=options(fast=True))

    assert (params["type"], params["value"]) == ("boolean", True)
    _, fast = wire.client.outcome(sent)["configOptions"]
    assert fast["currentValue"] == change["value"]
