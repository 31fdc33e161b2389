import base64
import json

import pytest
from hypothesis import given

from antiphon.protocol import v2
from antiphon.protocol.codec import to_json
from antiphon.session import Content, SessionState
from antiphon.session.export import export_state
from tests.support.folding import fold, output, say
from tests.support.strategies import as_updates, logs, seeded, wire_logs

# For the naive model: the tags of each id space, its id and the field that chunks append to.
SPACES = [
    ("user_messages", "user_message", "user_message_chunk", "messageId", "content"),
    ("agent_messages", "agent_message", "agent_message_chunk", "messageId", "content"),
    ("thoughts", "agent_thought", "agent_thought_chunk", "messageId", "content"),
    ("peer_messages", "session_message", "session_message_chunk", "messageId", "content"),
    ("tool_calls", "tool_call_update", "tool_call_content_chunk", "toolCallId", "content"),
    ("terminals", "terminal_update", "terminal_output_chunk", "terminalId", "output"),
    ("compactions", "compaction_update", "compaction_summary_chunk", "compactionId", "summary"),
    ("subagents", "subagent_update", None, "sessionId", None),
]
DEFAULTS = {
    "tool_calls": {"kind": "other", "status": "pending"},
    "compactions": {"status": "in_progress"},
}


def patched(old, patch):
    new = old | patch
    if patch.get("_meta") is not None:
        new["_meta"] = present(old.get("_meta", {}) | patch["_meta"])
    return present(new)


def present(fields):
    return {key: value for key, value in fields.items() if value is not None}


def naive_fold(log):
    """The rules, read literally, on plain JSON."""
    items, plans, patches, latest = {}, {}, {"session_info_update": {}, "usage_update": {}}, {}
    for position, update in enumerate(log):
        fields = dict(update)
        tag = fields.pop("sessionUpdate")
        latest[tag] = update
        for space, upsert, chunk, id_key, grows in SPACES:
            if tag in (upsert, chunk):
                key = space, fields.pop(id_key)
                item = items.setdefault(key, {})
                if fields.get("output"):
                    fields["output"] = list(base64.b64decode(fields["output"]["data"]))
                if tag == upsert:
                    items[key] = patched(item, fields)
                else:
                    more = (
                        base64.b64decode(fields["data"])
                        if "data" in fields
                        else [fields["content"]]
                    )
                    item[grows] = [*item.get(grows, []), *more]
        if tag in patches:
            patches[tag] = patched(patches[tag], fields)
        elif tag == "plan_update":
            plans[fields["plan"]["planId"]] = fields["plan"]
        elif tag == "plan_removed":
            plans.pop(fields["planId"], None)
        elif tag.startswith("_"):
            items["extensions", position] = update
    return items, plans, patches, latest


def atoms(blocks):
    """Blocks in a form that does not depend on how plain text is cut."""
    for block in blocks:
        plain = block["type"] == "text" and not block.get("_meta") and not block.get("annotations")
        yield from block["text"] if plain else [block]


def assert_fields(actual, expected):
    expected = {key.replace("_", "").lower(): value for key, value in expected.items()}
    for name in set(actual.__struct_fields__) - {"id", "index", "role"}:
        value, wanted = getattr(actual, name), expected.pop(name.replace("_", ""), None)
        if isinstance(value, Content):
            assert list(atoms(to_json(list(value)))) == list(atoms(wanted or []))
        elif isinstance(value, v2.StateUpdate):
            assert to_json(value) == {"sessionUpdate": "state_update", **wanted}
        elif isinstance(value, bytearray):
            assert value == bytes(wanted or [])
        elif name in ("meta", "content", "locations"):
            assert to_json(value) == (wanted or type(value)())
        else:
            assert to_json(value) == wanted
    assert not expected


