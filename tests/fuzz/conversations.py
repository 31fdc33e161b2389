"""Peers that say anything, and what must hold once they have."""

import asyncio
import io
import json
import re
from contextlib import asynccontextmanager
from functools import cache
from unittest import mock

from hypothesis import strategies as st
from jsonschema_rs import Draft202012Validator
from rich.console import Console

from antiphon.host.journal import Journal
from antiphon.protocol import v1, v2
from antiphon.protocol.codec import encode
from antiphon.render import Transcript
from antiphon.render.html import export_html
from antiphon.session.export import export_state
from antiphon.testing import Tapped
from antiphon.transport.memory import MemoryTransport
from tests.fuzz.mutations import calls, dump, mutated
from tests.support import schema
from tests.support.conversations import Conversation
from tests.support.strategies import wire
from tests.support.wire import INFO, WireClient

SCHEMAS = {1: v1, 2: v2}
HELLO = [{"type": "text", "text": "Hello"}]
_ABLE = {"list": {}, "resume": {}, "close": {}, "delete": {}}
OFFERS = {
    1: {"protocolVersion": 1, "clientCapabilities": {"elicitation": {"form": {}, "url": {}}}},
    2: {
        "protocolVersion": 2,
        "info": INFO,
        "capabilities": {"elicitation": {"form": {}, "url": {}}},
    },
}
GREETINGS = {
    1: {"protocolVersion": 1, "agentCapabilities": {"sessionCapabilities": _ABLE}},
    2: {"protocolVersion": 2, "info": INFO, "capabilities": {"session": {}}},
}


# The relay passes on methods that it does not know, and their answers.
_EXCUSED = re.compile("has no method|(Agent|Client)Response at")


def message(**members):
    return members | {"jsonrpc": "2.0"}


OPENINGS = {
    version: [
        ("client", message(id=0, method="initialize", params=OFFERS[version])),
        ("agent", message(id=0, result=GREETINGS[version])),
        ("client", message(id=1, method="session/new", params={"cwd": "/", "mcpServers": []})),
        ("agent", message(id=1, result={"sessionId": "1"})),
        (
            "client",
            message(id=2, method="session/prompt", params={"sessionId": "1", "prompt": HELLO}),
        ),
    ]
    for version in SCHEMAS
}


def _answers(methods):
    results = st.one_of([wire(method.result) for method in methods.values() if method.result])
    ids = st.integers(0, 4)
    return st.builds(message, result=results, id=ids) | st.builds(
        message, error=wire(v2.ErrorObject), id=ids
    )


def numbered(frames):
    """Give each request an id of its own."""
    return [frame.replace(b'"next"', b"%d" % at) for at, frame in enumerate(frames, 200)]


@cache
def from_agent(version):
    methods = SCHEMAS[version].CLIENT_METHODS
    updates = calls(methods, ["session/update"])
    questions = calls(methods, ["session/request_permission", "elicitation/create"])
    answers = _answers(SCHEMAS[version].AGENT_METHODS)
    return mutated((100, updates), (25, questions), (15, calls(methods)), (20, answers))


@cache
def from_client(version):
    methods = SCHEMAS[version].AGENT_METHODS
    prompts = calls(methods, ["session/prompt"])
    cancels = calls({"": v2.CANCEL_REQUEST})
    answers = _answers(SCHEMAS[version].CLIENT_METHODS)
    return mutated((60, calls(methods)), (25, prompts), (5, cancels), (20, answers))


async def settle():
    for _ in range(12):
        await asyncio.sleep(0)


class Liar:
    """An agent that gives the least answer to each request, and says what it is told to."""

    def __init__(self, version):
        self.version = version
        self.prompt = None
        self.conversation = Conversation("client")

    @asynccontextmanager
    async def open_transport(self):
        self._transport, theirs = MemoryTransport.pair()
        self._transport.start(self, 1 << 30)
        yield Tapped(theirs, self.conversation, "client")

    async def say(self, frames):
        for frame in frames:
            await settle()
            self._transport.send(frame)
        await settle()

    def _answer(self, request_id, result):
        self._transport.send(dump(message(id=request_id, result=result)))

    def leave(self):
        self._leaving = asyncio.create_task(self._transport.close())

    def input_ended(self, reason):
        pass

    def frames_received(self, frames):
        results = {
            "initialize": GREETINGS[self.version],
            "session/new": {"sessionId": "1"},
            "session/list": {"sessions": []},
        }
        for request in map(json.loads, frames):
            method = request.get("method")
            if method == "session/cancel" and self.version == 1:
                self._answer(self.prompt, {"stopReason": "cancelled"})
            elif method == "session/prompt":
                self.prompt = request["id"]
            elif method and "id" in request:
                self._answer(request["id"], results.get(method, {}))


@asynccontextmanager
async def client_of(host, version):
    """Give a `WireClient` with a session, and check all that the host sent it."""
    ours, theirs = MemoryTransport.pair()
    conversation = Conversation("agent")
    serving = asyncio.create_task(host.serve(Tapped(theirs, conversation, "agent")))
    client = WireClient(ours)
    try:
        await client.call("initialize", **OFFERS[version])
        client.session_id = (await client.call("session/new", cwd="/", mcpServers=[]))["sessionId"]
        yield client
    finally:
        await ours.close()
        await serving
    assert_valid(conversation)


@cache
def _blind_to_formats(version, name):
    """What a peer sent in a wrong format is passed on (READ-4)."""
    whole = {"$defs": schema.definitions(version), "$ref": f"#/$defs/{name}"}
    return Draft202012Validator(whole, validate_formats=False)


def assert_valid(conversation):
    if schema.AVAILABLE:
        with mock.patch.object(schema, "_validator", _blind_to_formats):
            problems = conversation.schema_problems({conversation.ours})
        problems = [each for each in problems if not _EXCUSED.search(each)]
        assert not problems, problems


async def assert_stored(host):
    """Each open session is what its log gives, before and after compaction."""
    for session in list(host.registry.open.values()):
        journal, store = session.journal, host.registry.store
        for step in journal.flush, journal.compact:
            await step()
            stored = Journal(store, journal.claim, journal.record, await store.read(session.id))
            # A session that never worked has stored no status, which reads as idle.
            assert stored.tree.root == journal.tree.root or not journal.tree.root.timeline


def draw_everywhere(tree, updates=()):
    """Draw a session live, replayed and exported. No text may act on a terminal or page."""
    for terminal in True, False:
        file = io.StringIO()
        console = Console(file=file, force_terminal=terminal, color_system=None, width=40)
        live, replay = Transcript(console, cwd="/"), Transcript(console)
        for count, (session_id, update) in enumerate(updates):
            live.show(session_id, update)
            if count < 30:
                live.flush()
                console.print(*live.unfinished())
        live.finish()
        replay.replay(tree)
        replay.finish()
        assert not re.search("[\0\x07\x1b\x9b\r\u202e]", file.getvalue())
    assert "<script" not in export_html((tree, "/"))
    assert encode(export_state(tree.root))
