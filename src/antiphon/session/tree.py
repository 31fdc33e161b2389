"""A root session and its subagents, folded from one stream of notifications."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from antiphon.protocol import v2
from antiphon.session.state import SessionState


class SessionTree:
    """The state of each session by id. A child joins when its first update or announcement does."""

    def __init__(self, root_id: str, notifications: Iterable[v2.SessionNotification] = ()) -> None:
        self.root_id = root_id
        self.root = SessionState()
        self.states = defaultdict(SessionState, {root_id: self.root})
        for notification in notifications:
            self.state_of(notification.session_id).apply(notification.update)

    @property
    def working(self) -> bool:
        """Whether the root reports any work, in the foreground or the background."""
        return self.root.busy or bool(self.root.status.background)

    def state_of(self, session_id: str) -> SessionState:
        return self.states[session_id]

    def walk(self, root_id: str | None = None) -> Iterator[tuple[str, SessionState]]:
        """Yield the root and each announced descendant, ancestors first (SUB-11)."""
        found = [self.root_id if root_id is None else root_id]
        seen = set(found)  # a faulty agent may announce a cycle
        for session_id in found:
            state = self.state_of(session_id)
            yield session_id, state
            found += [child for child in state.subagents if child not in seen]
            seen.update(state.subagents)

    def updates_since(
        self,
        old: SessionTree,
        difference: Callable[[SessionState, SessionState], Iterable[v2.SessionUpdate]],
    ) -> Iterator[v2.SessionNotification]:
        """Yield `difference`, such as `catch_up`, for each session in turn."""
        for session_id, state in self.walk():
            for update in difference(old.state_of(session_id), state):
                yield v2.SessionNotification(session_id, update)

    def copy(self) -> SessionTree:
        twin = SessionTree(self.root_id)
        twin.states |= {session_id: state.copy() for session_id, state in self.states.items()}
        twin.root = twin.states[self.root_id]
        return twin
