"""One session's reported state: the root's, or a subagent's."""

from __future__ import annotations

from typing import TYPE_CHECKING, Final

from msgspec import UNSET, structs

from antiphon.protocol import v2
from antiphon.protocol.frames import update_frame

if TYPE_CHECKING:
    from antiphon.agent.worker import SessionWorker

RUNNING: Final = v2.StateUpdate("running")
END_TURN: Final = v2.StateUpdate("idle", stop_reason="end_turn")


class Lane:
    def __init__(self, worker: SessionWorker, session_id: str, parent: Lane | None = None) -> None:
        self.worker = worker
        self.id = session_id
        self.parent = parent
        self.state = worker.hosted.tree.state_of(session_id)
        self.detached = False  # a child whose turn is background work of its parent
        # These two are ahead of `state` while a commit is under way.
        self.status = self.state.status
        self.options = self.state.config_options
        self._background: dict[str, v2.BackgroundWork] = {}
        self._encoded: dict[str, tuple[v2.StateUpdate, v2.SessionNotification, bytes]] = {}

    def notification(self, update: v2.SessionUpdate) -> v2.SessionNotification:
        return v2.SessionNotification(self.id, update)

    def emit(self, update: v2.SessionUpdate) -> None:
        self.worker.hosted.emit(self.notification(update))

    def enter(self, status: v2.StateUpdate) -> v2.StateUpdate:
        """Take on `status` and return it as it is to be sent, with the background list (BG-1)."""
        self.status = structs.replace(status, background=list(self._background.values()))
        return self.status

    def enter_encoded(self, status: v2.StateUpdate) -> tuple[v2.SessionNotification, bytes | None]:
        """Like `enter`, for a commit. The states that every turn has are encoded only once."""
        if self._background or not (status is RUNNING or status is END_TURN):
            return self.notification(self.enter(status)), None
        if status.state not in self._encoded:
            notification = self.notification(self.enter(status))
            self._encoded[status.state] = self.status, notification, update_frame(notification)
        self.status, notification, frame = self._encoded[status.state]
        return notification, frame

    def report(self, status: v2.StateUpdate) -> None:
        self.emit(self.enter(status))
        if self.parent:  # SUB-4
            over = None if status.state == "idle" else UNSET
            self.parent.emit(v2.SubagentUpdate(self.id, state=self.status, capabilities=over))
            working = bool(self._background) if status.state == "idle" else self.detached  # BG-3
            if working and self.id not in self.parent._background:
                self.parent.list_background(self.id, v2.BackgroundSubagent(self.id))
            elif not working and self.id in self.parent._background:
                self.parent.drop_background(self.id)

    def list_background(self, key: str, work: v2.BackgroundWork) -> None:
        self._background[key] = work
        self.report(self.status)

    def drop_background(self, key: str) -> None:
        del self._background[key]
        self.report(self.status)
