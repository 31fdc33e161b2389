"""What reads bytes or text with no connection behind it."""

import io
import re
import tempfile
from contextlib import suppress
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from antiphon.check import Monitor
from antiphon.check.formats import as_json, as_junit
from antiphon.check.recording import Recorder, Recording
from antiphon.check.summary import print_summary
from antiphon.protocol import v1, v2
from antiphon.protocol.codec import decode, encode
from antiphon.protocol.errors import InvalidValue
from antiphon.protocol.frames import Oversized, read_envelope
from antiphon.session.ansi import CONTROLS, AnsiStripper, strip_ansi
from antiphon.session.diff import text_diff
from antiphon.session.patch import parse_patch
from antiphon.session.tree import SessionTree
from antiphon.transport.lines import LineSplitter
from antiphon.transport.network.events import EventSplitter
from antiphon.transport.network.routing import route_of
from tests.fuzz.conversations import OPENINGS, draw_everywhere, from_agent, from_client
from tests.fuzz.mutations import CUTS, EDITS, TEXT, cut_up, edited, examples
from tests.support.folding import output, say
from tests.support.strategies import wire

STREAM = st.lists(
    st.sampled_from([b"\n", b"\r", b"\n\n", b"data:", b" ", b":", b"{}", b"\xff", b"a" * 9]),
    max_size=24,
).map(b"".join)
SHAPES = [
    shape
    for schema in (v1, v2)
    for method in (schema.AGENT_METHODS | schema.CLIENT_METHODS).values()
    for shape in (method.params, method.result)
    if shape
]


def split(splitter, pieces):
    frames = [frame for piece in pieces for frame in splitter.feed(piece)]
    return [None if type(frame) is Oversized else frame for frame in frames]


@examples(200)
@given(STREAM, CUTS)
def test_lines_are_the_same_however_they_arrive(data, cuts):
    expected = [line if len(line) <= 12 else None for line in data.split(b"\n")]
    assert split(LineSplitter(12), cut_up(data + b"\n", cuts)) == expected


@examples(200)
@given(STREAM, CUTS)
def test_events_are_the_same_however_they_arrive(data, cuts):
    frames = split(EventSplitter(12), cut_up(data, cuts))
    assert frames == split(EventSplitter(12), [data])
    assert all(len(frame) <= 24 and b"\n" not in frame for frame in frames if frame)


@examples(200)
@given(TEXT.map(str.encode) | st.binary(), CUTS)
def test_no_escape_survives_however_it_arrives(data, cuts):
    stripper = AnsiStripper()
    text = "".join(map(stripper.feed, cut_up(data, cuts))) + stripper.feed(b"", final=True)
    assert text == strip_ansi(data)
    assert not re.search(f"[{CONTROLS}\r]", text)


@examples(100)
@given(TEXT, TEXT, TEXT)
def test_a_patch_names_its_file_and_a_damaged_one_is_read(name, old, new):
    path = "/a" + name.replace("\0", "")
    diff = text_diff(path, old, new)
    assert [file.path for file in parse_patch(diff.patch)] in ([], [diff.changes[0].path])
    hunks = [hunk for file in parse_patch(f"diff --git {name}{old}{new}") for hunk in file.hunks]
    assert all(line[0] in " +-" for hunk in hunks for line in hunk.lines)


@examples(200)
@given(st.sampled_from(SHAPES), st.data(), EDITS)
def test_what_the_reader_accepts_it_reads_the_same_again(shape, data, edits):
    frame = edited({"params": data.draw(wire(shape))}, edits)
    route_of(frame)
    try:
        value = decode(shape, read_envelope(frame).params or b"{}")
    except (InvalidValue, ValueError, RecursionError):
        return
    with suppress(RecursionError):  # the peer's limit on nesting comes first
        written = encode(value)
        if b'"changes":[]' not in written:  # READ-2 emptied it, and the relay drops such a diff
            assert decode(shape, written) == value, frame


@examples(40)
@given(st.lists(TEXT, max_size=3), TEXT)
def test_any_text_is_drawn(chunks, patch):
    tree = SessionTree("1")
    diff = v2.Diff([v2.FileModified("/a")], v2.DiffPatch("git_patch", "diff --git /a /a\n" + patch))
    updates = [
        *map(say, chunks),
        *[output("t", chunk.encode()) for chunk in chunks],
        v2.ToolCallUpdate("c", title=patch, content=[diff, v2.TerminalReference("t")]),
    ]
    for update in updates:
        tree.root.apply(update)
    draw_everywhere(tree, [("1", update) for update in updates])


@examples(60)
@given(st.sampled_from([1, 2]), st.data())
def test_any_conversation_is_recorded_and_judged(version, data):
    said = st.tuples(st.just("agent"), from_agent(version))
    said |= st.tuples(st.just("client"), from_client(version))
    lines = [(side, edited(message, [])) for side, message in OPENINGS[version]]
    lines += data.draw(st.lists(said, min_size=1, max_size=8))
    with tempfile.TemporaryDirectory() as folder:
        recorder = Recorder(path := Path(folder, "recording"))
        for side, line in lines:
            recorder.write(side, [line])
        recorder.close()
        entries = list(Recording(path))
        assert len(entries) == len(lines)
        path.write_bytes(b"\xff".join(cut_up(path.read_bytes(), data.draw(CUTS))))
        with suppress(InvalidValue):
            list(Recording(path))
    for messages in lines, [(entry.sender, entry.message) for entry in entries]:
        monitor = Monitor()
        for side, message in messages:
            monitor.see(side, message)
        report = monitor.finish()
    print_summary(report, Console(file=io.StringIO()))
    assert encode(as_json(report))
    assert as_junit(report)
