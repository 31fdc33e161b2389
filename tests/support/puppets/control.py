"""The official SDKs as puppets: real processes that do what a test says, in either role.

A puppet is run as `PROGRAM PORT ROLE VERSION [--listen | URL | COMMAND…]` and connects back to
PORT. It takes the orders `request`, `notify` and `answer`, and carries them out through its SDK's
API. It reports each `frame` as it crossed the wire, what it `heard` once the SDK had parsed it,
a request that was `withdrawn`, and an order that is `done`.

At the end of each conversation every frame must be valid, and the SDK must have kept all of it.
"""

import asyncio
import json
from collections import defaultdict
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from itertools import count
from pathlib import Path

import pytest

from benchmarks.sides import python, running, url_of
from tests.support import schema
from tests.support.conversations import Conversation

SDKS = [
    pytest.param(
        ["node", str(Path(__file__).with_name("typescript_sdk.mjs"))],
        id="typescript",
        marks=schema.needs_node,
    ),
    pytest.param(python("tests.support.puppets.python_sdk"), id="python"),
]
INITIALIZE_FIELDS = {1: {"clientInfo", "clientCapabilities"}, 2: {"info", "capabilities"}}


class PeerError(Exception):
    """The SDK raised: the other end answered with an error, or with something it cannot read."""

    def __init__(self, message, code=None, data=None):
        super().__init__(code, message, data)
        self.code, self.data = code, data


def contains(whole, part):
    """Whether `whole` equals `part`, apart from keys that `part` lacks, at any depth."""
    if isinstance(whole, dict) and isinstance(part, dict):
        return all(key in whole and contains(whole[key], value) for key, value in part.items())
    if isinstance(whole, list) and isinstance(part, list):
        return len(whole) == len(part) and all(map(contains, whole, part))
    return whole == part or _same_time(whole, part)


def _same_time(one, other):
    """The Python SDK reads a time as a `datetime`, which it writes with other digits."""
    with suppress(TypeError, ValueError):
        return datetime.fromisoformat(one) == datetime.fromisoformat(other)
    return False


class Request:
    """A request that the SDK has parsed, and that waits for the test to answer."""

    def __init__(self, puppet, number, params):
        self._puppet, self._number, self.params = puppet, number, params

    def answer(self, **result):
        self._puppet.order("answer", self._number, result=result)

    def refuse(self, code, message):
        self._puppet.order("answer", self._number, error={"code": code, "message": message})

    async def withdrawn(self):
        await self._puppet.until(lambda: self._puppet.events("withdrawn", number=self._number))


