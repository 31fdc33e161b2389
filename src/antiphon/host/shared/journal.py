"""A journal whose log also carries notes, and which can follow a log that another one writes."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from time import monotonic
from typing import Final

from msgspec import structs

from antiphon.host.journal import RETRY_AFTER, Journal
from antiphon.host.shared.letters import (
    PATIENCE,
    Note,
    Outcome,
    Question,
    Receipt,
    Settled,
    read_notes,
    write_note,
)
from antiphon.protocol.errors import StoreError
from antiphon.store.contract import Claim, ClaimLost, Entry, Log, SessionRecord, Store

NO_CLAIM: Final = Claim("", 0)
_OUT_OF_STEP: Final = -1


class SharedJournal(Journal):
    """With `NO_CLAIM` it is a replica, which is only given entries to `take`."""

    # Compacting makes each follower that is one entry behind read the whole session.
    _wipes_at_once = False

    def __init__(self, store: Store, claim: Claim, record: SessionRecord, log: Log) -> None:
        self.questions: dict[str, Question] = {}
        self._notes: list[str] | None = None  # even an empty list is appended
        self._replies: deque[tuple[float, str]] = deque()
        super().__init__(store, claim, record, log)

    @property
    def position(self) -> int:
        return self._position

    def take(self, entry: Entry) -> None:
        self._fold_entry(entry)
        self._position += 1

    def disown(self) -> SharedJournal:
        """Write no more. Return a replica that knows what was shown, and has the log to read."""
        self.claim = NO_CLAIM
        replica = SharedJournal(self._store, NO_CLAIM, self.record, Log([], _OUT_OF_STEP))
        replica.tree = self.tree.copy()
        return replica

    def note(self, note: Note) -> None:
        """Commit a note soon."""
        text = write_note(note)
        self._notes = self._notes or []
        self._notes.append(text)
        if isinstance(note, Receipt | Outcome):
            self._replies.append((monotonic(), text))
            while self._replies[0][0] < monotonic() - PATIENCE:
                self._replies.popleft()
        self._flush_soon()

    def settle_questions(self) -> None:
        """Withdraw what an earlier owner left open."""
        for question_id in self.questions:
            self.note(Settled(question_id))

    async def close(self, *, save: bool = True) -> None:
        await super().close(save=save and self.claim is not NO_CLAIM)

    @property
    def _has_pending(self) -> bool:
        return self.claim is not NO_CLAIM and (bool(self._pending) or self._notes is not None)

    def _fold_entry(self, entry: Entry) -> None:
        super()._fold_entry(entry)
        for note in read_notes(entry.notes):
            if isinstance(note, Question):
                self.questions[note.id] = note
            elif isinstance(note, Settled):
                self.questions.pop(note.id, None)

    async def _append(self, entry: Entry) -> None:
        if self.claim is NO_CLAIM:
            raise ClaimLost.of(self.record.id)
        notes, self._notes = self._notes, None
        if notes is not None:
            entry = structs.replace(entry, notes=notes + (entry.notes or []))
        try:
            await super()._append(entry)
        except StoreError as error:
            # It may be in the log all the same, for followers to see. The next append finds out.
            self._notes = [*(notes or ()), *(self._notes or ())]
            if not isinstance(error, ClaimLost):
                self._flush_soon(RETRY_AFTER)
            raise

    def _parts(self) -> Iterable[tuple[str, Entry]]:
        yield from super()._parts()
        # For a follower that this compaction overtakes, or that comes after it.
        replies = (text for _, text in self._replies)
        yield "notes", Entry(notes=[*map(write_note, self.questions.values()), *replies])