@pytest.mark.rule("ENT-1", "ENT-2", "ENT-3", "ENT-4", "INFO-1", "USE-1", "PLAN-1", "CFG-3", "CMD-1")
@seeded(300)
@given(wire_logs())
def test_the_fold_agrees_with_a_naive_model(log):
    state = fold(*as_updates(log))
    items, plans, patches, latest = naive_fold(log)
    for item, ((space, item_id), fields) in zip(state.timeline, items.items(), strict=True):
        if space == "extensions":
            assert to_json(item.update) == fields
        else:
            assert getattr(state, space)[item_id] is item
            assert_fields(item, DEFAULTS.get(space, {}) | fields)
    assert to_json(state.plans) == plans
    assert_fields(state.info, patches["session_info_update"])
    assert_fields(state.usage, patches["usage_update"])
    assert to_json(state.status) == latest.get("state_update", to_json(v2.StateUpdate("idle")))
    commands = latest.get("available_commands_update", {}).get("availableCommands", [])
    options = latest.get("config_option_update", {}).get("configOptions", [])
    assert to_json([state.commands, state.config_options]) == [commands, options]


@seeded(100)
@given(logs())
def test_folding_changes_neither_the_updates_nor_an_earlier_copy(log):
    before, half = to_json(log), len(log) // 2
    state = fold(*log[:half])
    copy = state.copy()
    fold(*log[half:], onto=state)
    assert copy == fold(*log[:half])
    assert to_json(log) == before


@seeded(60)
@given(logs())
def test_any_state_exports_as_plain_json(log):
    exported = export_state(fold(*log))
    assert json.loads(json.dumps(exported)) == exported


def test_the_export_has_text_beside_wire_shapes():
    exported = export_state(
        fold(
            v2.UserMessage("u", [v2.TextContent("Go")]),
            v2.ToolCallUpdate("t", raw_input={"a_b": 1}, content=[v2.TerminalReference("x")]),
            output("x", b"\x1b[1mok\x1b[0m\r\n"),
            v2.TerminalUpdate("x", exit_status=v2.TerminalExitStatus(0)),
            say("Done"),
            v2.StateUpdate("idle", stop_reason="end_turn"),
        )
    )
    messages = [(m["index"], m["role"], m["text"]) for m in exported["messages"]]
    assert messages == [(0, "user", "Go"), (3, "agent", "Done")]
    [call], [terminal] = exported["toolCalls"], exported["terminals"]
    assert call["rawInput"] == {"a_b": 1}
    assert call["content"] == [{"type": "terminal", "terminalId": "x"}]
    assert (terminal["output"], terminal["exitStatus"]) == ("ok\n", {"exitCode": 0})
    assert exported["status"] == {"state": "idle", "stopReason": "end_turn"}


@pytest.mark.rule("ENT-1", "ENT-2")
def test_each_type_has_its_own_ids_and_an_item_keeps_its_place():
    thought = v2.AgentThoughtChunk("m", v2.TextContent("Hm"))
    state = fold(thought, say("a"), v2.StateUpdate("idle"), thought)
    assert [(item.role, item.text) for item in state.timeline] == [
        ("thought", "HmHm"),
        ("agent", "a"),
    ]


@pytest.mark.rule("ENT-3", "MSG-2")
def test_a_message_streams_is_replaced_and_is_redacted():
    state = fold(say("a"), say("b"), v2.AgentMessage("m"))
    message = state.agent_messages["m"]
    assert (list(message.content), state.erased) == ([v2.TextContent("ab")], False)
    fold(v2.AgentMessage("m", [v2.TextContent("c")]), say("d"), onto=state)
    assert (message.text, state.erased) == ("cd", True)
    state.apply(v2.AgentMessage("m", None))
    assert message.text == ""


@pytest.mark.rule("ENT-4")
def test_meta_is_patched_by_key_and_only_by_upserts():
    state = fold(
        v2.AgentMessage("m", meta={"a": {"x": 1}, "b": 2, "c": 3}),
        v2.AgentMessage("m", meta={"a": {"y": None}, "b": None}),
        v2.AgentMessageChunk("m", v2.TextContent("a"), meta={"c": None}),
    )
    assert state.agent_messages["m"].meta == {"a": {"y": None}, "c": 3}
    assert state.apply(v2.AgentMessage("m", meta=None)).meta == {}