class Puppet:
    def __init__(self, version):
        self.command = []
        # An offer of v2 also holds v1's fields, and an agent reads only those of its version.
        self._other_versions_fields = INITIALIZE_FIELDS[1 if version == 2 else 2]
        self._events = defaultdict(list)
        self._results = []
        self._standing = {}
        self._taken = defaultdict(int)
        self._numbers = count()
        self._changed = asyncio.Event()
        self._orders = None
        self.ended = False

    async def request(self, method, /, **params):
        """Return the result as the SDK parsed it, once it has heard all that came before."""
        result = await self._send("request", method, params)
        self._results.append(result)
        await self.caught_up()
        return result

    async def caught_up(self):
        earlier = len(self._incoming_calls())
        await self.until(lambda: len(self.events("heard")) >= earlier)

    async def notify(self, method, /, **params):
        await self._send("notify", method, params)

    async def next(self, method):
        """Return the next notification's params, or the next `Request`, with this method."""
        index = self._taken[method]
        self._taken[method] += 1
        event, *_ = await self.until(lambda: self.events("heard", method=method)[index:])
        params = event["params"]
        return Request(self, event["number"], params) if "number" in event else params

    def always(self, method, /, **result):
        """Answer each request with this method at once."""
        self._standing[method] = result

    def heard(self, method):
        return [event["params"] for event in self.events("heard", method=method)]

    def events(self, kind, **shape):
        return [event for event in self._events[kind] if contains(event, shape)]

    async def until(self, found):
        """Wait until `found()` is true, and return it."""
        try:
            async with asyncio.timeout(60):
                while not (result := found()) and not self.ended:
                    self._changed.clear()
                    await self._changed.wait()
        except TimeoutError:
            result = None
        assert result, f"The SDK waited in vain after {self._events['frame'][-8:]}"
        return result

    def order(self, order, number, **fields):
        line = json.dumps({"order": order, "number": number, **fields})
        self._orders.write(f"{line}\n".encode())

    async def _send(self, order, method, params):
        number = next(self._numbers)
        await self.until(lambda: self._orders)
        self.order(order, number, method=method, params=params)
        (done,) = await self.until(lambda: self.events("done", number=number))
        if "error" in done:
            raise PeerError(**done["error"])
        return done.get("result")

    async def listen(self, events, orders):
        self._orders = orders
        self._changed.set()
        try:
            async for line in events:
                event = json.loads(line)
                self._events[event["event"]].append(event)
                if event.get("method") in self._standing:
                    self.order("answer", event["number"], result=self._standing[event["method"]])
                self._changed.set()
        finally:
            orders.close()
            self.ended = True
            self._changed.set()

    async def dismiss(self):
        if self._orders and not self.ended:
            self._orders.write_eof()
            await self.until(lambda: self.ended)

    def _incoming(self):
        return [event["message"] for event in self.events("frame", incoming=True)]

    def _incoming_calls(self):
        return [m for m in self._incoming() if not m.get("method", "$/").startswith("$/")]

    def check(self):
        """Both SDKs skip what they cannot parse, so compare what they parsed with the wire."""
        calls = self._incoming_calls()
        # On the network, the Python SDK's router rewrites an offer of v2 for its v1 agent.
        for method in {call["method"] for call in calls} - {"initialize"}:
            sent = [call.get("params", {}) for call in calls if call["method"] == method]
            # What arrived as the puppet was being dismissed may not have been heard.
            for parsed, params in zip(self.heard(method), sent, strict=False):
                meant = {key: params[key] for key in params.keys() - self._other_versions_fields}
                assert contains(parsed, meant), f"The SDK read {params} as {parsed}"
        for result in (message["result"] for message in self._incoming() if "result" in message):
            kept = any(contains(parsed, result) for parsed in self._results)
            assert kept, f"The SDK read {result} as none of {self._results}"


@asynccontextmanager
async def _controlling(sdk, role, version):
    puppet = Puppet(version)
    async with await asyncio.start_server(puppet.listen, "127.0.0.1", 0, limit=2**26) as server:
        puppet.command = [*sdk, str(server.sockets[0].getsockname()[1]), role, str(version)]
        yield puppet
    puppet.check()


@asynccontextmanager
async def official_client(sdk, version, target, **env):
    """Yield a client of the agent whose command, or whose URL, is the list `target`."""
    async with (
        _controlling(sdk, "client", version) as puppet,
        running([*puppet.command, *target], env),
    ):
        try:
            yield puppet
            await puppet.caught_up()
        finally:
            await puppet.dismiss()
    conversation = Conversation("agent")  # which has it validated when the test ends
    for frame in puppet.events("frame"):
        sender = "agent" if frame["incoming"] else "client"
        conversation.add(sender, json.dumps(frame["message"]).encode())


@asynccontextmanager
async def official_agent(sdk, version, scheme="", **env):
    """Yield an agent and its target: a command to spawn, or with "ws" or "http" a URL."""
    async with _controlling(sdk, "agent", version) as puppet:
        if scheme:
            async with running([*puppet.command, "--listen"], env, server=True) as server:
                yield puppet, await url_of(server, scheme)
        else:
            yield puppet, puppet.command
        await puppet.until(lambda: puppet.ended)
