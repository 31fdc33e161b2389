"""The parts of the network clients that do no I/O."""

import json
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import antiphon
from antiphon.protocol.frames import Oversized
from antiphon.transport.network.address import Address
from antiphon.transport.network.base import one_line
from antiphon.transport.network.events import EventSplitter, as_events
from antiphon.transport.network.ordering import Ordering
from antiphon.transport.network.routing import route_of

STREAM = (
    ': hello\n\nevent: message\ndata: {"a":\ndata:"é"}\nid: 1\n\n\ndata: 2\n\ndata: unfinished\n'
)


@given(st.sampled_from(["\n", "\r", "\r\n"]), st.integers(1, 80))
def test_events_read_alike_however_lines_end_and_bytes_arrive(newline, size):
    data, events = STREAM.replace("\n", newline).encode(), EventSplitter(100)
    frames = [f for at in range(0, len(data), size) for f in events.feed(data[at : at + size])]

    assert [json.loads(frame) for frame in frames] == [{"a": "é"}, 2]
    assert b"\n" not in frames[0]


@pytest.mark.parametrize("event", [b"data: " + b"1" * 50 + b"\n", b"data: 1234\n" * 50])
def test_too_long_an_event_costs_only_itself(event):
    long, short = EventSplitter(20).feed(event + b"\ndata: 2\n\n")

    assert (type(long), short) == (Oversized, b"2")


def test_no_line_break_in_a_frame_reaches_a_stream():
    pretty = one_line(b'{\r\n"a":\n1}')

    assert pretty.splitlines() == [pretty]
    frames = EventSplitter(100).feed(as_events([pretty, b'{"b":\r2}']))
    assert [json.loads(frame) for frame in frames] == [{"a": 1}, {"b": 2}]


def delivered(ordering, *arrivals):
    frames = [(json.dumps(message).encode(), stream) for stream, message in arrivals]
    return [
        json.loads(f) for frame, s in frames for f in ordering.received(frame, route_of(frame), s)
    ]


def test_a_withdrawal_waits_for_its_request():
    question = {"id": 7, "method": "session/request_permission", "params": {"sessionId": "s"}}
    cancel = {"method": "$/cancel_request", "params": {"requestId": 7}}

    assert delivered(Ordering(), (None, cancel), ("s", question)) == [question, cancel]
    assert delivered(Ordering(), ("s", question), (None, cancel)) == [question, cancel]


def test_live_updates_wait_for_a_replay_on_the_other_stream():
    old, older, live = (
        {"method": "session/update", "params": {"sessionId": "s", "n": n}} for n in "abc"
    )
    response, ordering = {"id": 1, "result": {}}, Ordering()
    ordering.sent(route_of(b'{"id":1,"method":"session/resume","params":{"sessionId":"s"}}'))

    arrivals = (None, older), ("s", live), (None, old), (None, response)
    assert delivered(ordering, *arrivals) == [older, old, response, live]


@pytest.mark.parametrize(
    ("given_url", "url", "bearer"),
    [
        ("ws://localhost:1/acp", "ws://localhost:1/acp", "Bearer inherited"),
        ("http://localhost:1", "http://localhost:1/acp", "Bearer inherited"),
        ("https://localhost/team/#token=a%2Bb\n", "https://localhost/team/acp", "Bearer a+b"),
    ],
)
def test_the_pages_url_leads_to_the_endpoint(given_url, url, bearer, monkeypatch):
    monkeypatch.setenv("ANTIPHON_TOKEN", "inherited")
    address = Address(given_url, None)

    assert (address.url, address.headers["Authorization"]) == (url, bearer)


@pytest.mark.parametrize(
    "url", ["ftp://localhost", "ws://", "ws://localhost:x", "ws://a:b@localhost"]
)
def test_a_bad_url_is_named(url):
    with pytest.raises(antiphon.InvalidValue, match=r"^url: "):
        antiphon.connect(url)


async def test_a_missing_extra_names_itself(monkeypatch):
    monkeypatch.delitem(sys.modules, "antiphon.transport.network.http", raising=False)
    monkeypatch.setitem(sys.modules, "aiohttp", None)

    with pytest.raises(antiphon.AntiphonError, match=r"pip install '\.\[remote\]'"):
        async with antiphon.connect("http://127.0.0.1:1"):
            pass