@pytest.mark.rule("TOOL-1", "TOOL-4")
def test_a_tool_call_has_defaults_that_null_restores():
    state = SessionState()
    call = state.apply(v2.ToolCallUpdate("t"))
    assert (call.status, call.kind, call.capabilities) == ("pending", "other", None)
    state.apply(v2.ToolCallUpdate("t", kind="edit", status="_stuck", raw_input=0, raw_output=[]))
    assert (call.finished, call.raw_input, call.raw_output) == (False, 0, [])
    state.apply(v2.ToolCallUpdate("t", kind=None, raw_input=None, raw_output=None))
    assert (call.kind, call.raw_input, call.raw_output) == ("other", None, None)


@pytest.mark.rule("TERM-1", "TERM-2")
def test_a_terminal_joins_bytes_and_a_snapshot_replaces_them():
    data = "é🙂".encode()
    state = fold(*(output("x", data[at : at + 1]) for at in range(len(data))))
    state.apply(v2.ToolCallContentChunk("t", v2.TerminalReference("x")))
    assert state.terminals["x"].text == "é🙂"
    assert state.apply(v2.TerminalUpdate("x", output=v2.TerminalOutput("b2s="))).text == "ok"


@pytest.mark.rule("TERM-3", "TERM-4")
def test_a_terminal_exits_on_any_status_and_skips_bad_base64():
    terminal = fold(
        output("x", b"a"),
        v2.TerminalOutputChunk("x", "not base64 é"),
        v2.TerminalUpdate("x", output=v2.TerminalOutput("?"), exit_status=v2.TerminalExitStatus()),
        output("x", b"late"),
    ).terminals["x"]
    assert (terminal.finished, terminal.text) == (True, "alate")


@pytest.mark.rule("PLAN-1", "PLAN-2")
def test_plans_are_replaced_whole_and_removed_by_id():
    graph = v2.UnknownPlan("_graph", {"planId": "a"})
    plans = [v2.PlanItems("a", []), v2.PlanMarkdown("b", "# B"), graph]
    state = fold(*map(v2.PlanUpdate, plans), v2.PlanRemoved("b"), v2.PlanRemoved("never"))
    assert state.plans == {"a": graph}


@pytest.mark.rule("USE-1")
def test_usage_is_patched():
    usage = fold(v2.UsageUpdate(1, 9, v2.Cost(2, "credits")), v2.UsageUpdate(used=3)).usage
    assert (usage.used, usage.size, usage.cost) == (3, 9, v2.Cost(2, "credits"))


@pytest.mark.rule("COMP-1")
def test_a_compaction_is_an_upsert_that_drops_no_history():
    state = fold(say("old"), v2.CompactionSummaryChunk("c", v2.TextContent("In short")))
    message, compaction = state.timeline
    assert (message.text, compaction.summary.text) == ("old", "In short")
    assert compaction.status == "in_progress"


@pytest.mark.rule("NOTE-1")
def test_a_notice_is_not_history():
    assert fold(v2.Notice("error", "Oops")) == SessionState()


@pytest.mark.rule("SESS-3", "STATE-8")
def test_a_session_starts_idle_and_any_other_state_is_busy():
    assert not SessionState().busy
    assert all(fold(v2.StateUpdate(state)).busy for state in ("unknown", "dreaming", "running"))


def test_a_plan_erases_text_only_when_its_words_change():
    state = SessionState()
    for step, status, erased in [
        ("a", "pending", False),
        ("a", "completed", False),
        ("b", "completed", True),
    ]:
        state.apply(v2.PlanUpdate(v2.PlanItems("p", [v2.PlanEntry(step, "low", status)])))
        assert state.erased is erased
