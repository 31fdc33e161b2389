"""How the parts of a connection talk to each other: typed messages, with no ids and no I/O.

The JSON-RPC peer, the v1 translators, the host and the client are all an `Endpoint`, so they chain.
Everything is delivered by a plain call, which keeps answers and updates in the order of the wire.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

from msgspec import Struct


class Call(Struct, eq=False):
    """A request on its way. The callee finishes it once; the caller may withdraw it.

    The outcome is the result, or an exception: `RequestError` from the peer, or `ConnectionClosed`.
    """

    method: str
    params: Any
    on_finish: Callable[[Any], object] | None  # None once it has been called
    id: int | str | None = None  # on the wire, once it has one
    on_withdraw: Callable[[], object] | None = None
    withdrawn: bool = False

    @property
    def finished(self) -> bool:
        return self.on_finish is None

    def finish(self, outcome: Any) -> None:
        """Give the caller the outcome, unless it already has one."""
        if on_finish := self.on_finish:
            # They usually lead back to this call, and cycles cost collections.
            self.on_finish = self.on_withdraw = None
            on_finish(outcome)

    def withdraw(self) -> None:
        """Ask the callee to stop. It still finishes the call, in whatever way (CANCEL-1)."""
        if not self.finished and not self.withdrawn:
            self.withdrawn = True
            if self.on_withdraw:
                self.on_withdraw()

    def relayed(
        self, method: str, params: Any, on_finish: Callable[[Any], object] | None = None
    ) -> Call:
        """Return a call that does this one's work further on, and is withdrawn with it."""
        onward = Call(method, params, on_finish or self.finish)
        self.on_withdraw = onward.withdraw
        return onward


class Endpoint(Protocol):
    """Takes messages in one direction. Params of methods outside the schema are plain JSON."""

    def request(self, call: Call) -> None: ...

    def notify(self, method: str, params: Any) -> None: ...

    def update(self, notification: Any, frame: bytes | None) -> None:
        """Take a `session/update`, the hot path.

        `frame` is the same message as valid JSON-RPC, if the sender has it, to spare encoding.
        """
