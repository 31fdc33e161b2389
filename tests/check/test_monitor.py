import copy
import json
import random
import tracemalloc
from pathlib import Path

import pytest

from antiphon.check import Monitor, shapes
from tests.check.cases import CANCEL, CASES, MARKER, RESUMED, permission, resume, story
from tests.support.scripts import (
    OVERDUE,
    A,
    C,
    about,
    answer,
    ask,
    at,
    call,
    chunk,
    echo,
    flattened,
    hello,
    idle,
    inserted,
    judged,
    new,
    opened,
    prompt,
    refuse,
    state,
    tool,
    update,
    working,
)

SCHEMAS = Path(__file__).parents[2] / "node_modules/@agentclientprotocol/sdk/schema"
DISMISS = answer(C, 0, outcome={"outcome": "cancelled"})

# fmt: off
INNOCENT = {
    "the end crosses a cancel": [working(), CANCEL, chunk(), idle(), OVERDUE],
    "the end crosses a cancel, with times": [working(), at(1, CANCEL), at(1.1, idle())],
    "the end crosses a cancel in v1": [
        opened(1), prompt(), CANCEL, answer(A, 2, stopReason="end_turn"), OVERDUE
    ],
    "an insertion crosses a cancel": [
        opened(), prompt(), CANCEL, inserted(), state("running"), idle("cancelled"), OVERDUE
    ],
    "an answer crosses a withdrawal": [
        working(), permission(), call(A, "$/cancel_request", requestId=0),
        answer(C, 0, outcome={"outcome": "selected", "optionId": "y"}),
    ],
    "an item ends as it is cancelled": [
        opened(), tool(capabilities={"cancel": {}}), tool(status="completed", capabilities=None),
        about(2, "tool_call/cancel", toolCallId="t"), refuse(A, 2, -32602),
    ],
    "live chunks cross a resume": [working(), resume(), chunk(), idle(), MARKER, RESUMED],
    "all the work precedes the response": [
        opened(), prompt(), state("running"), echo(), chunk(), idle(), inserted()[1], OVERDUE
    ],
    "requests are sent ahead": [
        hello()[0], new(), hello()[1], answer(A, 1, sessionId="s"), prompt(), inserted()
    ],
    "a key from an earlier connection has no echo": [
        hello(), resume(None), RESUMED, prompt(idempotencyKey="k"), inserted()[1], OVERDUE
    ],
    "a v1 call ends after its turn": [
        opened(1), prompt(), tool("tool_call"), answer(A, 2, stopReason="end_turn"),
        tool(status="completed"),
    ],
    "a login is demanded first": [hello(), prompt(), refuse(A, 2, -32000)],
    "the unstable schema is used": [
        working(), update("cursor_update", cursorId="c"), idle(usage={"totalTokens": 1}),
        about(3, "session/fork", cwd="/"), answer(A, 3, sessionId="t"), state("idle", "t"),
    ],
    "half a character is escaped": [
        opened(), (A, json.dumps(chunk(words="\ud83d")[1]).encode()), (A, b"\r")
    ],
    "it stops in the middle": [working(), tool(), permission(), prompt(3)],
}
# fmt: on


@pytest.mark.parametrize("name", INNOCENT)
def test_no_false_alarm_when(name):
    assert judged(INNOCENT[name]).breaches == []


@pytest.mark.parametrize(
    "steps",
    [
        [working(), state("requires_action"), permission(), CANCEL, DISMISS, idle()],
        [opened(1), prompt(), CANCEL, refuse(A, 2, -32603)],
        [working(), CANCEL, OVERDUE],
    ],
)
def test_a_cancel_that_cannot_have_crossed_must_be_obeyed(steps):
    assert [breach.rule for breach in judged(steps).breaches] == ["CANCEL-4"]


def test_a_reused_id_is_the_fault_of_its_sender_alone():
    report = judged(
        hello(), new(), new(), refuse(A, 1, -32600), answer(A, 1, sessionId="s"), chunk()
    )
    assert [(breach.rule, breach.side) for breach in report.breaches] == [("FRAME-3", C)]


