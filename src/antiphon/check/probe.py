"""A bare client for the scenarios: it sends what it is told to, right or wrong, under the monitor.

It allows nothing, and none of its waits is unbounded.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import Any, Final

from antiphon import __version__
from antiphon.check.conversation import Message, updates
from antiphon.check.monitor import Monitor
from antiphon.check.recording import Recorder, parse
from antiphon.check.report import Check, Side
from antiphon.check.rules import LINGERING
from antiphon.protocol.codec import encode
from antiphon.protocol.errors import METHOD_NOT_FOUND, ConnectionClosed
from antiphon.protocol.limits import Limits
from antiphon.protocol.model import JsonObject
from antiphon.transport.child import ChildTransport
from antiphon.transport.process import Command, environment

_INFO: Final = {"name": "antiphon-check", "version": __version__}
_OUTPUT: Final = tuple(updates("agent_", "tool_call", "terminal"))  # the starts of their names


class Stuck(Exception):
    """A scenario cannot go on. The message says why."""


@dataclass
class Asked:
    method: str
    answer: Message | None = None


class _Child(ChildTransport):
    async def leaves(self, timeout: float) -> bool:
        """End the agent's input, and return whether it exits within `timeout`."""
        await self._writer.close(timeout)
        return await self._process.wait(timeout) is not None


class Probe:
    """One connection to one process of the agent."""

    def __init__(
        self, command: Command, monitor: Monitor, timeout: float, recorder: Recorder | None
    ) -> None:
        self.monitor = monitor
        self.talk = monitor.talk
        self.timeout = timeout
        self.ended: ConnectionClosed | None = None
        self.on_line: Callable[[Message], object] = lambda message: None
        self.holds_questions = False
        self.questions: list[Any] = []  # the ids of the permission requests being held
        self.outputs = 0
        self.tool_updates = 0
        self._recorder = recorder
        self._ids = count(1)
        self._changed = asyncio.Event()
        self._child = _Child(command, cwd=None, env=environment())
        self._child.start(self, Limits().message_bytes)

    def offers(self, capability: str) -> bool:
        return capability in self.talk.offers["agent"]

    def judge(self, check: Check, kept: object, found: str) -> None:
        self.talk.judge(check, kept, found, "agent")

    def send(self, message: bytes | JsonObject) -> None:
        line = message if isinstance(message, bytes) else encode({"jsonrpc": "2.0", **message})
        self._see("client", line)
        self._child.send(line)

    def notify(self, method: str, **params: Any) -> None:
        self.send({"method": method, "params": params})

    def ask(self, method: str, **params: Any) -> Asked:
        """Send a request without waiting for its answer."""
        asked = Asked(method)
        self.send({"id": next(self._ids), "method": method, "params": params})
        self.talk.message.then(lambda answer: setattr(asked, "answer", answer))
        return asked

    async def answer(self, asked: Asked) -> Message:
        await self.until(lambda: asked.answer)
        if asked.answer is None:
            late = f"no answer to {asked.method} in {self.timeout:g} s"
            raise Stuck(str(self.ended or late))
        return asked.answer

    async def request(self, method: str, **params: Any) -> Message:
        return await self.answer(self.ask(method, **params))

    async def result(self, method: str, **params: Any) -> JsonObject:
        """Return the result of a request without which the scenario cannot go on."""
        answer = await self.request(method, **params)
        if answer.body is None:
            problem = f"{answer.outcome}: {answer.error.get('message')}" if answer.error else ""
            raise Stuck(f"{method} got {problem or 'an invalid result'}")
        result: JsonObject = answer.body
        return result

    async def initialize(self, version: int) -> None:
        await self.result("initialize", **offer(version))

    async def until(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        """Wait for `condition`, and return whether it came before the time or the agent ran out."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout or self.timeout):
                while not condition() and not self.ended:
                    self._changed.clear()
                    await self._changed.wait()
        return bool(condition())

    async def collect_debts(self, grace: float) -> None:
        """Give the agent time to send what it still owes, then blame it for the rest."""
        debts, pending = self.talk.debts, self.talk.pending["client"]
        await self.until(lambda: not pending and all(c in LINGERING for c, _ in debts), grace)
        self.monitor.overdue()

    def dismiss_questions(self) -> None:
        self.holds_questions = False
        while self.questions:
            self._dismiss(self.questions.pop())

    async def leaves(self, timeout: float) -> bool:
        return await self._child.leaves(timeout)

    async def close(self) -> None:
        try:
            await self._child.close()
        finally:
            if self._recorder:
                self._recorder.close()
        self.monitor.finish()

    def frames_received(self, frames: list[bytes]) -> None:
        for frame in filter(bytes.strip, frames):
            self._see("agent", frame)
            message = self.talk.message
            self.on_line(message)
            if message.topic.startswith(_OUTPUT):
                self.outputs += 1
                self.tool_updates += message.topic.startswith("update:tool_call")
            elif message.request and message.request.place.line == message.line:
                self._refuse(parse(frame)["id"], message)
        self._changed.set()

    def input_ended(self, reason: ConnectionClosed) -> None:
        self.ended = reason
        self._changed.set()

    def _see(self, sender: Side, line: bytes) -> None:
        self.monitor.see(sender, line, time=time.monotonic())
        if self._recorder:
            self._recorder.write(sender, [line])

    def _refuse(self, request_id: Any, request: Message) -> None:
        if request.topic != "session/request_permission":
            error = {"code": METHOD_NOT_FOUND, "message": "Method not found"}
            self.send({"id": request_id, "error": error})
        elif self.holds_questions:
            self.questions.append(request_id)
        else:
            options = request.body["options"] if request.body else ()
            rejects = [option["optionId"] for option in options if option["kind"] == "reject_once"]
            self._dismiss(request_id, *rejects[:1])

    def _dismiss(self, request_id: Any, option: str | None = None) -> None:
        outcome = (
            {"outcome": "selected", "optionId": option} if option else {"outcome": "cancelled"}
        )
        self.send({"id": request_id, "result": {"outcome": outcome}})


def offer(version: int) -> JsonObject:
    """Return the params of an `initialize` that offers no capability."""
    if version == 1:
        return {"protocolVersion": 1, "clientInfo": _INFO, "clientCapabilities": {}}
    return {"protocolVersion": version, "info": _INFO, "capabilities": {}}
