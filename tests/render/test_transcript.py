import io
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len
from rich.console import Console, Group

from antiphon.protocol import v2
from antiphon.render import Transcript, make_console
from antiphon.render.diffs import draw_diff
from antiphon.render.prose import MAX_UNFINISHED, Prose
from antiphon.session.ansi import strip_ansi
from antiphon.session.diff import join_diffs, move_diff, text_diff
from tests.support.folding import output, say
from tests.support.strategies import logs, seeded, typed

RUNNING = v2.StateUpdate("running")
ALLOW = v2.PermissionOption("a", "Allow", "allow_once")


def transcript(width=None):
    """For a pipe, or for a terminal of `width` that has no colours."""
    file = io.StringIO()
    if width is None:
        return Transcript(make_console(file), cwd="/p")
    return Transcript(Console(file=file, force_terminal=True, color_system=None, width=width))


def drawn(*updates, width=None, every=1):
    view = transcript(width)
    for count, update in enumerate(updates):
        if isinstance(update, v2.PermissionRequest):
            view.ask(update)
            view.answer(update, update.options[0])
        else:
            view.show(*(update if isinstance(update, tuple) else ("s", update)))
        if count % every == 0:
            view.flush()
    view.finish()
    return view.console.file.getvalue()


def plan(*statuses):
    entries = [v2.PlanEntry(f"Step {n}", "low", status) for n, status in enumerate(statuses)]
    return v2.PlanUpdate(v2.PlanItems("p", entries))


def test_a_turn_reads_as_plain_text():
    diff = join_diffs(text_diff("/p/a", "1\n2\n", "1\ntwo\n"), move_diff("/p/b", "/q/b"))
    edit = v2.ToolCallUpdate("e", title="Edit a", kind="edit", content=[diff])
    assert drawn(
        v2.UserMessage("u", [v2.TextContent("Go")]),
        RUNNING,
        v2.AgentThoughtChunk("m", v2.TextContent("Hm")),
        plan("in_progress", "pending"),
        v2.ToolCallUpdate("e", title="A stand-in"),
        v2.PermissionRequest("s", "Edit it?", [ALLOW], subject=v2.ToolCallSubject(edit)),
        v2.ToolCallUpdate("e", status="completed", content=[diff]),
        plan("completed", "pending"),
        v2.ToolCallUpdate("t", title="Test", content=[v2.TerminalReference("x")]),
        v2.TerminalUpdate("x", command="make test"),
        output("x", b"\x1b[3"),
        output("x", b"1mone\r\ntw"),
        v2.TerminalUpdate("x", output=v2.TerminalOutput("G1szMW1vbmUNCnR3bw==")),
        v2.TerminalUpdate("x", exit_status=v2.TerminalExitStatus(2)),
        v2.ToolCallUpdate("t", status="failed"),
        v2.SubagentUpdate("c", title="Helper"),
        ("c", say("Found it")),
        ("c", v2.StateUpdate("idle")),
        v2.Notice("warning", "Low on tokens"),
        v2.UnknownUpdate("_acme/build", {"ok": True}),
        v2.StateUpdate("idle", [v2.BackgroundSubagent("c")], "max_tokens"),
        v2.StateUpdate("idle", [v2.BackgroundSubagent("c")], "max_tokens"),
    ).split("\n\n") == [
        "❯ Go",
        "∴ Hm",
        "Plan  0 of 2 done\n  ● Step 0\n  ○ Step 1",
        "● Edit a  edit\n  modified a +1 -1\n  1  1\n  2 -2\n  2 +two\n  moved b → /q/b\n"
        "  ? Permission: Edit it?\n    → Allow\n  ✓ completed",
        "Plan  1 of 2 done\n  ✓ Step 0",
        "● Test\n  $ make test\n  │ one\n  │ two\n  └ exit 2\n  ✗ failed",
        "◆ Helper  subagent\n│ Found it",
        "! Low on tokens",
        '◇ _acme/build {"ok":true}',
        "■ Stopped at the token limit\n◌ In the background: Helper\n",
    ]


