"""Records each conversation of a test, so that all of them can be checked when it ends."""

import json
import marshal
import os
from collections import deque
from contextlib import suppress
from pathlib import Path

from antiphon import testing
from antiphon.check.conversation import OTHER
from antiphon.rpc.peer import Peer
from tests.support import schema
from tests.support.children.peer_tap import tapped


class Conversation(testing.Conversation):
    """`ours` is the side that Antiphon played."""

    of_this_test = deque()  # noqa: RUF012
    v2_schema = 2  # or "unstable"

    def __init__(self, ours):
        super().__init__()
        self.ours = ours
        self.of_this_test.append(self)

    def breaches(self, side=None):
        return super().breaches(side or self.ours)

    def schema_problems(self, senders):
        """Return how the messages from `senders` break the schema of the version spoken."""
        found, methods, version = [], {}, 2
        for sender, frame in self.frames:
            try:
                message = json.loads(frame.decode("utf-8-sig"))
                key = repr(message.get("id"))
            except (ValueError, AttributeError, RecursionError):
                found += [f"{sender} sent no message: {frame[:200]}"] * (sender in senders)
                continue
            if "method" in message:
                method, payload = message["method"], message.get("params", {})
                methods[sender, key] = method
            else:
                method, payload = methods.get((OTHER[sender], key)), message.get("result")
            spoken = version
            if method == "initialize" and isinstance(payload, dict):
                spoken = 1 if payload.get("protocolVersion") in (0, 1) else 2
                if "result" in message:
                    spoken = version = spoken if "info" in payload else 1
            if sender in senders:
                faults = _problems(self.v2_schema if spoken == 2 else 1, method, message, payload)
                found += [f"{sender} sent {frame[:600]}: {fault}" for fault in faults]
        return found


def _problems(version, method, message, payload):
    if message.get("jsonrpc") != "2.0":
        return ["no JSON-RPC 2.0"]
    if "error" in message:
        return schema.problems(version, "Error", message["error"])
    if name := schema.definition_of(version, method, "method" not in message):
        return schema.problems(version, name, payload)
    is_custom = "method" not in message or str(method).startswith("_")
    return [] if is_custom else [f"v{version} has no method {method}"]


def record_peers(monkeypatch):
    """Record every connection that Antiphon makes or serves in this process."""
    recorded = tapped(Peer.__init__, lambda ours: Conversation(ours).add)
    monkeypatch.setattr(Peer, "__init__", recorded)


def record_children(monkeypatch, folder):
    """Have the processes that are started from now on leave their conversations in `folder`."""
    monkeypatch.setenv("TEST_CONVERSATIONS", str(folder))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).with_name("children")), os.pathsep)


def collect_children(folder):
    """Add the conversations in `folder` to those of this test."""
    for path in folder.iterdir():
        found = {}
        with path.open("rb") as file, suppress(EOFError):
            while True:
                key, sender, frame = marshal.load(file)
                if key not in found:
                    found[key] = Conversation(ours=key[1])
                found[key].add(sender, frame)
        path.unlink()
