import base64
import re
from html.parser import HTMLParser

import pytest
from hypothesis import given

from antiphon.protocol import v2
from antiphon.render.html import export_html
from antiphon.render.html.parts import Document
from antiphon.render.html.transcript import Transcript, topic_of
from antiphon.session.diff import text_diff
from antiphon.session.tree import SessionTree
from tests.support.browser import HOSTILE
from tests.support.command import DEMO_AGENT, antiphon, antiphon_json
from tests.support.strategies import logs, seeded


def said(text, message_id="m"):
    return v2.AgentMessageChunk(message_id, v2.TextContent(text))


def printed(text):
    return v2.TerminalOutputChunk("t", base64.b64encode(text.encode()).decode())


def exported(*updates):
    tree = SessionTree("s", [v2.SessionNotification("s", update) for update in updates])
    return export_html((tree, "/p")).partition("<body>")[2]


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.text, self.tags, self.attributes = "", set(), []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


class Live:
    """A document that follows a session, and the parts that a browser would have by now."""

    def __init__(self, tree=None):
        self.tree = tree or SessionTree("s")
        self.document = Document(Transcript(self.tree.state_of, "/p").timeline, "s")
        self.parts = {}

    def show(self, *updates):
        """Return how many characters the updates cost."""
        for update in updates:
            self.tree.root.apply(update)
            self.document.touched |= {"s", topic_of("s", update)}
        changes = list(self.document.changes())
        while self.document.touched:
            changes += self.document.changes()
        self.parts.update(changes)
        return sum(len(html) for _, html in changes)

    def html(self, part_id="root"):
        slot = r'<div id="(\w+)" data-part></div>'
        return re.sub(slot, lambda found: self.html(found[1]), self.parts[part_id])


@seeded(100)
@given(logs())
def test_swapping_changed_parts_gives_what_drawing_afresh_does(log):
    live = Live()
    for update in log:
        live.show(update)
    fresh = Live(live.tree)
    fresh.show()
    assert live.html() == fresh.html()
    assert "UNSET" not in exported(*log)


@pytest.mark.parametrize(
    "grow",
    [
        lambda n: said(f"Paragraph {n}. " * 200 + "\n\n"),
        lambda n: said(f"{n} " * 1000),
        lambda n: said("```text\n" * (n == 0) + f"line {n}\n" * 400),
        lambda n: printed(f"\x1b[31mline {n}\n" * 5000),
        lambda n: printed(f"{n}é" * 20_000),
        lambda n: said(f"Message {n}", str(n)),
    ],
    ids=["paragraphs", "one line", "one fence", "output", "output of one line", "messages"],
)
def test_what_an_update_costs_does_not_grow_with_the_session(grow):
    live = Live()
    live.show(*map(grow, range(1000)))
    costs = [live.show(grow(n)) for n in range(1000, 1020)]
    assert max(costs) < 150_000
    assert len(live.html()) < 300_000
    assert "1019" in live.html()
    assert "Show earlier" in live.html()
    assert "\ufffd" not in live.html()


def test_all_that_was_left_out_can_be_had():
    live = Live()
    text = "".join(f"line {n}\n" for n in range(30_000))
    live.show(printed(text))
    while hidden := re.search(r'data-part-id="(\w+)"', live.html()):
        live.document.widen(hidden[1])
        live.show()
    assert text in Parsed(live.html()).text


def test_an_export_leaves_nothing_out():
    words = [f"w{n}" for n in range(15_000)]
    lines = "\n".join(words)
    edit = v2.ToolCallUpdate("c", content=[text_diff("/p/a.txt", None, lines[:36_000])])
    html = exported(said(" ".join(words)), said(f"```\n{lines}\n```", "2"), printed(lines), edit)
    assert re.findall(r"w\d+", Parsed(html).text)[:-1] == words * 3 + lines[:36_000].split()[:-1]
    assert "button" not in Parsed(html).tags