def test_a_pipe_gets_the_answer_as_it_comes_and_as_it_is():
    view, text = transcript(), "# [b]Hi[/b] :smile:\t**x**  \n\n\n" + "word " * 500
    view.show("s", say(text))
    view.flush()
    assert view.console.file.getvalue() == text


@pytest.mark.rule("MSG-2")
def test_a_terminal_gets_markdown_however_it_was_cut():
    text = "**Bold** List<T> [a](https://example.com)\n\n```\nx\n\ny\n```\n\n1. one\n\n2. two"
    lines = [row.strip() for row in drawn(*map(say, text), width=60).splitlines() if row.strip()]
    assert lines == ["Bold List<T> a (https://example.com)", "x", "y", "1 one", "2 two"]


@pytest.mark.rule("ENT-3")
def test_a_replacement_is_made_in_place_or_else_announced():
    updates = say("hunter2"), v2.AgentMessage("m", [v2.TextContent("hidden")])
    assert drawn(*updates, width=40).split() == ["hidden"]
    assert drawn(*updates) == (
        "hunter2\n\n(An earlier message was replaced by what follows.)\n\nhidden\n"
    )
    assert drawn(say("a"), v2.AgentMessage("m", [v2.TextContent("ab")])) == "ab\n"


@pytest.mark.rule("SEC-1")
@pytest.mark.parametrize("width", [None, 200])
def test_hostile_text_stays_text_wherever_it_is_put(width):
    bad = "[red]A[/red]\x1b]52;c;eA==\x07\x1b[2J\x9b\r\x08\u202e &#x202e; <http://a.test/%1B%07> Z"
    text = v2.TextContent(bad)
    content = [v2.ToolOutput(text), text_diff(f"/{bad}", None, bad), v2.TerminalReference("x")]
    updates = [
        say(bad),
        v2.UserMessage("u", [text]),
        v2.AgentThought("t", [v2.ResourceLink(bad, bad)]),
        v2.ToolCallUpdate("t", title=bad, kind=bad, content=content, raw_input=bad),
        v2.TerminalUpdate("x", command=bad, exit_status=v2.TerminalExitStatus(signal=bad)),
        output("x", bad.encode()),
        v2.PlanUpdate(v2.PlanItems("p", [v2.PlanEntry(bad, bad, bad)])),
        v2.PlanUpdate(v2.PlanMarkdown("p", bad)),
        v2.Notice(bad, bad, bad),
        v2.SubagentUpdate("c", bad, bad),
        v2.CompactionUpdate("c", "failed", error=bad),
        v2.UnknownUpdate(f"_{bad}", {bad: bad}),
        v2.StateUpdate("idle", stop_reason=bad, error=v2.ErrorObject(1, bad, bad)),
        v2.PermissionRequest(
            "s", bad, [v2.PermissionOption("a", bad, bad)], bad, v2.CommandSubject(bad, bad)
        ),
    ]
    for update in updates:
        result = drawn(RUNNING, update, width=width)
        assert not re.search("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]", result), update
        assert "[red]A[/red]" in result
        assert "Z" in result


def test_a_request_shows_all_of_its_command():
    subject = v2.CommandSubject("ls " + "a" * 60 + "\x1b]0;; rm b\x07", "/p")
    result = drawn(v2.PermissionRequest("s", "List?", [ALLOW], subject=subject), width=30)
    assert "".join(result.split()).count("a" * 60 + r"\x1b]0;;rmb\x07") == 1


def test_a_request_without_a_diff_shows_where_and_with_what():
    call = v2.ToolCallUpdate("t", locations=[v2.ToolCallLocation("/etc/a")], raw_input={"n": 1})
    request = v2.PermissionRequest("s", "Tidy?", [ALLOW], subject=v2.ToolCallSubject(call))
    assert '? Permission: Tidy?\n    /etc/a\n    {"n":1}\n' in drawn(request)


def test_what_is_left_out_of_a_tool_call_is_said():
    content = [
        text_diff("/p/long", None, "a\n" * 401),
        text_diff("/p/wide", None, "b" * 2500),
        v2.ToolOutput(v2.TextContent("c\n" * 25)),
    ]
    result = drawn(v2.ToolCallUpdate("t", status="completed", content=content))
    notes = ["the first 400 lines are shown", "500 more characters", "15 more lines"]
    assert re.findall("… (.*)", result) == notes


