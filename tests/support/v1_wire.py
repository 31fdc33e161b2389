"""A translator between two scripted ends, which speak plain JSON and are heard at once."""

import heapq
import json
from itertools import count

from antiphon.check.monitor import Monitor
from antiphon.protocol import v1, v2
from antiphon.protocol.limits import Limits
from antiphon.rpc.peer import Peer
from antiphon.v1 import up
from antiphon.v1.down import Down

SESSION = "s1"
CWD = "/project"
LIMITS = Limits(message_bytes=4_000_000)


def text(words):
    return {"type": "text", "text": words}


class End:
    """The transport of one of the translator's two peers, and the script behind it."""

    backlog = 0

    def __init__(self, side):
        self.side = side
        self.peer = Peer(self, LIMITS, ignores_noise=side == "agent")
        self.heard = []
        self.bytes_heard = 0
        self.monitor = Monitor()
        self._ids = count()
        self._read = 0

    def start(self, receiver, max_frame):
        self._receiver = receiver

    async def close(self):
        pass

    def send(self, frame):
        self.bytes_heard += len(frame)
        self.heard.append(json.loads(frame))
        self.monitor.see("agent" if self.side == "client" else "client", self.heard[-1])

    def write(self, **message):
        message = {"jsonrpc": "2.0", **message}
        self.monitor.see(self.side, message)
        self._receiver.frames_received([json.dumps(message).encode()])

    def request(self, method, /, **params):
        """Send a request, and return its id."""
        request_id = next(self._ids)
        self.write(id=request_id, method=method, params=params)
        return request_id

    def notify(self, method, /, **params):
        self.write(method=method, params=params)

    def update(self, tag, session=SESSION, **fields):
        self.notify("session/update", sessionId=session, update={"sessionUpdate": tag, **fields})

    def prompt(self, words="hello", **params):
        return self.request("session/prompt", sessionId=SESSION, prompt=[text(words)], **params)

    def answer(self, method, /, error=None, **result):
        """Answer the latest request of `method`, and return its params."""
        request = self.asked(method)[-1]
        self.write(id=request["id"], **({"error": error} if error else {"result": result}))
        return request["params"]

    def asked(self, method):
        return [message for message in self.heard if message.get("method") == method]

    def outcome(self, request_id):
        """Return the result of a request, its error's code, or None while it is open."""
        for message in self.heard:
            if "method" not in message and message["id"] == request_id:
                return message["error"]["code"] if "error" in message else message["result"]
        return None

    def updates(self, *tags):
        """Return the updates heard since the last call, of the kinds in `tags` if there are any."""
        fresh, self._read = self.heard[self._read :], len(self.heard)
        updates = [m["params"]["update"] for m in fresh if m.get("method") == "session/update"]
        return [update for update in updates if not tags or update["sessionUpdate"] in tags]

    def faults_heard(self):
        """Return the rules that the translator broke towards this end."""
        return [breach for breach in self.monitor.finish().breaches if breach.side != self.side]


class Wire:
    def __init__(self):
        self.client, self.agent = End("client"), End("agent")

    def faults(self):
        return [*self.client.faults_heard(), *self.agent.faults_heard()]


class UpWire(Wire):
    """A v2 `client` of a v1 `agent`."""

    def __init__(self, workspace=None):
        super().__init__()
        self.timeouts = []
        link = up.Link(
            self.agent.peer, self.client.peer, workspace, lambda _, then: self.timeouts.append(then)
        )
        translator = up.Up(link)
        self.agent.peer.speak(up.CLIENT_METHODS, up.AGENT_METHODS)
        self.agent.peer.start(translator.agent_side)
        _serve(self.client.peer, translator, v2)

    def initialize(self, offer=None, **capabilities):
        info = {"name": "client", "version": "1"}
        sent = self.client.request(
            "initialize", protocolVersion=2, info=info, capabilities=offer or {}
        )
        self.agent.answer("initialize", protocolVersion=1, agentCapabilities=capabilities)
        return self.client.outcome(sent)

    def new_session(self, cwd=CWD, **reply):
        sent = self.client.request("session/new", cwd=str(cwd))
        self.agent.answer("session/new", sessionId=SESSION, **reply)
        return self.client.outcome(sent)


class DownWire(Wire):
    """A v1 `client` of a v2 `agent`, on a clock that moves only when told to."""

    def __init__(self):
        super().__init__()
        self._now, self._timers, self._order = 0.0, [], count()

        translator = Down(self.client.peer, LIMITS, self._later, lambda name: f"/bin/{name}")
        translator.agent = self.agent.peer
        self.agent.peer.start(translator.agent_side)
        self.agent.peer.speak(v2.CLIENT_METHODS, v2.AGENT_METHODS)
        self.agent.peer._results["initialize"] = v2.InitializeResponse
        _serve(self.client.peer, translator, v1)

    def initialize(self, offer=None, **reply):
        sent = self.client.request("initialize", protocolVersion=1, clientCapabilities=offer or {})
        reply = {"info": {"name": "agent", "version": "1"}, "capabilities": {"session": {}}} | reply
        self.agent.answer("initialize", protocolVersion=2, **reply)
        return self.client.outcome(sent)

    def new_session(self, **reply):
        sent = self.client.request("session/new", cwd=CWD, mcpServers=[])
        self.agent.answer("session/new", sessionId=SESSION, **reply)
        return self.client.outcome(sent)

    def wait(self, seconds):
        until = self._now + seconds
        while self._timers and self._timers[0][0] <= until:
            self._now, _, callback = heapq.heappop(self._timers)
            callback()
        self._now = until

    def _later(self, delay, callback):
        heapq.heappush(self._timers, (self._now + delay, next(self._order), callback))


def _serve(peer, translator, version):
    peer.speak(version.AGENT_METHODS, version.CLIENT_METHODS)
    peer._params["initialize"] = version.InitializeRequest  # negotiation's job
    peer.start(translator)
