import pytest
from hypothesis import given
from hypothesis import strategies as st

from antiphon.protocol import v2
from antiphon.protocol.codec import checked, encode
from antiphon.session import SessionState, catch_up
from antiphon.session.content import PIECE_SIZE
from antiphon.session.export import export_state
from tests.support.folding import fold, output, say
from tests.support.strategies import logs, seeded


@pytest.mark.rule("RES-7")
@seeded(400)
@given(logs(), st.data())
def test_folding_the_catch_up_onto_the_old_state_gives_the_new(log, data):
    old, new = fold(*log[: data.draw(st.integers(0, len(log)))]), fold(*log)
    sent = [checked(update, v2.SessionUpdate) for update in catch_up(old, new)]
    assert fold(*sent, onto=old) == new
    assert list(catch_up(old, new)) == []
    assert export_state(old) == export_state(new)


@pytest.mark.parametrize(("before", "after"), [(1, True), (False, 0), ({"a": 1}, {"a": True})])
def test_values_that_only_python_takes_for_equal_are_sent(before, after):
    old, new = (fold(v2.ToolCallUpdate("t", raw_input=value)) for value in (before, after))
    [update] = catch_up(old, new)
    assert encode(update.raw_input) == encode(after)


def test_only_what_was_added_is_sent():
    old = fold(say("Hel"), output("x", b"a"))
    new = fold(say("lo"), output("x", b"b"), onto=old.copy())
    assert list(catch_up(old, new)) == [say("lo"), output("x", b"b")]


def test_a_replay_sends_each_item_in_its_final_form():
    state = fold(*map(say, "secret"), v2.AgentMessage("m", []), *map(say, "public"))
    assert list(catch_up(SessionState(), state)) == [
        v2.AgentMessage("m", [v2.TextContent("public")])
    ]


@pytest.mark.rule("RES-8", "TERM-4")
def test_large_content_is_emptied_then_chunked_then_closed():
    exited = v2.TerminalUpdate("x", exit_status=v2.TerminalExitStatus(0))
    state = fold(*[say("a" * 1000)] * 1000, output("x", b"b" * 1_000_000), exited)
    replay = list(catch_up(SessionState(), state))
    assert replay[0] == v2.AgentMessage("m", [])
    assert v2.TerminalUpdate("x", output=v2.TerminalOutput("")) in replay
    assert replay[-1] == exited
    assert max(len(encode(update)) for update in replay) < 2 * PIECE_SIZE
    assert fold(*replay) == state


def test_large_fields_that_came_apart_are_replayed_apart():
    large = "a" * 2 * PIECE_SIZE
    fields = {
        "raw_input": large,
        "raw_output": large,
        "content": [v2.ToolOutput(v2.TextContent(large))],
    }
    log = [
        v2.ToolCallUpdate("t", title="Read"),
        *(v2.ToolCallUpdate("t", **{name: value}) for name, value in fields.items()),
        v2.ToolCallUpdate("t", status="completed"),
    ]
    assert list(catch_up(SessionState(), fold(*log))) == log


def test_prompt_suggestions_are_not_replayed():
    state = fold(v2.UnknownUpdate("prompt_suggestions_update", {"suggestions": []}))
    assert list(catch_up(SessionState(), state)) == []