def test_an_endless_fence_is_scanned_once():
    assert drawn(say("~" * 1_000_000), width=80).count("~") == 1_000_000


@seeded(100)
@given(logs(), typed(v2.PermissionRequest), st.sampled_from([None, 30]))
def test_any_session_can_be_drawn_within_the_width(log, request, width):
    view = transcript(width)
    for update in log:
        view.show("1", update)
        view.flush()
        view.console.print(Group(*view.unfinished()), crop=False)
    view.ask(request)
    view.finish()
    rows = view.console.file.getvalue().splitlines()
    assert width is None or max(map(cell_len, rows)) <= width


@pytest.mark.parametrize("width", [None, 80])
def test_nothing_of_a_long_stream_is_lost(width):
    words = [f"w{number}" for number in range(100_000)]
    result = drawn(*(say(f"{word} ") for word in words), width=width, every=5000)
    assert "".join(result.split()) == "".join(words)


@pytest.mark.parametrize("width", [None, 20])
def test_a_flood_of_output_keeps_its_lines_and_its_margins(width):
    data = "\x1b[31m日本語\x1b[0m and then some more\n\n".encode() * 20_000
    rows = drawn(v2.SubagentUpdate("c"), ("c", output("t", data)), width=width).splitlines()
    pieces = (
        ["│ │ 日本語 and then ", "│ │ some more"] if width else ["│ │ 日本語 and then some more"]
    )
    assert rows[2:] == [*pieces, "│ │"] * 20_000


def test_a_long_answer_that_comes_whole_is_still_markdown():
    assert "*" not in drawn(say(f"**Bold** {'word ' * 100}\n\n" * 100), width=80)


@pytest.mark.parametrize(("start", "chunk"), [("", "x" * 50), ("", "a b "), ("```c\n", "x;\n\n")])
def test_what_is_redrawn_stays_small(start, chunk):
    prose = Prose()
    prose.append(start)
    for _ in range(100):
        prose.append(chunk * 50)
        prose.take_finished()
        assert len(prose.text) <= MAX_UNFINISHED
        assert prose.text.startswith(start)


@pytest.mark.parametrize("width", [20, 100])
@pytest.mark.parametrize(
    "text",
    [
        "> " * 30 + "needle",
        "> " * 8 + "needle",
        "".join(f"{'  ' * depth}- item\n" for depth in range(15)) + "  " * 15 + "- needle",
        "| a |\n|---|\n| `b | needle` |",
        f"| a | b |\n|---|---|\n| c | {'x' * 120}needle |",
        "[1]: https://example.com/needle",
    ],
    ids=["deep quote", "quote", "list", "extra cell", "wide cell", "reference"],
)
def test_markdown_loses_no_text(text, width):
    assert "needle" in re.sub(r"\W", "", drawn(say(text), width=width))


@pytest.mark.parametrize(("name", "coloured"), [("a.py", True), ("a.unknown", False)])
def test_a_diff_has_the_colours_of_its_language(name, coloured):
    console = Console(file=io.StringIO(), force_terminal=True, color_system="standard", width=24)
    new = "\ndef f():\n\treturn 'a line that must be wrapped'\n\n"
    console.print(draw_diff(text_diff(f"/p/{name}", "\ngone\n\n", new), "/p"))
    shown = console.file.getvalue()
    assert ("\x1b[94mdef\x1b[0m" in shown) is coloured
    assert "\x1b[31mgone" in shown
    assert strip_ansi(shown).split()[4:] == [
        *("1", "2", "-gone", "2", "+def", "f():", "3", "+", "return", "'a", "line", "that"),
        *("must", "be", "wrapped'", "4"),
    ]


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("```console\na\n```", ["a"]),
        ("````\n```\n````\nExit code 1", ["```", "Exit code 1"]),
        ("```\nnever closed", ["```", "never closed"]),
    ],
)
def test_a_tools_output_is_shown_without_the_fences_around_it(text, lines):
    content = [v2.ToolOutput(v2.TextContent(text))]
    shown = drawn(v2.ToolCallUpdate("t", title="Run", status="completed", content=content))
    assert re.findall("│ (.*)", shown) == lines
