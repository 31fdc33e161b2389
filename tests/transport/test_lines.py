from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from antiphon.protocol.frames import Oversized
from antiphon.transport.lines import LineSplitter


@given(
    stream=st.text("a日\r\n", max_size=60).map(str.encode),
    cuts=st.sets(st.integers(0, 180)),
    limit=st.integers(1, 30),
)
def test_any_split_of_the_stream_reads_the_same(stream, cuts, limit):
    splitter = LineSplitter(limit)
    pieces = [stream[start:end] for start, end in pairwise([0, *sorted(cuts), len(stream) + 180])]
    frames = [frame for piece in pieces for frame in splitter.feed(piece)] + splitter.finish()
    lines = stream.removesuffix(b"\n").split(b"\n") if stream else []
    assert [None if isinstance(frame, Oversized) else frame for frame in frames] == [
        None if len(line) > limit else line for line in lines
    ]


def test_a_line_is_refused_as_soon_as_it_passes_the_limit():
    splitter = LineSplitter(4)
    assert [type(frame) for frame in splitter.feed(b"12345")] == [Oversized]
    assert splitter.feed(b"6" * 100) == []
    assert splitter.feed(b"7\nnext\n") == [b"next"]
