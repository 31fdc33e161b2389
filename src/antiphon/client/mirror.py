"""Remembers what a client was told, so that after a cut it is told only what it missed. No I/O."""

from __future__ import annotations

from typing import Any, Final

from antiphon.protocol import v2
from antiphon.protocol.call import Call, Endpoint
from antiphon.protocol.errors import RequestError
from antiphon.session.catch_up import catch_up_details, catch_up_items
from antiphon.session.endings import OBSERVED
from antiphon.session.items import Extension, Item, kind_of
from antiphon.session.settle import abandon
from antiphon.session.state import SessionState
from antiphon.session.tree import SessionTree

_RUNNING: Final = v2.StateUpdate("running")


class Mirror:
    """The `Endpoint` that each link in turn delivers to."""

    def __init__(self, client: Endpoint) -> None:
        self.told = SessionTree("")
        self.cancelling: set[str] = set()
        """Sessions whose work was cancelled during a cut, and has not been seen to end."""
        self._client = client
        self._prompted: set[str] = set()  # a message was inserted, and no state has followed yet
        self._held: dict[str, list[v2.SessionNotification]] = {}  # a family shares one list
        self._asked: list[Call] = []

    def request(self, call: Call) -> None:
        self._asked = [*(asked for asked in self._asked if not asked.finished), call]
        self._client.request(call)

    def notify(self, method: str, params: Any) -> None:
        self._client.notify(method, params)

    def update(self, notification: v2.SessionNotification, frame: bytes | None) -> None:
        session_id, update = notification.session_id, notification.update
        if self._held and (held := self._held.get(session_id)) is not None:
            held.append(notification)
            if type(update) is v2.SubagentUpdate:
                self._held[update.session_id] = held
            return
        item = self.told.state_of(session_id).apply(update)
        if type(update) in OBSERVED or (item is None and isinstance(update, v2.StateUpdate)):
            self._observe(session_id, update)
        self._client.update(notification, frame)

    def _observe(self, session_id: str, update: v2.SessionUpdate) -> None:
        if not isinstance(update, v2.StateUpdate):
            self._prompted.add(session_id)
            return
        self._prompted.discard(session_id)
        if update.state == "idle":
            self.cancelling.discard(session_id)

    def at_work(self, session_id: str) -> bool:
        return session_id in self._prompted or self.told.state_of(session_id).busy

    def cut(self) -> None:
        """Drop half-finished resumes, and withdraw the agent's requests. It will ask again."""
        self._held.clear()
        for call in self._asked:
            call.withdraw()

    def forget(self, root_id: str) -> None:
        for session_id, _ in list(self.told.walk(root_id)):
            del self.told.states[session_id]
            self._prompted.discard(session_id)
            self.cancelling.discard(session_id)

    def hold(self, root_id: str) -> None:
        """Keep back what a resume sends until it is whole."""
        self._held.setdefault(root_id, [])

    def release(self, root_id: str) -> list[v2.SessionNotification]:
        held = self._held.pop(root_id, [])
        for notification in held:
            if type(notification.update) is v2.SubagentUpdate:
                self._held.pop(notification.update.session_id, None)
        return held

    def catch_up(self, fresh: SessionTree) -> None:
        """Tell the client how a session and its subagents differ from what it knows."""
        family = list(fresh.walk())
        for session_id, state in family:
            self._tell(session_id, self._missed(session_id, state))
        for session_id, state in reversed(family):  # the root's status comes last
            if state.status != self.told.state_of(session_id).status:
                self._tell(session_id, [state.status])

    def lose(self, root_id: str, error: RequestError) -> None:
        """End the work of a session that can no longer be resumed, so that nobody waits for it."""
        if root_id in self._prompted:
            self._tell(root_id, [_RUNNING])
        for session_id, state in reversed(list(self.told.walk(root_id))):
            self._tell(session_id, abandon(state, error))
        self.forget(root_id)

    def _missed(self, session_id: str, new: SessionState) -> list[v2.SessionUpdate]:
        old = self.told.state_of(session_id)
        _drop_old_strangers(old, new)
        updates = [*catch_up_items(old, new), *catch_up_details(old, new)]
        echoes = [
            index
            for index, update in enumerate(updates)
            if type(update) is v2.UserMessage and update.message_id not in old.user_messages
        ]
        if echoes:
            self.cancelling.discard(session_id)  # the cancel was not meant for this work
        # A turn that began and ended unseen must still be seen to run, or no `idle` would end it.
        if not old.busy and (echoes or session_id in self._prompted):
            updates.insert(echoes[0] + 1 if echoes else 0, _RUNNING)
        return updates

    def _tell(self, session_id: str, updates: list[v2.SessionUpdate]) -> None:
        for update in updates:
            self.update(v2.SessionNotification(session_id, update), None)


def _drop_old_strangers(old: SessionState, new: SessionState) -> None:
    """An unknown item ahead of a known one is no news.

    It is history that the client did not ask for, or has seen under another id (RES-9).
    """

    def known(item: Item) -> bool:
        return not isinstance(item, Extension) and item.id in getattr(old, kind_of(item).table)

    last = max((item.index for item in new.timeline if known(item)), default=-1)
    new.timeline = [item for item in new.timeline if item.index > last or known(item)]
