import re
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from antiphon.session.ansi import AnsiStripper, strip_ansi
from tests.support.strategies import seeded

pytestmark = pytest.mark.rule("SEC-1")
PIECES = [
    b"\x1b",
    b"[",
    b"]",
    b"(",
    b"P",
    b"\\",
    b"1;",
    b"m",
    b"\x07",
    b"\r",
    b"\n",
    b"\xc2",
    b"\x9c",
]


@pytest.mark.parametrize(
    ("raw", "text"),
    [
        ("\x1b[1;31mred\x1b[0m\tand\n", "red\tand\n"),
        ("\x1b[2J\x1b[?1049h\x1bc\x1b(Ba", "a"),
        ("\x1b]52;c;c2VjcmV0\x07a", "a"),
        ("\x1b]8;;https://example.com\x1b\\link\x1b]8;;\x1b\\", "link"),
        ("\x1b]0;never ended\nnext line", "\nnext line"),
        ("a\x00\x08\x7f\x9bb\x1b", "ab"),
        ("a\u202eb\u2066c\u200f", "abc"),
        ("a\r\nb\r\r\n10%\r20%\r", "a\nb\n10%\n20%"),
        ("👩\u200d🚀 日本語 שלום", "👩\u200d🚀 日本語 שלום"),
        (b"\xff ok \xe6\x97", "\ufffd ok \ufffd"),
    ],
)
def test_only_text_is_left(raw, text):
    assert strip_ansi(raw) == text


@pytest.mark.rule("TERM-2")
@seeded(500)
@given(st.lists(st.sampled_from([*PIECES, "é🙂\u202e".encode()])).map(b"".join), st.data())
def test_any_split_reads_the_same(raw, data):
    cuts = sorted(data.draw(st.lists(st.integers(0, len(raw)))))
    stripper = AnsiStripper()
    text = "".join(stripper.feed(raw[start:end]) for start, end in pairwise([0, *cuts, len(raw)]))
    assert text + stripper.feed(b"", final=True) == strip_ansi(raw)
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", text)


@pytest.mark.parametrize(
    ("start", "rest"), [("", "\x1b]"), ("\x1b[", "1;"), ("\x1b]", "ab"), ("", "\r")]
)
def test_endless_escapes_are_not_rescanned(start, rest):
    # Quadratic work on this much would outlast the test's timeout.
    assert strip_ansi(start + rest * 500_000) == ""
    stripper = AnsiStripper()
    assert not any(map(stripper.feed, [start, *[rest * 20] * 25_000]))
