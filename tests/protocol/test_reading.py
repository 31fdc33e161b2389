import json

import pytest
from msgspec import UNSET

from antiphon.protocol import v2
from antiphon.protocol.codec import checked, decode, encode, without_lone_surrogates
from antiphon.protocol.errors import InvalidValue
from antiphon.protocol.model import Custom

TEXT = {"type": "text", "text": "hi"}


def read(shape, message):
    return decode(shape, json.dumps(message).encode())


def update(tag, **fields):
    return read(v2.SessionUpdate, {"sessionUpdate": tag, **fields})


@pytest.mark.rule("ENT-3")
def test_absent_null_and_value_stay_distinct():
    call = update("tool_call_update", toolCallId="t", title=None, name="grep")
    assert (call.kind, call.title, call.name) == (UNSET, None, "grep")


@pytest.mark.rule("READ-1")
@pytest.mark.parametrize("field", ["title", "status", "content", "capabilities", "_meta"])
def test_a_bad_optional_value_reads_as_absent(field):
    call = update("tool_call_update", toolCallId="t", name="grep", **{field: 7})
    assert call == v2.ToolCallUpdate("t", name="grep")


@pytest.mark.rule("READ-1")
def test_a_bad_required_list_reads_as_empty_but_a_missing_one_fails():
    assert read(v2.ListSessionsResponse, {"sessions": "none"}).sessions == []
    with pytest.raises(InvalidValue, match="sessions: is missing"):
        read(v2.ListSessionsResponse, {})


@pytest.mark.rule("READ-2")
def test_bad_items_are_dropped_and_the_rest_kept():
    message = update("agent_message", messageId="m", content=[1, TEXT, {"type": "text"}, None])
    assert message.content == [v2.TextContent("hi")]


@pytest.mark.rule("READ-2")
def test_dropping_items_may_empty_a_list_that_needs_one():
    assert read(v2.Diff, {"changes": [{"operation": "add"}]}).changes == []
    for changes in ([], "all"):
        with pytest.raises(InvalidValue, match="changes"):
            read(v2.Diff, {"changes": changes})


@pytest.mark.rule("READ-2", "BG-1")
def test_one_bad_background_item_makes_the_list_unreported():
    background = [{"type": "terminal", "terminalId": "t"}, {"type": "terminal"}]
    assert update("state_update", state="idle", background=background).background is UNSET


@pytest.mark.rule("READ-3")
def test_null_reads_as_empty_where_nothing_else_bad_does():
    request = read(v2.NewSessionRequest, {"cwd": "/", "mcpServers": None})
    assert (request.mcp_servers, request.additional_directories) == ([], UNSET)
    for servers in ({}, [1]):
        with pytest.raises(InvalidValue, match="mcpServers"):
            read(v2.NewSessionRequest, {"cwd": "/", "mcpServers": servers})


@pytest.mark.rule("READ-4")
@pytest.mark.parametrize(
    ("shape", "message", "field"),
    [
        (v2.PromptRequest, {"sessionId": "s", "prompt": [TEXT, 1]}, "prompt[1]"),
        (
            v2.PromptRequest,
            {"sessionId": "s", "prompt": [TEXT], "idempotencyKey": ""},
            "idempotencyKey",
        ),
        (v2.ResumeSessionRequest, {"sessionId": "s", "cwd": "/", "replayFrom": 0}, "replayFrom"),
        (v2.SessionUpdate, {"sessionUpdate": "usage_update", "used": -1}, "used"),
    ],
)
def test_other_fields_are_strict(shape, message, field):
    with pytest.raises(InvalidValue) as error:
        read(shape, message)
    assert str(error.value).startswith(f"{field}: ")


@pytest.mark.rule("READ-4")
def test_a_reader_checks_neither_paths_nor_base64():
    terminal = update("terminal_update", terminalId="t", cwd="here", output={"data": "?"})
    assert (terminal.cwd, terminal.output.data) == ("here", "?")


