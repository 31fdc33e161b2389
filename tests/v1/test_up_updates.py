"""What a v2 client makes of a v1 agent's updates."""

from base64 import b64decode

import pytest

from antiphon.client.workspace import LocalWorkspace
from antiphon.v1.offer import Serving
from tests.support.v1_wire import CWD, SESSION, text

NOTES = "".join(f"line {n}\n" for n in range(1, 21))


def ids(client):
    return [u["messageId"] for u in client.updates("agent_message_chunk", "agent_thought_chunk")]


async def test_chunks_without_ids_are_one_message_until_something_comes_between(up):
    wire = up()
    wire.client.prompt()
    for tag in ("agent_thought_chunk", *["agent_message_chunk"] * 2, "usage_update"):
        wire.agent.update(
            tag, **({"used": 1, "size": 2} if "usage" in tag else {"content": text("a")})
        )
    wire.agent.update("agent_message_chunk", content=text("same"))
    wire.agent.update("tool_call", toolCallId="t", title="Read", status="completed")
    wire.agent.update("agent_message_chunk", content=text("after a call"))
    wire.agent.answer("session/prompt", stopReason="end_turn")
    wire.agent.update("agent_message_chunk", content=text("after the turn"))

    seen = ids(wire.client)
    assert [seen.index(message_id) for message_id in seen] == [0, 1, 1, 1, 4, 5]


async def test_given_ids_are_kept_even_if_a_thought_shares_one(up):
    wire = up()
    for tag in ("agent_thought_chunk", "agent_message_chunk", "agent_message_chunk"):
        wire.agent.update(tag, messageId="m", content=text("a"))

    assert [(u["sessionUpdate"][6], u["messageId"]) for u in wire.client.updates()] == [
        ("t", "m"),
        ("m", "m"),
        ("m", "m"),
    ]


async def test_empty_text_that_only_carries_metadata_starts_no_message(up):
    wire = up()
    wire.agent.update("agent_message_chunk", content=text(""), _meta={"status": "120 in"})

    assert wire.client.updates() == []


@pytest.mark.faulty_peer
async def test_late_and_unknown_updates_are_delivered_and_change_no_state(up):
    wire = up()
    wire.client.prompt()
    wire.agent.update("tool_call", toolCallId="t", title="Build", status="completed")
    wire.agent.answer("session/prompt", stopReason="end_turn")
    wire.client.updates()
    wire.agent.update("tool_call_update", toolCallId="t", rawOutput="done", title=None)
    wire.agent.update("session_info_update", title="Late", updatedAt="2027-01-02T12:52:58.5")
    wire.agent.update("_weather_report", sky="clear")
    wire.agent.update("state_update", state="running")

    assert wire.client.updates() == [
        {"sessionUpdate": "tool_call_update", "toolCallId": "t", "rawOutput": "done"},
        {"sessionUpdate": "session_info_update", "title": "Late"},
        {"sessionUpdate": "_weather_report", "sky": "clear"},
    ]


@pytest.mark.rule("TOOL-2", "TOOL-3", "ENT-1")
async def test_a_reused_call_id_is_a_new_call_and_an_abandoned_call_is_ended(up):
    wire = up()
    wire.client.prompt()
    wire.agent.update("tool_call", toolCallId="t", title="First", status="pending", rawInput={})
    wire.agent.update("tool_call_update", toolCallId="t", status="completed")
    wire.agent.update("tool_call", toolCallId="t", title="Second", status="in_progress")
    wire.agent.update("tool_call_update", toolCallId="t", status="pending", name="bash")
    wire.agent.answer("session/prompt", stopReason="end_turn")

    calls = [(u["toolCallId"], u.get("status")) for u in wire.client.updates("tool_call_update")]
    second = calls[2][0]
    assert second != "t"
    assert calls == [
        ("t", "pending"),
        ("t", "completed"),
        (second, "in_progress"),
        (second, None),
        (second, "cancelled"),
    ]


async def test_growing_snapshots_replace_each_other_in_a_replay(up):
    wire = up()
    wire.agent.update("tool_call", toolCallId="t", title="Run", status="in_progress")
    for words in ("one\n", "one\ntwo\n"):
        content = [{"type": "content", "content": text(words)}]
        wire.agent.update("tool_call_update", toolCallId="t", content=content)
    wire.client.updates()
    wire.client.request("session/resume", sessionId=SESSION, cwd=CWD, replayFrom={"type": "start"})

    assert [call["content"] for call in wire.client.updates("tool_call_update")] == [content]


async def test_output_in_meta_becomes_a_terminal(up):
    wire = up()
    reference = {"type": "terminal", "terminalId": "t"}
    info = {"terminal_info": {"terminal_id": "t"}, "vendor": 1}
    wire.agent.update("tool_call", toolCallId="t", title="Run", content=[reference], _meta=info)
    wire.agent.update("tool_call_update", toolCallId="t", rawInput={"command": "make"})
    for key, report in [
        ("terminal_output", {"data": "héllo\n"}),
        ("terminal_exit", {"exit_code": 3, "signal": None}),
    ]:
        meta = {key: {"terminal_id": "t", **report}}
        wire.agent.update("tool_call_update", toolCallId="t", _meta=meta)

    _, call, command, _, output, exited = wire.client.updates()
    assert (call["content"], call["_meta"]) == ([reference], {"vendor": 1})
    assert (command["command"], b64decode(output["data"])) == ("make", "héllo\n".encode())
    assert exited["exitStatus"]["exitCode"] == 3


