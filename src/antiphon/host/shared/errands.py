"""What this server's clients have asked of a session, kept until some owner has seen to it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from secrets import token_hex
from time import monotonic
from typing import Any, Final

from antiphon.host.shared.letters import ANSWER, PATIENCE, WITHDRAW, Outcome, Receipt
from antiphon.host.shared.term import Term
from antiphon.protocol import v2
from antiphon.protocol.call import Call
from antiphon.protocol.errors import INTERNAL_ERROR, RequestError

_SILENT: Final = RequestError(
    INTERNAL_ERROR,
    f"The server that runs this session did not answer for {PATIENCE:g} seconds. "
    "A prompt can be sent again with the same key.",
)


@dataclass(eq=False)
class Errand:
    method: str
    id: str
    params: Any
    call: Call | None = None  # without one it is done once it is delivered
    fence: int = 0  # of the claim whose holder was given it
    deadline: float = field(default_factory=lambda: monotonic() + PATIENCE)
    received: bool = False
    unwanted: bool = False  # cancelled or withdrawn, so no second owner gets it
    performed_here: Call | None = None

    @property
    def key(self) -> str:
        return getattr(self.params, "idempotency_key", "")


class Errands:
    """In the order they came. Every prompt has a key, so any of them can be delivered again."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self.added_at = 0.0
        self._wake = wake
        self._errands: dict[tuple[str, str], Errand] = {}

    def __len__(self) -> int:
        return len(self._errands)

    def __iter__(self) -> Iterator[Errand]:
        """Errands may come and go meanwhile."""
        return (each for key, each in list(self._errands.items()) if key in self._errands)

    def request(self, call: Call) -> None:
        errand = self._add(Errand(call.method, token_hex(12), call.params, call))
        if errand.key:
            call.on_withdraw = partial(self._withdraw, errand)

    def tell(self, method: str, subject: str, params: Any) -> None:
        self._errands.pop((method, subject), None)
        errand = self._add(Errand(method, subject, params))
        if method in (ANSWER, WITHDRAW):  # never too late, and without it somebody waits
            errand.deadline = float("inf")

    def cancel_prompts(self) -> None:
        for errand in self:
            errand.unwanted |= bool(errand.key)

    def finish(self, errand: Errand, outcome: Any = None) -> None:
        if self._errands.get((errand.method, errand.id)) is errand:
            del self._errands[errand.method, errand.id]
        if errand.call:
            errand.call.finish(outcome)

    def give_up(self, errand: Errand, error: Exception) -> None:
        self.finish(errand, error)
        if errand.call and errand.fence:
            self.tell(WITHDRAW, errand.id, None)

    def expire(self) -> None:
        for errand in self:
            if not errand.performed_here and errand.deadline < monotonic():
                self.give_up(errand, _SILENT)

    def due(self, fence: int) -> Iterator[Errand]:
        """Yield those that the holder of this claim has not been given."""
        for errand in self:
            if errand.fence == fence:
                if errand.received:
                    errand.deadline = monotonic() + PATIENCE
            elif errand.fence and errand.unwanted:
                self.finish(errand, RequestError.cancelled())
            else:
                errand.received = False
                yield errand

    def perform(self, errand: Errand, term: Term) -> None:
        """Deliver an errand to the owner in this process."""

        def done(outcome: Any) -> None:
            errand.performed_here = None
            if term.is_for_next_owner(outcome):
                errand.deadline = monotonic() + PATIENCE
            else:
                self.finish(errand, outcome)

        if errand.call:
            errand.fence = term.claim.fence
            errand.performed_here = Call(errand.method, errand.params, done)
            term.perform(errand.performed_here)
            return
        self.finish(errand)
        if errand.method == v2.SESSION_CANCEL.name:
            term.worker.cancel(errand.params)

    def acknowledge(self, keys: Mapping[str, str]) -> None:
        """Answer the prompts that are in the log."""
        for errand in self:
            if errand.key in keys:
                self.finish(errand, v2.PromptResponse(keys[errand.key]))

    def take_reply(self, reply: Receipt | Outcome, options: list[v2.ConfigOption]) -> None:
        errand = next((each for each in self if each.call and each.id == reply.id), None)
        if errand and isinstance(reply, Receipt):
            errand.received = True
        elif errand and isinstance(reply, Outcome):
            outcome = reply.value(errand.method, v2.AGENT_METHODS)
            if isinstance(outcome, v2.SetConfigOptionResponse):
                outcome.config_options = options  # the client may have heard of a later change
            self.finish(errand, outcome)

    def _add(self, errand: Errand) -> Errand:
        self._errands[errand.method, errand.id] = errand
        self.added_at = monotonic()
        self._wake()
        return errand

    def _withdraw(self, errand: Errand) -> None:
        errand.unwanted = True
        if errand.performed_here:
            errand.performed_here.withdraw()
        elif errand.fence:
            self.tell(WITHDRAW, errand.id, None)
        else:
            self.finish(errand, RequestError.cancelled())
