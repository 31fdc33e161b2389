"""The owner's reading of its letters."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable
from functools import partial
from typing import Any, Final

from antiphon.host.shared.letters import ANSWER, SHOWN, WITHDRAW, Letter, Outcome, Receipt
from antiphon.host.shared.term import Term
from antiphon.protocol import v2
from antiphon.protocol.call import Call
from antiphon.protocol.codec import decoder
from antiphon.protocol.errors import RequestError, StoreError
from antiphon.session.held import HeldPrompts
from antiphon.store.contract import ClaimLost, Store

logger = logging.getLogger("antiphon.store")

_RETRY_AFTER: Final = 1.0


class Mailbox:
    def __init__(self, term: Term, stopping: Callable[[], bool], wake: Callable[[], None]) -> None:
        self.giving_way = False
        """Whether the sender of some letter is to have the session, once it is quiet."""
        self.used_at = -float("inf")
        self._term = term
        self._stopping = stopping
        self._wake = wake
        self._calls: dict[str, Call] = {}
        self._for_next_owner = HeldPrompts()

    async def read(self, store: Store) -> None:
        """Act on letters until the claim is lost."""
        term = self._term
        while not term.ending:
            try:
                letters = [decoder(Letter).decode(raw) for raw in await store.receive(term.claim)]
                withdrawn = {letter.id for letter in letters if letter.method == WITHDRAW}
                for letter in letters:
                    if letter.fence == term.claim.fence and not term.ending:
                        self._take(letter, letter.id in withdrawn)
            except ClaimLost as error:
                term.lose(error)
            except (StoreError, ValueError) as error:  # their senders give up in time
                logger.error("Could not read the letters of session %s: %s", term.id, error)
                await asyncio.sleep(_RETRY_AFTER)

    def _take(self, letter: Letter, withdrawn: bool) -> None:
        self.used_at = time.monotonic()
        if letter.method == WITHDRAW:
            if call := self._calls.get(letter.id):
                call.withdraw()
        elif letter.method in (SHOWN, ANSWER):
            self._take_answer(letter)
        elif time.time() > letter.expires:
            logger.warning("Dropped a %s that is too old. Do the clocks agree?", letter.method)
        elif letter.method == v2.SESSION_CANCEL.name:
            notification = letter.params(v2.AGENT_METHODS)
            if notification.session_id == self._term.id:
                self._for_next_owner.reject_all()  # CANCEL-3
            self._term.worker.cancel(notification)
        elif letter.id not in self._calls:
            self._take_request(letter, withdrawn)

    def _take_answer(self, letter: Letter) -> None:
        if not (poll := self._term.polls.get(letter.id)):
            return
        if letter.method == SHOWN:
            poll.shown_by.add(letter.sender)
        else:
            outcome = decoder(Outcome).decode(letter.body)
            poll.answer(letter.sender, outcome.value(poll.method, v2.CLIENT_METHODS))

    def _take_request(self, letter: Letter, withdrawn: bool) -> None:
        params = letter.params(self._term.methods)
        call = self._calls[letter.id] = Call(letter.method, params, partial(self._reply, letter.id))
        self._term.journal.note(Receipt(letter.id))
        if withdrawn:
            call.finish(RequestError.cancelled())
        elif self._should_give_way(letter, params):
            self._for_next_owner.hold(call)
            self.giving_way = True
            self._wake()
        else:
            self._term.perform(call)

    def _should_give_way(self, letter: Letter, params: Any) -> bool:
        term = self._term
        if not isinstance(params, v2.PromptRequest):
            return letter.method == v2.SESSION_DELETE.name
        if params.idempotency_key in term.journal.keys:
            return False
        if self.giving_way or self._stopping():
            return True
        # RES-12: the client that set the session up here has left, and the sender's differs.
        roots = term.journal.record.additional_directories
        differs = letter.has_more_setup or bool(term.setup.mcp_servers) or letter.roots != roots
        return differs and term.quiet and not term.audience.actors

    def _reply(self, letter_id: str, outcome: Any) -> None:
        term = self._term
        del self._calls[letter_id]
        if not term.is_for_next_owner(outcome):
            term.in_order(partial(term.journal.note, Outcome.of(letter_id, outcome)))