async def test_what_v2_is_strict_about_is_repaired(up):
    wire = up()
    link = {"type": "resource_link", "name": "a", "uri": "my notes.md", "size": -1}
    wire.agent.update("agent_message_chunk", content=link | {"annotations": {"priority": 7}})
    wire.agent.update("tool_call", toolCallId="t", title="A", locations=[{"path": "a", "line": 0}])
    names = ["/help", "help", "two words"]
    commands = [{"name": name, "description": "", "input": {"hint": "h"}} for name in names]
    wire.agent.update("available_commands_update", availableCommands=commands)
    wire.agent.update("plan", entries=[{"content": "a", "priority": "low", "status": "pending"}])

    chunk, call, commands, plan = wire.client.updates()
    assert chunk["content"]["uri"] == "file:///project/my%20notes.md"
    assert call["locations"] == [{"path": "/project/a"}]
    assert [(c["name"], c["input"]["type"]) for c in commands["availableCommands"]] == [
        ("help", "text")
    ]
    assert (plan["plan"]["type"], len(plan["plan"]["entries"])) == ("items", 1)


@pytest.fixture
def edit(up, tmp_path):
    """Return the v2 content for edits of `notes.txt`, which holds `on_disk`."""

    def content(on_disk, *edits, status="pending"):
        wire = up(session=False, workspace=LocalWorkspace(Serving()))
        wire.new_session(tmp_path)
        if on_disk is not None:
            (tmp_path / "notes.txt").write_text(on_disk)
        diffs = [
            {"type": "diff", "path": "notes.txt", "oldText": old, "newText": new}
            for old, new in edits
        ]
        wire.agent.update("tool_call", toolCallId="t", title="Edit", status=status, content=diffs)
        return wire.client.updates()[-1]["content"]

    return content


@pytest.mark.parametrize("status", ["pending", "completed"])
@pytest.mark.parametrize("new", ["changed", "line 10 and more"])
@pytest.mark.parametrize("done", [False, True])
@pytest.mark.parametrize("whole", [False, True])
async def test_a_diff_gets_its_line_numbers_from_the_file(edit, whole, done, new, status):
    after = NOTES.replace("line 10", new)
    change = (NOTES, after) if whole else ("line 10", new)
    [diff] = edit(after if done else NOTES, change, status=status)

    assert "@@ -7,7 +7,7 @@\n" in diff["patch"]["text"]
    assert f" line 9\n-line 10\n+{new}\n line 11\n" in diff["patch"]["text"]


async def test_several_fragments_of_one_file_are_one_patch(edit):
    [diff] = edit(NOTES, ("line 2\n", ""), ("line 18\n", "x\n"))

    assert "@@ -1,5 +1,4 @@" in diff["patch"]["text"]
    assert "@@ -15,6 +14,6 @@" in diff["patch"]["text"]


@pytest.mark.parametrize("on_disk", [None, "other\n", "a\nhello\nb\nhello\n"])
async def test_a_fragment_that_cannot_be_placed_is_shown_without_line_numbers(edit, on_disk):
    diff, shown = edit(on_disk, ("hello", "goodbye"))

    assert ("patch" in diff, diff["changes"][0]["operation"]) == (False, "modify")
    assert shown["content"] == text("```diff\n-hello\n+goodbye\n```")


async def test_a_diff_without_old_text_adds_a_file(edit, tmp_path):
    [diff] = edit(None, (None, "new\n"))

    assert [(c["operation"], c["path"]) for c in diff["changes"]] == [
        ("add", str(tmp_path / "notes.txt"))
    ]
    assert diff["patch"]["text"].endswith("@@ -0,0 +1,1 @@\n+new\n")


@pytest.mark.rule("SUB-4", "SUB-6", "ENT-4")
async def test_a_child_has_its_own_state_and_can_be_cancelled_only_if_it_says_so(up):
    wire = up()
    running = {"state": "running"}
    wire.agent.update("subagent_update", sessionId="child", state=running, _meta={"a": 1})
    wire.agent.update("agent_message_chunk", "child", content=text("hi"))
    wire.client.notify("session/cancel", sessionId="child")
    wire.agent.update("subagent_update", sessionId="child", capabilities={"cancel": {}}, _meta={})
    wire.client.notify("session/cancel", sessionId="child")
    prompt = wire.client.request("session/prompt", sessionId="child", prompt=[text("no")])

    heard = [message["params"] for message in wire.client.asked("session/update")]
    assert [(p["sessionId"], p["update"]["sessionUpdate"]) for p in heard] == [
        (SESSION, "subagent_update"),
        ("child", "state_update"),
        ("child", "agent_message_chunk"),
        (SESSION, "subagent_update"),
    ]
    assert heard[-1]["update"]["_meta"] == {"a": None}
    assert (len(wire.agent.asked("session/cancel")), wire.client.outcome(prompt)) == (1, -32602)
