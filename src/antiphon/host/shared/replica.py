"""Shows this server's clients a log that another server writes."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable, Iterable, Iterator
from time import monotonic
from typing import Final

from msgspec import structs

from antiphon.host.registry import INTERRUPTED
from antiphon.host.session import HostedSession
from antiphon.host.shared.errands import Errands
from antiphon.host.shared.journal import NO_CLAIM, SharedJournal
from antiphon.host.shared.letters import Announcement, Outcome, Receipt, read_notes
from antiphon.host.shared.questions import Copies
from antiphon.protocol import v2
from antiphon.protocol.errors import RequestError, StoreError
from antiphon.protocol.limits import Limits
from antiphon.session.catch_up import catch_up_details, catch_up_items
from antiphon.session.settle import abandon_all, failure, settle
from antiphon.session.state import SessionState
from antiphon.session.tree import SessionTree
from antiphon.store.contract import Log, SessionMissing, Store, whole

logger = logging.getLogger("antiphon.store")

_RETRY_AFTER: Final = 1.0


class Replica(HostedSession):
    """`journal` and `tree` are replaced whenever the log has to be read from its start."""

    journal: SharedJournal

    def __init__(
        self, journal: SharedJournal, limits: Limits, store: Store, *, ids_recur: bool
    ) -> None:
        super().__init__(journal, limits)
        self._store = store
        self._ids_recur = ids_recur
        self._woken = asyncio.Event()
        self._errands = Errands(self._woken.set)
        self._copies = Copies(self.audience, self._errands.tell)
        self._heard_at = monotonic()
        self._interrupted = False  # the clients saw work that was cut off with no ending

    def _use(self, journal: SharedJournal) -> None:
        self.journal, self.tree = journal, journal.tree

    async def _follow(self, on_deleted: Callable[[], object]) -> None:
        self._copies.put(self.journal.questions)
        while True:
            try:
                await self._take(await self._store.follow(self.id, max(self.journal.position, 0)))
            except SessionMissing:
                on_deleted()
                return
            except StoreError as error:
                logger.error("Could not follow session %s: %s", self.id, error)
                await asyncio.sleep(_RETRY_AFTER)
            await self.audience.keep_pace()

    async def _read(self) -> None:
        await self._take(await self._store.read(self.id, max(self.journal.position, 0)))

    async def _take(self, log: Log) -> None:
        if self._ids_recur:  # it may have been deleted unseen, and its id given to another user
            record = await self._store.get(self.id)
            if not record or record.user != self.journal.record.user:
                raise SessionMissing.of(self.id)
        if (fresh := log.position - self.journal.position) <= 0:
            return
        if log.parts is None:
            for entry in log.entries[-fresh:]:
                self.journal.take(entry)
                self._show(entry.updates, entry.keys, entry.notes)
        else:
            told = self.tree
            self._use(SharedJournal(self._store, NO_CLAIM, self.journal.record, log))
            notes = [text for entry in whole(log) for text in entry.notes or ()]
            missed = _missed(told, self.tree, interrupted=self._interrupted)
            self._show(missed, self.journal.keys, notes, announce=False)
            self._interrupted = False
        self._heard_at = monotonic()
        self._woken.set()

    def _show(
        self,
        updates: Iterable[v2.SessionNotification],
        keys: dict[str, str],
        notes: list[str] | None,
        *,
        announce: bool = True,
    ) -> None:
        self._copies.withdraw_all_but(self.journal.questions)  # CANCEL-5: ahead of the `idle`
        self._send_committed(list(updates))
        if keys:
            self._errands.acknowledge(keys)
        for note in read_notes(notes):
            if isinstance(note, Receipt | Outcome):
                self._errands.take_reply(note, self.tree.root.config_options)
            elif isinstance(note, Announcement) and announce:
                self.audience.notify(note.method, note.params(v2.CLIENT_METHODS))
        self._copies.put(self.journal.questions)

    def _show_ending(self, error: RequestError) -> None:
        """End the work for the clients here, when the log cannot."""
        endings = abandon_all(self.tree, error)
        for ending in endings:
            self.tree.state_of(ending.session_id).apply(ending.update)
        self._copies.withdraw_all_but({})
        self._send_committed(endings)


def _missed(
    told: SessionTree, tree: SessionTree, *, interrupted: bool
) -> Iterator[v2.SessionNotification]:
    statuses: list[v2.SessionNotification] = []
    for session_id, new in tree.walk():
        old = told.state_of(session_id)
        updates = [*catch_up_items(old, _as_far_as(old, new)), *catch_up_details(old, new)]
        status = old.status
        if (echo := _first_echo(old, updates)) is not None and (interrupted or not old.busy):
            # A turn that began unseen must be seen to run, or no `idle` would end it.
            status = structs.replace(v2.StateUpdate("running"), background=status.background)
            updates.insert(echo + 1, status)
            if old.busy:
                cut_off = structs.replace(failure(INTERRUPTED), background=status.background)
                updates.insert(echo, cut_off)  # BG-1
        yield from (v2.SessionNotification(session_id, update) for update in updates)
        if _plain(status) != _plain(new.status):
            statuses.append(v2.SessionNotification(session_id, new.status))
    yield from reversed(statuses)  # the root's comes last


def _as_far_as(old: SessionState, new: SessionState) -> SessionState:
    """TOOL-2: what we ended during an outage stays ended, as it soon will be in the log."""
    if old.status.error and new.busy:
        new = new.copy()
        for update in list(settle(new.timeline[: len(old.timeline)], "failed")):
            new.apply(update)
    return new


def _first_echo(old: SessionState, updates: list[v2.SessionUpdate]) -> int | None:
    for index, update in enumerate(updates):
        if type(update) is v2.UserMessage and update.message_id not in old.user_messages:
            return index
    return None


def _plain(status: v2.StateUpdate) -> v2.StateUpdate:
    """A backend that opens a session fills in an empty list, and does not log that."""
    return structs.replace(status, background=status.background or [])