@pytest.mark.parametrize(
    "line", [b'\xef\xbb\xbf{"id":7,"method":"_x"}', b'{"id":7,"method":"_x","params":[[']
)
def test_making_sense_of_a_bad_line_is_no_fault(line):
    report = judged(hello(), (C, line), refuse(A, 7, -32600), OVERDUE)
    assert [(breach.rule, breach.side) for breach in report.breaches] == [("FRAME-1", C)]


def test_a_breach_says_who_did_what_and_where():
    [breach] = judged(opened(), tool(locations=[{"path": "notes.txt"}])).breaches
    assert (breach.rule, breach.level, breach.side, breach.line) == ("FRAME-8", "MUST", A, 5)
    assert "update.locations[0].path: expected an absolute path, got 'notes.txt'" in str(breach)
    assert '"sessionUpdate":"tool_call_update"' in breach.message


def test_a_breach_quotes_no_secret():
    server = {"type": "stdio", "name": "a", "command": "a", "env": [{"name": "K", "value": "s3cr"}]}
    breaches = judged(hello(agent={"mcp": {"stdio": {}}}), new(mcpServers=[server])).breaches
    assert '{"name":"K","value":"***"}' in breaches[0].message


def test_only_what_was_exercised_has_passed():
    statuses = judged(working(), idle()).statuses()
    assert statuses["PROMPT-4"] == "passed"
    assert statuses["CANCEL-4"] == "not exercised"
    assert statuses["DEL-1"] == "not applicable"


def test_what_precedes_the_handshake_is_judged_by_the_version_that_follows():
    early = [ask(C, 7, "session/list"), answer(A, 7, sessions=[])]
    assert judged(early, hello(2)).statuses()["INIT-6"] == "failed"
    assert judged(early, hello(1)).statuses()["INIT-6"] == "not applicable"


def test_memory_does_not_grow_with_text_or_with_breaches():
    monitor = Monitor()
    for sender, message in flattened([working(), chunk(5)]):
        monitor.see(sender, message)
    tracemalloc.start()
    for number in range(500):
        for _, message in chunk(words="x" * 20_000), chunk(number, words="x" * 20_000):
            monitor.see(A, json.dumps(message).encode())
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1_000_000
    assert monitor.report.failures[shapes.VALID, A] == 501


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def test_no_damage_to_a_conversation_crashes_the_monitor():
    chance = random.Random(1)
    junk = [None, 0, 1.5, "", "_x", "s", True, [], [[]], {}, {"type": "_x"}, [{"type": "_x"}]]
    stories = [story(check, way) for check in CASES for way in ("right", "wrong")]
    tripped = 0
    for steps in stories * 15:
        steps = [s if s is OVERDUE else copy.deepcopy(s) for s in flattened(steps)]
        messages = [s[1] for s in steps if s is not OVERDUE and not isinstance(s[1], bytes)]
        holder, key = chance.choice(list(places(messages[-3:])))
        if chance.random() < 0.2:
            del holder[key]
        else:
            holder[key] = chance.choice(junk)
        tripped += bool(judged(steps).breaches)
    assert tripped > len(stories)


def words(node, kind):
    """Yield each property name, or each value of the keyword `kind`, anywhere in a schema."""
    if isinstance(node, dict):
        if kind in node:
            yield from node[kind] if kind == "properties" else [str(node[kind])]
        node = list(node.values())
    for child in node if isinstance(node, list) else ():
        yield from words(child, kind)


@pytest.mark.skipif(not SCHEMAS.exists(), reason="the schema needs `npm install`")
def test_the_unstable_names_are_those_of_the_schemas():
    added = {"properties": set(), "const": set(), "x-method": set()}
    for version in "v1", "v2":
        stable, unstable = (
            json.loads((SCHEMAS / version / name).read_bytes())["$defs"]
            for name in ("schema.json", "schema.unstable.json")
        )
        for kind, names in added.items():
            for name in unstable if kind == "x-method" else stable:
                names |= {*words(unstable[name], kind)} - {*words(stable.get(name), kind)}
    assert added["x-method"] == shapes.UNSTABLE_METHODS
    assert added["const"] == {*shapes.UNSTABLE_TAGS, "-32003", "-32004"}
    assert added["properties"] <= shapes.UNSTABLE_FIELDS
