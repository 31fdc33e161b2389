"""Peers that speak plain JSON, for tests of what is on the wire and of what others get wrong."""

import asyncio
import json
import sys
from contextlib import asynccontextmanager
from itertools import count

from antiphon.testing import Tapped
from antiphon.transport.child import ChildTransport
from antiphon.transport.memory import MemoryTransport
from antiphon.transport.process import environment

INFO = {"name": "wire", "version": "1"}


class Wire:
    """One end of a connection. `seen` has every message received, in order."""

    def __init__(self, transport):
        self.transport = transport
        self.seen = []
        self._unread = asyncio.Queue()
        self._ids = count(100)
        transport.start(self, 1 << 30)

    def frames_received(self, frames):
        for frame in frames:
            self.seen.append(json.loads(frame.decode()))
            self._unread.put_nowait(self.seen[-1])

    def input_ended(self, reason):
        self._unread.put_nowait(reason)

    def send(self, **message):
        self.transport.send(json.dumps({"jsonrpc": "2.0", **message}).encode())

    def notify(self, method, **params):
        self.send(method=method, params=params)

    def ask(self, method, **params):
        """Send a request, and return its id."""
        request_id = next(self._ids)
        self.send(id=request_id, method=method, params=params)
        return request_id

    def reply(self, request, **result):
        self.send(id=request["id"], result=result)

    async def next(self):
        message = await self._unread.get()
        if isinstance(message, Exception):
            raise message
        return message

    async def until(self, wanted):
        """Read on until a message is `wanted`, and return it."""
        while not wanted(message := await self.next()):
            pass
        return message

    async def expect(self, method):
        return await self.until(lambda message: message.get("method") == method)

    async def response(self, request_id):
        """Return the response to a request, even if it has been read past."""

        def answers(message):
            return "method" not in message and message["id"] == request_id

        return next(filter(answers, self.seen), None) or await self.until(answers)

    async def call(self, method, **params):
        response = await self.response(self.ask(method, **params))
        assert "error" not in response, response
        return response["result"]

    async def error(self, method, **params):
        return (await self.response(self.ask(method, **params)))["error"]


class WireClient(Wire):
    async def initialize(self, **capabilities):
        return await self.call(
            "initialize", protocolVersion=2, info=INFO, capabilities=capabilities
        )

    async def new_session(self, cwd):
        self.session_id = (await self.call("session/new", cwd=str(cwd)))["sessionId"]
        return self.session_id

    def prompt(self, text, **more):
        blocks = [{"type": "text", "text": text}]
        return self.ask("session/prompt", sessionId=self.session_id, prompt=blocks, **more)

    async def update(self, kind, **fields):
        """Read on until an update of this kind has these fields, and return it."""
        wanted = {"sessionUpdate": kind, **fields}.items()
        return update_in(await self.until(lambda message: wanted <= update_in(message).items()))

    async def idle(self):
        return await self.update("state_update", state="idle")

    def outline(self, start=0):
        """Name each message seen: by its state, its kind of update, its method, or `response`."""
        return [
            update_in(message).get("state")
            if update_in(message).get("sessionUpdate") == "state_update"
            else update_in(message).get("sessionUpdate") or message.get("method", "response")
            for message in self.seen[start:]
        ]


def update_in(message):
    return message["params"]["update"] if message.get("method") == "session/update" else {}


@asynccontextmanager
async def wire_to(agent):
    """Connect a `WireClient` to an `Agent` object."""
    async with agent.open_transport() as transport:
        yield WireClient(transport)


@asynccontextmanager
async def wire_to_process(*arguments, env=None):
    """Connect a `WireClient` to `python ARGUMENTS`, and record the conversation."""
    from tests.support.conversations import Conversation

    transport = ChildTransport([sys.executable, *arguments], cwd=None, env=environment(env))
    try:
        yield WireClient(Tapped(transport, Conversation("agent"), "client"))
    finally:
        await transport.close()


class WireAgent(Wire):
    def update(self, kind, session_id="s", **fields):
        self.notify(
            "session/update", sessionId=session_id, update={"sessionUpdate": kind, **fields}
        )

    def state(self, state, session_id="s", **fields):
        self.update("state_update", session_id, state=state, **fields)

    def say(self, text, message_id="answer", session_id="s"):
        content = {"type": "text", "text": text}
        self.update("agent_message_chunk", session_id, messageId=message_id, content=content)

    async def greet(self, capabilities=None, **more):
        """Answer `initialize` as a v2 agent."""
        capabilities = {"session": {}} if capabilities is None else capabilities
        request = await self.expect("initialize")
        self.reply(request, protocolVersion=2, info=INFO, capabilities=capabilities, **more)

    async def open(self, capabilities=None, **more):
        """Answer `initialize`, then `session/new` with the session `s`."""
        await self.greet(capabilities)
        self.reply(await self.expect("session/new"), sessionId="s", **more)

    async def accept(self, message_id="question"):
        """Insert the next prompt, and start to work."""
        request = await self.expect("session/prompt")
        self.update("user_message", messageId=message_id, content=request["params"]["prompt"])
        self.reply(request, messageId=message_id)
        self.state("running")
        return request

    def end(self, reason="end_turn"):
        self.state("idle", stopReason=reason)


class Scripted:
    """An agent for `antiphon.connect` that plays `script(wire)`, whose failures fail the test."""

    def __init__(self, script):
        self._script = script

    @asynccontextmanager
    async def open_transport(self):
        ours, theirs = MemoryTransport.pair()
        self.wire = WireAgent(ours)
        playing = asyncio.create_task(self._script(self.wire))
        playing.add_done_callback(self._hang_up_if_failed)
        try:
            yield theirs
        finally:
            await asyncio.wait([playing], timeout=5)
            playing.result()

    def _hang_up_if_failed(self, playing):
        if not playing.cancelled() and playing.exception():
            self._closing = asyncio.ensure_future(self.wire.transport.close())