@pytest.mark.rule("EXT-2")
def test_unknown_fields_are_ignored():
    assert read(v2.ContentBlock, TEXT | {"colour": "red"}) == v2.TextContent("hi")


@pytest.mark.rule("EXT-3")
def test_unknown_tags_and_values_are_kept():
    report = update("weather_report", sky={"clouds": None})
    assert report == v2.UnknownUpdate("weather_report", {"sky": {"clouds": None}})
    status = update("tool_call_update", toolCallId="t", status="dreaming").status
    assert (status, type(status)) == ("dreaming", Custom)


@pytest.mark.rule("EXT-3")
@pytest.mark.parametrize(
    ("shape", "message", "problem"),
    [
        (v2.ContentBlock, {"type": "text", "text": 1}, "text: expected a string"),
        (v2.ContentBlock, {"text": "hi"}, "type: expected one of text"),
        (v2.ReplayFrom, {}, "type: expected one of start"),
        (v2.AnyPlan, {"type": "_graph"}, "planId: is missing"),
        (v2.ElicitationSchema, {"type": "_tree", "properties": {}}, "type: '_tree' is not one of"),
        (v2.ResourceContents, {"uri": "file:///a"}, "is missing"),
    ],
)
def test_a_bad_payload_never_reads_as_unknown(shape, message, problem):
    with pytest.raises(InvalidValue, match=problem):
        read(shape, message)


@pytest.mark.rule("EXT-1", "FRAME-8")
@pytest.mark.parametrize(
    ("mistake", "problem"),
    [
        (v2.ToolCallUpdate("t", status="complete"), "status: 'complete' is not one of pending"),
        (v2.ToolCallUpdate("t", kind="deploy"), "a custom value starts with '_'"),
        (v2.ToolCallUpdate("t", title=7), "title: expected a string, got an integer"),
        (
            v2.ToolCallUpdate("t", locations=[v2.ToolCallLocation("src/a.py")]),
            "locations[0].path: expected an absolute path, got 'src/a.py'",
        ),
        (v2.ToolCallUpdate("t", locations=[v2.ToolCallLocation("/a", 0)]), "locations[0].line: "),
        (v2.AgentMessage("m", ["hi"]), "content[0]: expected an object, got a string"),
        (v2.AgentMessage("m", [v2.UnknownContentBlock("video")]), "content[0].type: 'video'"),
        (v2.ImageContent("not base64", "image/png"), "data: expected base64"),
        (v2.TerminalOutputChunk("t", "not base64"), "data: expected base64"),
        (
            v2.AgentMessage("m", [v2.AudioContent(data, "audio/wav") for data in ("aGk=", "?")]),
            "content[1].data: expected base64",
        ),
        (v2.ResourceLink("a", "a b"), "uri: expected a URI"),
        (v2.SessionInfoUpdate(updated_at="2027-01-02T03:04:05"), "updatedAt: expected an RFC"),
        (v2.Diff([]), "changes: "),
        (v2.ToolCallUpdate("t", raw_input=object()), "object cannot be sent as JSON"),
    ],
)
def test_an_authors_mistake_names_the_field(mistake, problem):
    with pytest.raises(InvalidValue) as error:
        checked(mistake)
    assert problem in str(error.value)


def test_half_a_character_is_replaced_in_both_directions():
    assert json.loads(encode(v2.TextContent("a\ud83db")))["text"] == "a\ufffdb"
    received = rb'{"type":"text","text":"a\ud83d \ud83d\ude42 \\ud83d"}'
    text = decode(v2.ContentBlock, without_lone_surrogates(received)).text
    assert text == "a\ufffd 🙂 \\ud83d"


@pytest.mark.parametrize("ahead", ["", "\ud83d"], ids=["plain", "behind half a character"])
def test_what_json_cannot_hold_is_null_or_refused(ahead):
    cycle = []
    cycle.append(cycle)
    assert encode([ahead, float("nan")]).endswith(b",null]")
    for value in cycle, {(1,): 1}, 10**5000:
        with pytest.raises(InvalidValue, match="cannot be sent as JSON"):
            encode([ahead, value])
