"""Valid messages with something wrong deep inside, and text that troubles parsers."""

import json
import logging
import os
from contextlib import contextmanager

from hypothesis import given
from hypothesis import strategies as st

from tests.support.strategies import seeded, wire

SCALE = int(os.environ.get("FUZZ_SCALE", "1"))


def examples(count):
    return seeded(count * SCALE)


_PIECES = [
    *"\n\r\t\0\x07\x1b\x9b\\\"'`*_#>|-+@<&/:% a1\u202e\u0301\u2028日🙂²",
    *[
        "\x1b[",
        "\x1b]8;;",
        "\x1b[38;5;",
        "31m",
        "9" * 5000,
        "```",
        "```diff\n",
        "\n\n",
        "- ",
        "1. ",
    ],
    *["[a](", "![", "http://[", "file://", "<script>", "[/b]", "|a|\n|-|\n", "> " * 300, "../"],
    *["diff --git /a /a\n", "--- /a\n", "+++ /a\n", "@@ -1 +1 @@\n", "@@ -0,0 +1,2 @@\n", "\\400"],
]
TEXT = st.lists(st.sampled_from(_PIECES), max_size=10).map("".join)

# Bytes stand for themselves, since no Python value is written like that.
_VALUES = st.sampled_from(
    [
        *[None, True, 0, -1, 0.5, 1e308, 2**31, 2**63, 2**64, 10**400, "", "1", "2", "_x", "new"],
        *[[], {}, [None], [[]], [{}], {"": {}}, {"type": "_x"}, {"type": []}, "a" * 5000, "\0"],
        *[
            b"1e999",
            b"9" * 5000 + b".0",
            b'"\\ud800"',
            b'"\xff"',
            b'{"\\udc00":1}',
            b'{"\xff":1}',
            b"NaN",
        ],
        *[b"[" * depth + b"]" * depth for depth in (120, 125, 127, 600, 3000)],
    ]
)


def dump(value):
    if isinstance(value, dict):
        return b"{%b}" % b",".join(dump(key) + b":" + dump(item) for key, item in value.items())
    if isinstance(value, list):
        return b"[%b]" % b",".join(map(dump, value))
    return value if isinstance(value, bytes) else json.dumps(value).encode()


def _places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from _places(value[key])
            yield value, key


_PLACE = st.integers(0, 255)
EDITS = st.lists(
    st.tuples(st.just("text"), _PLACE, TEXT)
    | st.tuples(
        st.sampled_from(["replace", "replace", "delete", "repeat", "add"]), _PLACE, _VALUES
    ),
    max_size=2,
)


def edited(message, edits):
    """Return `message` as a frame, with `edits` made."""
    message = json.loads(json.dumps(message))
    for kind, number, value in edits:
        places = list(_places(message))
        if number % 16:  # most edits spare the envelope, or little would get past it
            places = [(each, key) for each, key in places if each is not message]
        if kind == "text":
            places = [(each, key) for each, key in places if type(each[key]) is str]
        if not places:
            break
        parent, key = places[number % len(places)]
        if kind == "delete":
            del parent[key]
        elif kind == "repeat" and isinstance(parent, list):
            parent.append(dump(parent[key]))
        elif kind == "add" and isinstance(parent, dict):
            parent[["_meta", "extra", "type", "status"][number % 4]] = dump({"k": value})
        else:
            parent[key] = dump(value)
    return dump(message)


def mutated(*shares):
    """Draw edited messages from a pool, since drawing one takes longer than trying it."""
    pool = []
    for count, messages in shares:

        @seeded(count * min(SCALE, 8))
        @given(messages)
        def collect(message):
            pool.append(message)

        collect()
    return st.builds(edited, st.sampled_from(pool), EDITS)


def calls(methods, names=None):
    """Draw a valid request or notification."""

    def call(method):
        members = {"params": wire(method.params), "method": st.just(method.name)}
        if method.result:
            members["id"] = st.just("next")
        return st.fixed_dictionaries(members | {"jsonrpc": st.just("2.0")})

    return st.one_of([call(methods[name]) for name in names or methods])


def cut_up(data, cuts):
    ends = sorted({cut % (len(data) + 1) for cut in cuts} | {len(data)})
    return [data[start:end] for start, end in zip([0, *ends], ends, strict=False) if start < end]


CUTS = st.lists(st.integers(0, 255), max_size=6)


@contextmanager
def nothing_caught():
    """Fail on an exception that only a catch-all saw, Antiphon's or asyncio's."""
    records = []
    handler = logging.Handler()
    handler.emit = records.append
    logging.getLogger().addHandler(handler)
    try:
        yield
    finally:
        logging.getLogger().removeHandler(handler)
        for record in records:
            if record.levelno >= logging.ERROR:
                raise record.exc_info[1] if record.exc_info else AssertionError(record.getMessage())
