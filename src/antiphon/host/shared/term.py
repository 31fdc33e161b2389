"""A session as its backend sees it, for as long as one claim lasts."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from functools import partial
from secrets import token_hex
from time import monotonic
from typing import Any, Final

from msgspec import structs

from antiphon.host.audience import Audience
from antiphon.host.backend import Backend, Caller
from antiphon.host.registry import offer_title
from antiphon.host.session import HostedSession
from antiphon.host.shared.journal import SharedJournal
from antiphon.host.shared.letters import (
    PATIENCE,
    Announcement,
    Question,
    Settled,
    body_of,
    write_note,
)
from antiphon.host.shared.questions import Poll
from antiphon.protocol import editor_files, v2
from antiphon.protocol.call import Call
from antiphon.protocol.errors import INTERNAL_ERROR, RequestError, StoreError
from antiphon.protocol.frames import update_frame
from antiphon.protocol.limits import Limits
from antiphon.rpc.tasks import Tasks
from antiphon.session.catch_up import progress_field
from antiphon.session.items import KINDS
from antiphon.session.settle import error_object
from antiphon.session.setup import Setup
from antiphon.store.contract import ClaimLost, Entry

_STOPPED: Final = RequestError(INTERNAL_ERROR, "The server stopped during this work")
_RETRY_AFTER: Final = 0.25

# For each update that writes an item: its table, and the fields for its id and its progress.
_ITEM_OF: Final = {
    shape: (kind.table, shape.__struct_fields__[0], progress_field(shape))
    for kind in KINDS
    for shape in (kind.upsert, kind.chunk)
    if shape
}


class _Irrevocable(Entry):
    """What a client could not be made to forget, were it shown and then lost with this server."""


class Term(HostedSession):
    """Clients see a question, a new item or an item's status only once it is stored.

    ACP cannot take those back. Whatever else they see early, `catch_up` can.
    """

    journal: SharedJournal

    def __init__(
        self,
        journal: SharedJournal,
        limits: Limits,
        audience: Audience,
        backend: Backend,
        caller: Caller,
        setup: Setup,
        on_lost: Callable[[StoreError], object],
    ) -> None:
        super().__init__(journal, limits)
        self.audience = audience
        self.claim = journal.claim
        self.methods = caller.schema.AGENT_METHODS
        self.setup = setup
        self.polls: dict[str, Poll] = {}
        self.ending = self.lost = False
        self._backend = backend
        self._caller = caller
        self._on_lost = on_lost
        self._begun: set[tuple[str, str, str]] = set()  # items on their way into the state
        self._tasks = Tasks()
        journal.settle_questions()

    @property
    def quiet(self) -> bool:
        return not (self.tree.working or self._commits.taken or self._awaiting_key)

    async def open(self) -> None:
        self.worker = await self._backend.open(self, self._caller, self.setup)
        with suppress(StoreError):  # its options and commands, for a resume on another server
            await self.commit(Entry())

    def perform(self, call: Call) -> None:
        """Carry out the request of a client on any server."""
        try:
            if call.method == v2.SESSION_PROMPT.name:
                self.prompt(call)
            elif call.method == v2.SESSION_SET_TITLE.name:
                renamed = rename(self, self._backend, self._caller, call.params)
                self._tasks.answer(call, renamed, stoppable=False)
            elif call.method == v2.SESSION_CLOSE.name:
                self._tasks.answer(call, self._stop_work(call.params), stoppable=False)
            else:
                self.worker.request(call)
        except RequestError as error:
            call.finish(error)

    async def _stop_work(self, request: v2.CloseSessionRequest) -> v2.Empty:
        await self.worker.stop(request)
        return v2.Empty()

    def is_for_next_owner(self, outcome: Any) -> bool:
        """Whether a request has to be made again, since its outcome is only this term's end."""
        return self.lost or (self.ending and isinstance(outcome, Exception))

    def lose(self, error: StoreError) -> None:
        """Cut the backend off from the clients and the store, for good."""
        if not self.lost:
            self.ending = self.lost = True
            self.audience = Audience(self.limits)
            for poll in list(self.polls.values()):
                poll.cancel()
            self._on_lost(error)

    async def end(self) -> None:
        self.ending = True
        try:
            if hasattr(self, "worker"):  # the backend may have refused to open the session
                await self.worker.stop()
                await self.worker.close()
            await self._tasks.wait()
        finally:
            await self.journal.close()

    # What the backend says

    def emit(self, notification: v2.SessionNotification, frame: bytes | None = None) -> bool:
        if self.closed or not self._is_irrevocable(notification.session_id, notification.update):
            return super().emit(notification, frame)
        if frame is None:
            frame = update_frame(notification)
            self.limits.check(frame, notification)
        self._store_first(_Irrevocable([notification]), [frame])
        return True

    def _is_irrevocable(self, session_id: str, update: Any) -> bool:
        shape = type(update)
        if not (place := _ITEM_OF.get(shape) or _ITEM_OF.get(shape.__bases__[-1])):  # unstable
            return isinstance(update, v2.UnknownUpdate)
        table, id_field, progress_field = place
        if progress_field and getattr(update, progress_field):  # TOOL-2
            return True
        item_id = getattr(update, id_field)
        if item_id in getattr(self.tree.state_of(session_id), table):
            return False
        if not self._commits.taken:
            self._begun.clear()
        is_new = (session_id, table, item_id) not in self._begun
        self._begun.add((session_id, table, item_id))
        return is_new

    def ask(self, question: Call) -> None:
        if question.withdrawn or question.method in editor_files.FLAGS:  # for a local editor
            super().ask(question)
            return
        note = Question(token_hex(12), question.method, body_of(question.params))
        poll = self.polls[note.id] = Poll(question, self.audience, partial(self._settled, note.id))
        self._store_first(_Irrevocable(notes=[write_note(note)]))
        self.in_order(poll.put_here)

    def _settled(self, question_id: str) -> None:
        del self.polls[question_id]
        self.in_order(partial(self.journal.note, Settled(question_id)))

    def notify(self, method: str, params: Any) -> None:
        self.in_order(partial(self.journal.note, Announcement("", method, body_of(params))))
        super().notify(method, params)

    def commit(
        self, entry: Entry, frames: Sequence[bytes | None] = ()
    ) -> Coroutine[Any, Any, None]:
        if self.ending:
            entry, frames = structs.replace(entry, updates=[*map(_cut_short, entry.updates)]), ()
        return super().commit(entry, frames)

    def _store_first(self, entry: _Irrevocable, frames: Sequence[bytes | None] = ()) -> None:
        async def quietly(committed: Coroutine[Any, Any, None]) -> None:
            with suppress(StoreError):  # it has ended the term
                await committed

        self._tasks.spawn(quietly(self.commit(entry, frames)))

    async def _write(self, entry: Entry) -> None:
        """Work pauses through a short outage, so no tool starts after the claim may have gone."""
        deadline = monotonic() + PATIENCE
        while True:
            try:
                return await self.journal.commit(entry)
            except StoreError as error:
                insisting = isinstance(entry, _Irrevocable)
                hopeless = insisting and (self.ending or monotonic() > deadline)
                if hopeless or isinstance(error, ClaimLost):
                    self.lose(error)
                if self.lost or not insisting:
                    raise
            await asyncio.sleep(_RETRY_AFTER)


async def rename(
    session: HostedSession, backend: Backend, caller: Caller, request: v2.SetSessionTitleRequest
) -> v2.SetSessionTitleResponse:
    """Done under the claim, since only this server's agent can have the session open."""
    response = await offer_title(backend, caller, request, session.journal.record)
    await session.set_title(response.title)
    return response


def _cut_short(notification: v2.SessionNotification) -> v2.SessionNotification:
    """Work that ends because its server does has failed. No user cancelled it."""
    update = notification.update
    if not isinstance(update, v2.StateUpdate) or update.stop_reason != "cancelled":
        return notification
    failed = structs.replace(update, stop_reason="error", error=error_object(_STOPPED))
    return structs.replace(notification, update=failed)