@pytest.mark.rule("SEC-1")
def test_hostile_text_makes_no_element_and_no_link_but_to_the_web():
    link = v2.ResourceLink(HOSTILE, "javascript:alert(1)")
    picture = v2.ImageContent("PHN2Zz4=", "image/svg+xml")
    parsed = Parsed(
        exported(
            v2.SessionInfoUpdate(HOSTILE),
            said(HOSTILE),
            v2.AgentMessage("2", [link, picture]),
            v2.TerminalUpdate("t", HOSTILE),
            printed(HOSTILE),
            v2.ToolCallUpdate("c", title=HOSTILE, content=[text_diff("/p/<b>.html", "", HOSTILE)]),
            v2.UnknownUpdate("_x", {HOSTILE: HOSTILE}),
        )
    )
    assert not parsed.tags & {"script", "style", "img", "button", "b"}
    assert not [name for name, _ in parsed.attributes if name.startswith(("on", "s", "data-do"))]
    assert {v[:17] for name, v in parsed.attributes if name == "href"} == {"http://localhost/"}
    assert not {"\x1b", "\x07", "\u202e"} & set(parsed.text)


@pytest.mark.parametrize(
    "text", ["|a" * 50 + "\n" + "|-" * 50 + "\n" + "a\n" * 50, ">" * 19 + "a\n" * 500]
)
def test_markdown_that_is_costly_to_parse_is_shown_as_it_is(text):
    assert not Parsed(exported(said(text))).tags & {"table", "blockquote"}


def test_a_full_table_is_drawn_however_dense():
    assert exported(said("|a|b\n|-|-\n" + "|1|2\n" * 1000)).count("<td>") == 2000


def test_markdown_that_would_swell_is_shown_as_it_is():
    assert len(exported(said(f"[a]: http://x/{'y' * 2000}\n\n" + "[a] " * 900))) < 10_000


@pytest.mark.parametrize(
    ("output", "html"),
    [
        (
            "\x1b[1;31ma\x1b[22mb\x1b[mc",
            '<span class="red bold">a</span><span class="red">b</span>c',
        ),
        ("\x1b[38;5;2;44ma\x1b[39;49mb", '<span class="green on-blue">a</span>b'),
        ("\x1b[38:2::170:0:0ma", '<span class="red">a</span>'),
        ("\x1b[38;5;999m\x1b[48m\x1b[8m<a>\x1b[1A\rb", "&lt;a&gt;\nb"),
        ("\x1b[32m" + "a\n" * 3100 + "b", "a\nb</span>"),
    ],
    ids=["emphasis", "numbered", "rgb", "nonsense", "across pages"],
)
def test_output_keeps_its_colours(output, html):
    assert html in exported(printed(output))


def test_a_diff_is_numbered_and_each_side_highlighted():
    change = text_diff("/p/a.py", 'x = """\nif\n"""\n', "x = 1\nif\n")
    html = exported(v2.ToolCallUpdate("c", status="completed", content=[change]))
    assert "<code>a.py</code>" in html
    assert '<span class="gutter">2  </span><code><span class="magenta">if</span></code>' in html
    assert re.search(r'<del class="row"><span class="gutter">3 -</span><code><span class="g', html)


@pytest.mark.rule("TERM-1")
def test_a_terminal_stands_under_its_call_whichever_came_first():
    call = v2.ToolCallUpdate("c", title="Build", content=[v2.TerminalReference("t")])
    text = Parsed(exported(printed("built"), said("Meanwhile"), call, said("After", "2"))).text
    assert re.findall("built|Meanwhile|Build|After", text) == [
        "Meanwhile",
        "Build",
        "built",
        "After",
    ]


def test_subagents_may_nest_deeply_or_in_a_circle():
    ids = [*map(str, range(1200)), "0"]
    chain = [v2.SessionNotification(ids[n], v2.SubagentUpdate(ids[n + 1])) for n in range(1200)]
    assert export_html((SessionTree("0", chain), None)).count("work subagent") == 1199


def test_the_command_exports_a_stored_session_and_a_recording_alike(tmp_path):
    recording = tmp_path / "recording.jsonl"
    tapped = [*DEMO_AGENT[:-1], "tap", "--out", recording, "--", *DEMO_AGENT]
    run = antiphon_json("run", "/delegate é two", "--v2", "--format", "json", "--", *tapped)
    for source in run["sessionId"], recording:
        parsed = Parsed(antiphon("sessions", "export", source, "--format", "html").stdout)
        assert "The subagent counted 2 words." in parsed.text
        assert "/delegate é two" in parsed.text
        assert not parsed.tags & {"script", "link", "button"}
