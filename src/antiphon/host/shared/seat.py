"""One server's place at a session: as its owner, or following the owner, and changing over."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from secrets import token_hex
from time import monotonic
from typing import Any, Final, NamedTuple

from msgspec import structs

from antiphon.host.backend import Backend, Caller
from antiphon.host.record import with_setup
from antiphon.host.registry import INTERRUPTED
from antiphon.host.shared.errands import Errand
from antiphon.host.shared.journal import NO_CLAIM, SharedJournal
from antiphon.host.shared.letters import LETTER_LIFE, Letter, body_of
from antiphon.host.shared.mailbox import Mailbox
from antiphon.host.shared.replica import Replica
from antiphon.host.shared.term import Term, rename
from antiphon.protocol import v2
from antiphon.protocol.call import Call
from antiphon.protocol.codec import encode
from antiphon.protocol.errors import INTERNAL_ERROR, ConnectionClosed, RequestError, StoreError
from antiphon.protocol.limits import Limits
from antiphon.rpc.tasks import Tasks
from antiphon.session.settle import abandon_all
from antiphon.session.setup import Setup
from antiphon.store.contract import Claim, ClaimLost, Entry, SessionBusy, SessionMissing, Store

logger = logging.getLogger("antiphon.store")

# How often a follower that waits for something tries the claim, which tells if the owner lives.
_SOONEST: Final = 0.05
_LATEST: Final = 1.0
_NEEDS_BACKEND: Final = (v2.SESSION_PROMPT.name, v2.SESSION_SET_CONFIG_OPTION.name)


class Site(NamedTuple):
    """What a seat needs of its server."""

    store: Store
    backend: Backend
    limits: Limits
    linger: float
    stopping: Callable[[], bool]
    forget: Callable[[Seat], object]


class Seat(Replica):
    """The session that connections hold, and its own `Worker`. One task makes every change."""

    def __init__(self, journal: SharedJournal, site: Site) -> None:
        # Another agent chooses the ids, and starts on a prompt before we have stored it.
        self._relayed = site.backend.archive is not None
        super().__init__(journal, site.limits, site.store, ids_recur=self._relayed)
        self.worker = self
        self._site = site
        self._name = token_hex(8)
        self._setups: dict[Caller, Setup] = {}  # in memory only: they hold secrets
        self._term: Term | None = None
        self._mailbox: Mailbox | None = None
        self._listening = Tasks()  # to the log or to the mailbox
        self._opening = Tasks()
        self._running = Tasks()
        self._closing = self._deleted = self._after_outage = False

    @property
    def busy_here(self) -> bool:
        return bool(self._term) and self.tree.root.busy

    @property
    def in_use(self) -> bool:
        asked = self._mailbox and monotonic() - self._mailbox.used_at < self._site.linger
        return self.tree.working or bool(self._errands or asked)

    def remember(self, caller: Caller, setup: Setup) -> None:
        """Keep a client's MCP servers and roots, for when this server takes the session over."""
        if not (caller.guard.watch_only and self._setups):
            here = {c: given for c, given in self._setups.items() if self.id in c.sessions}
            self._setups = here | {caller: setup}

    async def start(self) -> None:
        if self.journal.claim is not NO_CLAIM:
            await self._begin_term()
        self._running.spawn(self._run())

    def commit(
        self, entry: Entry, frames: Sequence[bytes | None] = ()
    ) -> Coroutine[Any, Any, None]:
        """A follower has nothing to add: all that it knows is stored."""
        if self._term:
            return self._term.commit(entry, frames)
        return asyncio.sleep(0) if self.journal.claim is NO_CLAIM else super().commit(entry, frames)

    # As a worker

    def prompt(self, call: Call) -> None:
        if not (key := call.params.idempotency_key):
            call.params = structs.replace(call.params, idempotency_key=token_hex(16))
        if key in self.journal.keys:  # KEY-2
            call.finish(v2.PromptResponse(self.journal.keys[key]))
        else:
            self.request(call)

    def request(self, call: Call) -> None:
        if self._deleted:
            call.finish(RequestError.session_not_found(self.id))
        elif self._closing:
            call.finish(RequestError(INTERNAL_ERROR, "The server is stopping"))
        else:
            self._errands.request(call)

    def cancel(self, notification: v2.CancelSessionNotification) -> None:
        if notification.session_id == self.id:
            self._errands.cancel_prompts()
        self._errands.tell(v2.SESSION_CANCEL.name, notification.session_id, notification)

    async def reopen(self, caller: Caller, setup: Setup) -> None:
        if (term := self._term) and not term.ending and hasattr(term, "worker"):
            term.setup = setup
            await term.worker.reopen(caller, setup)

    async def stop(self, request: v2.CloseSessionRequest | None = None) -> None:
        """Leave the session to the other servers. Only work that runs here is ended."""
        self._closing = True
        self._woken.set()
        await self._opening.close()
        await self._running.wait()

    async def close(self) -> None:
        """Prompts stay unanswered: the owner may have them, and their clients will ask again."""
        await self.stop()
        for errand in self._errands:
            if not errand.key:
                self._errands.finish(errand, RequestError(INTERNAL_ERROR, "The server is stopping"))

    # The task

    async def _run(self) -> None:
        try:
            while not self._closing:
                self._woken.clear()
                await self._step()
                self._errands.expire()
                if not self._term and not self._listening:
                    self._listening.spawn(self._follow(self._vanish))
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._pause()):
                        await self._woken.wait()
        finally:
            await self._listening.close()
            await self._end_term()

    def _pause(self) -> float | None:
        if self._mailbox and self._mailbox.giving_way:
            return _SOONEST
        if self._errands:
            return min(max(monotonic() - self._errands.added_at, _SOONEST), _LATEST)
        return _LATEST if self._awaits_owner else None

    @property
    def _awaits_owner(self) -> bool:
        return not self._term and (self.tree.working or bool(self.journal.questions))

    async def _step(self) -> None:
        try:
            if self._term and self._term.lost:
                await self._end_term()
            if self._term:
                await self._act_as_owner(self._term)
            if self._term:
                return
            if self._errands or (self._awaits_owner and await self._has_gone_silent()):
                await self._find_owner()
        except SessionMissing:
            self._vanish()
        except ClaimLost:
            self._woken.set()
        except Exception as error:
            if not isinstance(error, StoreError):
                logger.exception("Failed to serve session %s", self.id)
            self._after_outage = True
            for errand in self._errands:
                if errand.call and not errand.fence:
                    self._errands.finish(errand, error)

    async def _has_gone_silent(self) -> bool:
        if self._after_outage:  # an owner that lives needs a moment to show that again
            await self._store.get(self.id)
            self._after_outage, self._heard_at = False, monotonic()
        return monotonic() - self._heard_at >= _LATEST

    def _vanish(self) -> None:
        self._closing = self._deleted = True
        missing = RequestError.session_not_found(self.id)
        self._show_ending(missing)
        for errand in self._errands:
            self._errands.finish(errand, missing)
        self._site.forget(self)
        self._woken.set()

    # As the owner

    async def _begin_term(self) -> None:
        caller, setup = self._setup()
        if not caller.guard.watch_only:
            self.journal.record = with_setup(self.journal.record, setup)
        backend = self._site.backend
        term = Term(
            self.journal, self.limits, self.audience, backend, caller, setup, self._lose_term
        )
        self._term, term.imported = term, self.imported
        try:
            await term.open()
        except BaseException:
            await self._end_term(release=False)
            raise
        self.meta, self.imported = term.meta, False
        self._mailbox = Mailbox(term, self._site.stopping, self._woken.set)
        self._listening.spawn(self._mailbox.read(self._store))

    def _setup(self) -> tuple[Caller, Setup]:
        """That of the first client here that may act, or else of the last that came."""
        present = (caller for caller in self.audience.actors if caller in self._setups)
        caller = next(present, None) or next(reversed(self._setups))
        return caller, self._setups[caller]

    async def _act_as_owner(self, term: Term) -> None:
        for errand in self._errands.due(term.claim.fence):
            if errand.method == v2.SESSION_DELETE.name:
                await self._end_term()
                return
            if errand.key and self._relayed:
                await term.commit(Entry(notes=[]))  # so that we know it can be stored
            if not term.ending and not (errand.call and errand.call.finished):
                self._errands.perform(errand, term)
        if self._mailbox and self._mailbox.giving_way and term.quiet:
            await self._end_term()

    def _lose_term(self, error: StoreError) -> None:
        logger.warning("Stopping the work of session %s: %s", self.id, error)
        self._use(self.journal.disown())
        self._interrupted = True
        if not isinstance(error, ClaimLost):
            self._show_ending(RequestError.of(error))
        self._woken.set()

    async def _end_term(self, *, release: bool = True) -> None:
        if not (term := self._term):
            return
        try:
            term.ending = True
            await self._listening.close()
            await term.end()
        finally:
            self._term = self._mailbox = None
            if release:
                await self._let_go(term.claim)

    async def _let_go(self, claim: Claim) -> None:
        if (journal := self.journal).claim is claim:
            await journal.close(save=False)
            self._use(journal.disown())
        with suppress(StoreError):  # a store that is down frees its claims by itself
            await self._store.release(claim)

    # As a follower

    async def _find_owner(self) -> None:
        try:
            claim = await self._store.claim(self.id)
        except SessionBusy as busy:
            if any(errand.fence not in (0, busy.fence) for errand in self._errands):
                await self._read()  # the last owner may have seen to them
            for errand in self._errands.due(busy.fence):
                await self._post(errand, busy.fence)
            return
        try:
            await self._stand_in(claim)
        finally:
            if not self._term:
                await self._let_go(claim)

    async def _post(self, errand: Errand, fence: int) -> None:
        expires = time.time() + min(LETTER_LIFE, errand.deadline - monotonic())
        body = body_of(errand.params)
        letter = Letter(errand.id, errand.method, body, fence, self._name, expires)
        if errand.key:
            _, setup = self._setup()
            letter.roots = setup.additional_directories or []
            letter.has_more_setup = bool(setup.mcp_servers or setup.system_prompt)
        if errand.call:
            errand.fence = fence
        try:
            await self._store.post(self.id, encode(letter))
        except StoreError as error:
            if errand.call and not isinstance(error, SessionMissing):
                self._errands.give_up(errand, error)
            raise
        if not errand.call:
            self._errands.finish(errand)

    async def _stand_in(self, claim: Claim) -> None:
        """End what the last owner left, and keep the claim only if there is work to run."""
        await self._listening.close()
        await self._read()
        if not (record := await self._store.get(self.id)):
            raise SessionMissing.of(self.id)
        # Afresh, since a writer has to know which parts the last owner's compactions left.
        self._use(SharedJournal(self._store, claim, record, await self._store.read(self.id)))
        self.journal.settle_questions()
        self._copies.withdraw_all_but({})
        await self.commit(Entry(abandon_all(self.tree, INTERRUPTED)))  # RES-11
        for errand in self._errands.due(claim.fence):
            if errand.method not in _NEEDS_BACKEND:
                self._errands.finish(errand, await self._perform_alone(errand, claim))
            elif not self._site.stopping() and not self._closing:
                await self._take_over(errand)
                return

    async def _take_over(self, errand: Errand) -> None:
        opening = self._opening.own(self._begin_term())
        await asyncio.wait([opening])
        if not opening.cancelled() and (error := opening.exception()):
            if not isinstance(error, RequestError | StoreError):
                logger.error("Could not open session %s", self.id, exc_info=error)
            self._errands.finish(errand, error)
        self._woken.set()

    async def _perform_alone(self, errand: Errand, claim: Claim) -> Any:
        if errand.method == v2.SESSION_SET_TITLE.name:
            try:
                return await rename(self, self._site.backend, self._setup()[0], errand.params)
            except (RequestError, ConnectionClosed) as error:  # a relayed agent's
                return error
        if errand.method == v2.SESSION_DELETE.name:
            await self._store.delete(claim)
            self._errands.finish(errand, v2.Empty())
            raise SessionMissing.of(self.id)
        return v2.Empty()  # no work is left to cancel or close
