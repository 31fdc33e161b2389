"""What a session store must do. The host needs nothing else, so you can bring your own.

A stored session is a record, a set of named parts and a log. The host appends entries to the log,
and now and then compacts it: it rewrites the parts that changed and the store drops the log.
Only the holder of a session's claim writes. Every failure is a `StoreError`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import ClassVar, Protocol, Self

from msgspec import UNSET, Struct, UnsetType, field, structs

from antiphon.protocol import v2
from antiphon.protocol.codec import decode, encode, shaped
from antiphon.protocol.errors import StoreError
from antiphon.protocol.model import Model


class SessionMissing(StoreError):
    """The store has no such session."""

    @classmethod
    def of(cls, session_id: str) -> Self:
        return cls(f"There is no session {session_id!r}")


class SessionBusy(StoreError):
    """Another process holds the session's claim. A `shared` store gives that claim's `fence`."""

    fence = 0

    @classmethod
    def of(cls, session_id: str, fence: int = 0) -> Self:
        busy = cls(f"Session {session_id!r} is open in another process; close it there first")
        busy.fence = fence
        return busy


class SessionExists(StoreError):
    """The id of a new session is taken."""

    @classmethod
    def of(cls, session_id: str) -> Self:
        return cls(f"Session {session_id!r} already exists")


class ClaimLost(StoreError):
    """The claim was released or taken over, so nothing was written."""

    @classmethod
    def of(cls, session_id: str) -> Self:
        return cls(f"This process no longer owns session {session_id!r}")


class SessionRecord(Model, omit_defaults=True):
    """What is known about a session without reading its log. It never holds MCP servers."""

    id: str
    cwd: str
    updated_at: float  # seconds since the epoch
    user: str = ""  # the owner on a server that tells users apart
    title: str | None = None
    title_is_users: bool = False  # TITLE-2
    additional_directories: list[str] = field(default_factory=list)
    system_prompt: v2.SystemPrompt | None = None
    upstream_id: str | None = None  # what a relayed agent calls the session, if not `id`


class Entry(Model, omit_defaults=True):
    """One atomic step of a log, or one compacted part. Nobody changes it once it is handed over."""

    updates: list[v2.SessionNotification] = field(default_factory=list)
    keys: dict[str, str] = field(default_factory=dict)  # idempotency key to message id
    data: str | UnsetType = UNSET  # the agent's own data, as JSON; replaces what came before
    notes: list[str] | None = None  # from the owner to other servers; no part of the session

    _skips = ("updates",)  # one malformed update from another agent must not lock a session

    def to_bytes(self) -> bytes:
        """Return the stored form, which is JSON."""
        for notification in self.updates:
            update = notification.update
            if update._reshape and getattr(update, update._reshape[0]):
                return encode(structs.replace(self, updates=[*map(shaped, self.updates)]))
        return encode(self)

    @classmethod
    def from_bytes(cls, data: bytes) -> Entry:
        """Read what `to_bytes` of this or an earlier release wrote."""
        entry: Entry = decode(cls, data)
        return entry


class Claim(Struct, frozen=True, cache_hash=True):
    """The right to write one session. A later claim has a higher `fence` and voids this one."""

    session_id: str
    fence: int


class Log(Struct):
    """What follows some position of a session's log."""

    entries: list[Entry]
    position: int  # of the last entry appended; positions count from 1 and never restart
    parts: dict[str, Entry] | None = None
    """All the parts, if the reader must start over from them; `entries` then follow those."""


class Store(Protocol):
    """A store opens itself on first use, and is used from one event loop."""

    shared: ClassVar[bool]
    """Whether a second server joins a busy session, by `follow` and `post`, or is turned away."""

    async def create(self, record: SessionRecord) -> Claim:
        """Store a new, empty session and claim it, or raise `SessionExists`."""

    async def get(self, session_id: str) -> SessionRecord | None:
        """Return a session's record, or None if there is no such session."""

    async def page(
        self, *, user: str | None, cwd: str | None, before: tuple[float, str] | None, limit: int
    ) -> Sequence[SessionRecord]:
        """Return records by descending `(updated_at, id)`, below `before`. None filters nothing."""

    async def claim(self, session_id: str) -> Claim:
        """Take a session, or raise `SessionMissing` or `SessionBusy`. The dead hold nothing."""

    async def release(self, claim: Claim) -> None:
        """Give a session up. A claim that is already void is ignored."""

    async def append(self, claim: Claim, entry: Entry, record: SessionRecord | None = None) -> int:
        """Commit `entry`, and `record` with it if given. Return the entry's position.

        Like every write, this raises `ClaimLost` if the claim is void.
        """

    async def compact(self, claim: Claim, parts: Mapping[str, Entry], *, wipe: bool) -> None:
        """Atomically add or replace `parts` and drop the log so far, which they now cover.

        With `wipe`, what was dropped or replaced must also leave any file that the store owns.
        """

    async def delete(self, claim: Claim) -> None:
        """Remove the session, wiping it, and end the claim."""

    async def read(self, session_id: str, after: int = 0) -> Log:
        """Return a consistent view of the log past `after`, or raise `SessionMissing`.

        It includes the parts if `after` is 0, or if entries past it were compacted away.
        """

    async def follow(self, session_id: str, after: int) -> Log:
        """Wait until the log has passed `after`, then `read`."""

    async def post(self, session_id: str, letter: bytes) -> None:
        """Leave a letter for whoever holds the session's claim, now or next."""

    async def receive(self, claim: Claim) -> Sequence[bytes]:
        """Wait for letters, and take them in the order they were posted.

        A `shared` store raises `ClaimLost` as soon as the claim is void, which stops the work.
        """

    async def close(self) -> None:
        """Release every claim and resource. Using the store again reopens it."""


def whole(log: Log) -> list[Entry]:
    """Return a log's parts and entries in the order in which they fold."""
    parts = log.parts or {}
    return [*(parts[name] for name in sorted(parts)), *log.entries]
