"""An open session: the one order in which its updates are folded, stored and sent."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine, Iterable, Sequence
from functools import partial
from time import monotonic
from typing import Any

from msgspec import UNSET, UnsetType, structs

from antiphon.host.audience import Audience
from antiphon.host.backend import Worker
from antiphon.host.journal import Journal
from antiphon.host.turnstile import Place, Turnstile
from antiphon.protocol import v2
from antiphon.protocol.call import Call
from antiphon.protocol.errors import NotSupported
from antiphon.protocol.frames import notification_frame, update_frame
from antiphon.protocol.limits import Limits
from antiphon.protocol.model import JsonObject
from antiphon.session.held import Retries
from antiphon.store.contract import Entry

# A sender yields to the loop this often, so that writes go out and a cancel is heard.
_BREATH_BYTES = 128 * 1024
_BREATH_SECONDS = 0.003


class HostedSession:
    """What a backend speaks through. A root session's subagents share its log and its clients."""

    worker: Worker
    imported = False  # the store has just met it, so its history has to come from the backend
    meta: JsonObject | UnsetType | None = UNSET  # for the responses to new and resume

    def __init__(self, journal: Journal, limits: Limits) -> None:
        self.id = journal.record.id
        self.journal = journal
        self.tree = journal.tree
        self.audience = Audience(limits)
        self.closed = False  # set by a worker whose author may hold on to the session
        self.limits = limits
        self._trivial_bytes = limits.trivial_bytes
        self._awaiting_key = Retries()
        # While a commit is under way all else waits here, so the log's order is the wire's.
        self._commits = Turnstile()
        self.in_order = self._commits.in_order
        """Run a step once all that was emitted or committed before it has been sent."""
        self._breathe_at_bytes = _BREATH_BYTES
        self._breathe_at = 0.0

    @property
    def busy_here(self) -> bool:
        """Whether this process runs a turn of the session."""
        return self.tree.root.busy

    @property
    def in_use(self) -> bool:
        """Whether it has to stay in memory though no client is attached."""
        return self.tree.working

    @property
    def closed_error(self) -> NotSupported:
        return NotSupported(f"Session {self.id} is closed")

    def emit(self, notification: v2.SessionNotification, frame: bytes | None = None) -> bool:
        """Fold, log and send a valid update. Return whether the sender should now `pace`."""
        if self.closed:
            raise self.closed_error
        if frame is None:
            frame = update_frame(notification)
            if len(frame) > self._trivial_bytes:
                self.limits.check(frame, notification)
        if self._commits.taken:
            self.in_order(partial(self._publish, notification, frame))
            return True
        self._publish(notification, frame)
        return self.journal.added_bytes > self._breathe_at_bytes or monotonic() > self._breathe_at

    def _publish(self, notification: v2.SessionNotification, frame: bytes) -> None:
        self.journal.add(notification, len(frame))
        callers = self.audience.callers
        for caller in callers:
            caller.client.update(notification, frame)
        if not callers:
            self.audience.unheard(notification)

    async def published(self) -> None:
        """Wait until what was emitted so far is in the state."""
        if self._commits.taken:
            reached = asyncio.Event()
            self.in_order(reached.set)
            await reached.wait()

    async def pace(self) -> None:
        """Let the loop run, and wait until the clients are ready for more."""
        await self.published()
        await asyncio.sleep(0)
        await self.audience.keep_pace()
        self._breathe_at_bytes = self.journal.added_bytes + _BREATH_BYTES
        self._breathe_at = monotonic() + _BREATH_SECONDS

    def ask(self, question: Call) -> None:
        """Put a request to the session's clients, behind the updates that led up to it."""
        self.in_order(partial(self.audience.ask, question))

    def notify(self, method: str, params: Any) -> None:
        if self._commits.taken:  # by the time it is sent, its sender could not be told
            self.limits.check(notification_frame(method, params), params)
        self.in_order(partial(self.audience.notify, method, params))

    def commit(
        self, entry: Entry, frames: Sequence[bytes | None] = ()
    ) -> Coroutine[Any, Any, None]:
        """Store `entry`, and only then fold and send its updates. On `StoreError` they never were.

        Its place in the order is taken at once. Await the result in a task that nobody cancels.
        """
        return self._commit(entry, frames, self._commits.take())

    async def _commit(self, entry: Entry, frames: Sequence[bytes | None], place: Place) -> None:
        try:
            if place:
                await place
            await self._write(entry)
            # In one step with the fold, or a client that joins in between would get it twice.
            self._send_committed(entry.updates, frames)
            if self.journal.must_wipe():
                await self.journal.compact()
        finally:
            self._commits.leave(place)

    def _write(self, entry: Entry) -> Coroutine[Any, Any, None]:
        return self.journal.commit(entry)

    def _send_committed(
        self, notifications: Iterable[v2.SessionNotification], frames: Iterable[bytes | None] = ()
    ) -> None:
        given = iter(frames)
        for notification in notifications:
            frame = next(given, None) or update_frame(notification)
            for caller in self.audience.callers:
                caller.client.update(notification, frame)
        self._breathe_at = monotonic() + _BREATH_SECONDS

    async def set_title(self, title: str) -> None:
        """Give the session a title of its user's, which the agent leaves alone (TITLE-2)."""
        self.journal.record = structs.replace(self.journal.record, title_is_users=True)
        await self.commit(Entry([v2.SessionNotification(self.id, v2.SessionInfoUpdate(title))]))
        await self.commit(Entry())  # the record, which follows the state

    def prompt(self, call: Call) -> None:
        """Hand a prompt to the worker, unless its key was seen before (KEY-2)."""
        key = call.params.idempotency_key
        if key in self.journal.keys:
            call.finish(v2.PromptResponse(self.journal.keys[key]))
        elif first := self._awaiting_key.join(key, call) if key else call:
            self.journal.note_use()
            self.worker.prompt(first)
