"""Keeps an open session's state and its stored form in step."""

from __future__ import annotations

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Coroutine, Iterable
from operator import attrgetter
from typing import Any, ClassVar

from msgspec import UNSET, UnsetType, structs

from antiphon.host.parts import outputs_of, parts_of
from antiphon.host.record import titled
from antiphon.host.turnstile import Turnstile
from antiphon.protocol import v2
from antiphon.protocol.errors import StoreError
from antiphon.protocol.limits import MIB
from antiphon.rpc.tasks import Tasks
from antiphon.session.items import Item
from antiphon.session.tree import SessionTree
from antiphon.store.contract import Claim, ClaimLost, Entry, Log, SessionRecord, Store

logger = logging.getLogger("antiphon.store")

_FLUSH_AFTER = 0.05  # half of the 100 ms within which every update is committed
_COMPACT_AFTER = 1.0  # of quiet, so that compaction stays out of the way of a turn
RETRY_AFTER = 1.0  # a store that failed
_STALE_BYTES = 16 * MIB  # how much log may pile up during work that replaces its own output
_TIME_STEP = 1.0  # how far the stored time of use may lag, until the session is quiet
_NOTHING = Entry()
_ERASED = attrgetter("erased")


class Journal:
    """Folds updates, appends them to the log, and compacts the log to each item's final form."""

    _wipes_at_once = True  # replaced text, as its turn ends. Otherwise once the session is quiet
    _used_last: ClassVar[Claim | None] = None  # of all the sessions in this process

    def __init__(self, store: Store, claim: Claim, record: SessionRecord, log: Log) -> None:
        self.record = record
        self.tree = SessionTree(record.id)
        self.keys: dict[str, str] = {}
        self.data: str | UnsetType = UNSET
        self.claim = claim
        self._store = store
        self._stored_record = record
        self._used_at = 0.0
        Journal._used_last = None
        self._position = self._compacted_at = log.position
        self._writes = Turnstile()
        self._tasks = Tasks()
        self._flush_timer: asyncio.TimerHandle | None = None
        self._quiet_timer: asyncio.TimerHandle | None = None
        self._pending: list[v2.SessionNotification] = []
        self.added_bytes = self._compacted_bytes = 0
        # What the log holds and the parts do not.
        self._changed: defaultdict[str, dict[int, Item]] = defaultdict(dict)
        self._last_changed: Item | None = None
        self._unsaved = Entry()
        parts = log.parts or {}
        for name in sorted(parts):
            self._fold_entry(parts[name])
        self._stored_outputs = outputs_of(self._changed)
        self._changed, self._unsaved = defaultdict(dict), Entry()
        for entry in log.entries:
            self._fold_entry(entry)
            self._compacted_at -= 1

    def add(self, notification: v2.SessionNotification, size: int) -> None:
        """Fold an update now, and commit it soon."""
        session_id = notification.session_id
        item = self.tree.states[session_id].apply(notification.update)
        if item is None or item is not self._last_changed:  # most updates go on with one item
            self._last_changed = item
            changed = self._changed[session_id]
            if item:
                changed[item.index] = item
        self._pending.append(notification)
        self.added_bytes += size
        if not self._flush_timer:
            self._flush_soon()

    def note_use(self) -> None:
        """Put the session at the top of the list."""
        now = self._used_at = time.time()
        # A store's indexes by time are dear, so spare it what cannot change the list's order.
        if Journal._used_last is not self.claim or now > self.record.updated_at + _TIME_STEP:
            Journal._used_last = self.claim
            self.record = structs.replace(self.record, updated_at=now)

    def commit(self, entry: Entry) -> Coroutine[Any, Any, None]:
        """Commit what was added, then `entry`, which is folded only if that succeeds."""
        return self._writes.alone(self._append(entry))

    def must_wipe(self) -> bool:
        """Whether text was replaced that should not wait for the session to be quiet."""
        return self._has_erased() and (
            self.added_bytes - self._compacted_bytes > _STALE_BYTES
            or (self._wipes_at_once and not self.tree.root.busy)
        )

    async def compact(self) -> None:
        await self._writes.alone(self._compact())

    async def flush(self) -> None:
        """Commit now what would be committed soon. A failure is logged, and tried again."""
        self.record = titled(self.record, self.tree.root)
        if self._has_pending or self.must_wipe():  # the last owner may have died before its wipe
            await asyncio.shield(self._tasks.spawn(self._commit_pending()))

    async def close(self, *, save: bool = True) -> None:
        try:
            await self._writes.alone(self._compact() if save else asyncio.sleep(0))
        finally:
            for timer in (self._flush_timer, self._quiet_timer):
                if timer:
                    timer.cancel()
            await self._tasks.close()

    @property
    def _has_pending(self) -> bool:
        return bool(self._pending) or self.record != self._stored_record

    def _fold_entry(self, entry: Entry) -> None:
        for notification in entry.updates:
            changed = self._changed[notification.session_id]
            if item := self.tree.states[notification.session_id].apply(notification.update):
                changed[item.index] = item
        if entry.keys:
            self.keys |= entry.keys
            self._unsaved.keys |= entry.keys
        if entry.data is not UNSET:
            self.data = self._unsaved.data = entry.data

    def _has_erased(self) -> bool:
        states = self.tree.states
        return self.tree.root.erased or (len(states) > 1 and any(map(_ERASED, states.values())))

    async def _append(self, entry: Entry) -> None:
        self.record = titled(self.record, self.tree.root)
        record = None if self.record is self._stored_record else self.record
        whole, pending = entry, self._pending
        if pending:
            self._pending = []
            whole = Entry(pending + entry.updates, entry.keys, entry.data, entry.notes)
        elif not (entry.updates or record or entry != _NOTHING):
            return
        try:
            self._position = await self._store.append(self.claim, whole, record)
        except BaseException:
            if whole is not entry:
                self._pending = pending + self._pending
            raise
        if record:
            self._stored_record = record
        self._fold_entry(entry)
        if not self._quiet_timer:
            self._await_quiet()

    async def _compact(self) -> None:
        """Replace the log by the final form of what it changed. Failing loses nothing."""
        if not self._has_pending and self._position == self._compacted_at:
            return
        # Built before any wait, so that the parts cover exactly the log up to the pending updates.
        parts, wipe = dict(self._parts()), self._has_erased()
        self.record = titled(self.record, self.tree.root)
        if self._used_at > self.record.updated_at:
            self.record = structs.replace(self.record, updated_at=self._used_at)
        changed, unsaved, outputs = self._changed, self._unsaved, outputs_of(self._changed)
        self._changed, self._last_changed, self._unsaved = defaultdict(dict), None, Entry()
        self._compacted_bytes = self.added_bytes
        for state in self.tree.states.values():
            state.erased = False
        try:
            await self._append(Entry())
            await self._store.compact(self.claim, parts, wipe=wipe)
            self._compacted_at = self._position
            self._stored_outputs |= outputs
        except Exception as error:  # of any class, or the next compaction would drop these changes
            logger.error("Could not compact session %s: %s", self.record.id, error)
            self._unsaved = unsaved
            for session_id, items in changed.items():
                self._changed[session_id].update(items)
                self.tree.states[session_id].erased |= wipe

    def _parts(self) -> Iterable[tuple[str, Entry]]:
        yield from parts_of(self.tree, self._changed, self._stored_outputs)
        if self._unsaved.keys:
            # Named by their count, since positions start again in a copy of the session.
            yield f"keys/{len(self.keys)}", Entry(keys=self._unsaved.keys)
        if self._unsaved.data is not UNSET:
            yield "data", Entry(data=self._unsaved.data)

    def _flush_soon(self, seconds: float = _FLUSH_AFTER) -> None:
        if not self._flush_timer:
            self._flush_timer = asyncio.get_running_loop().call_later(seconds, self._flush)

    def _flush(self) -> None:
        self._flush_timer = None
        if self._has_pending:
            self._tasks.spawn(self._commit_pending())

    async def _commit_pending(self) -> None:
        try:
            await self.commit(Entry())
            if self.must_wipe():
                await self.compact()
        except StoreError as error:  # the updates stay pending, and the turn's end reports it
            logger.error("Could not store session %s: %s", self.record.id, error)
            if not isinstance(error, ClaimLost):
                self._flush_soon(RETRY_AFTER)

    def _await_quiet(self) -> None:
        loop = asyncio.get_running_loop()
        self._quiet_timer = loop.call_later(_COMPACT_AFTER, self._after_quiet, self._position)

    def _after_quiet(self, position: int) -> None:
        self._quiet_timer = None
        if position != self._position:
            self._await_quiet()
        elif position > self._compacted_at and (
            not self.tree.working or (self._has_erased() and not self.tree.root.busy)
        ):
            self._tasks.spawn(self.compact())
