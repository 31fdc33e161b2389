"""A connection that fails the test if the agent breaks a rule on it."""

from __future__ import annotations

from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from typing import Any, Literal

from antiphon.check import Breach, Monitor, Side
from antiphon.check.conversation import OTHER
from antiphon.check.recording import parse
from antiphon.check.report import MUST
from antiphon.client.connect import connect as connect_unchecked
from antiphon.client.connection import Connection
from antiphon.client.targets import Program, Reachable
from antiphon.protocol.errors import ConnectionClosed, InvalidValue
from antiphon.transport import Receiver, Transport
from antiphon.transport.process import Command, environment


class RulesBroken(AssertionError):
    """A conversation broke rules of the protocol. `breaches` lists them."""

    def __init__(self, breaches: list[Breach]) -> None:
        super().__init__("\n".join(["The conversation broke rules of ACP:", *map(str, breaches)]))
        self.breaches = breaches


class Conversation:
    """The frames of one connection, in the order that one end saw them."""

    def __init__(self) -> None:
        self.frames: list[tuple[Side, bytes]] = []

    def add(self, sender: Side, frame: bytes) -> None:
        """Record one frame."""
        self.frames.append((sender, bytes(frame)))

    def sent_by(self, side: Side) -> list[Any]:
        """Return one side's messages as plain JSON."""
        return [parse(frame) for sender, frame in self.frames if sender == side]

    def breaches(self, side: Side) -> list[Breach]:
        """Return the rules that one side broke."""
        monitor = Monitor()
        for sender, frame in self.frames:
            monitor.see(sender, frame)
        return [breach for breach in monitor.finish().breaches if breach.side == side]


class Tapped:
    """The transport of the side `ours`, with all that passes added to `conversation`."""

    def __init__(self, transport: Transport, conversation: Conversation, ours: Side) -> None:
        self._transport = transport
        self._conversation = conversation
        self._ours = ours

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def start(self, receiver: Receiver, max_frame: int) -> None:
        self._receiver = receiver
        self._transport.start(self, max_frame)

    def send(self, frame: bytes) -> None:
        self._conversation.add(self._ours, frame)
        self._transport.send(frame)

    def frames_received(self, frames: list[bytes]) -> None:
        for frame in frames:  # one by one, so that a reply stands behind what it replies to
            self._conversation.add(OTHER[self._ours], frame)
            self._receiver.frames_received([frame])

    def input_ended(self, reason: ConnectionClosed) -> None:
        self._receiver.input_ended(reason)


class _Watched:
    def __init__(self, target: Reachable, conversation: Conversation) -> None:
        self._target = target
        self._conversation = conversation

    @asynccontextmanager
    async def open_transport(self) -> AsyncIterator[Any]:
        self._conversation.frames.clear()  # those of a handshake that came to nothing
        async with self._target.open_transport() as transport:
            yield Tapped(transport, self._conversation, "client")


@asynccontextmanager
async def connect(
    agent: Reachable | Command,
    *,
    version: Literal[1, 2] = 2,
    strict: bool = False,
    ignore: Collection[str] = (),
    conversation: Conversation | None = None,
    **options: Any,
) -> AsyncIterator[Connection]:
    """Like `antiphon.connect`, for an `Agent` or a command, and with the rule monitor on.

    Leaving the block raises `RulesBroken` if the agent broke a MUST, or with `strict` a SHOULD.

    Args:
        version: The protocol version. It is a failure if the agent speaks the other one.
        ignore: Ids of rules that may be broken.
        conversation: Gets the messages, for a test that looks at the wire.
    """
    __tracebackhide__ = True  # for pytest
    if version not in (1, 2):
        raise InvalidValue(f"expected 1 or 2, got {version!r}", "version")
    if not isinstance(agent, Reachable):
        env = environment(options.pop("env", None), inherit=options.pop("inherit_env", True))
        agent = Program(agent, options.pop("cwd", None), env)
    seen = conversation or Conversation()

    def breaches() -> list[Breach]:
        found = (each for each in seen.breaches("agent") if each.rule not in ignore)
        return [each for each in found if strict or each.level == MUST]

    try:
        async with connect_unchecked(_Watched(agent, seen), v2=version == 2, **options) as link:
            if link.protocol_version != version:
                raise AssertionError(f"The agent speaks v{link.protocol_version}, not v{version}")
            yield link
    except Exception as error:
        if found := breaches():  # likely the cause
            error.add_note(str(RulesBroken(found)))
        raise
    if found := breaches():
        raise RulesBroken(found)
