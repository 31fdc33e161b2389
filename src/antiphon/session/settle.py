"""Final statuses for work that has stopped without reporting them (TOOL-3, RES-11)."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec import UNSET

from antiphon.protocol import v2
from antiphon.protocol.errors import REQUEST_CANCELLED, RequestError
from antiphon.session.items import Compaction, Item, Subagent, Terminal, ToolCall
from antiphon.session.state import SessionState
from antiphon.session.tree import SessionTree


def error_object(error: RequestError) -> v2.ErrorObject:
    return v2.ErrorObject(error.code, error.message, UNSET if error.data is None else error.data)


def failure(error: RequestError) -> v2.StateUpdate:
    """Return the `idle` that ends work with `error` (STATE-5)."""
    return v2.StateUpdate("idle", stop_reason="error", error=error_object(error))


def settle(
    items: Iterable[Item], status: Literal["failed", "cancelled"]
) -> Iterator[v2.SessionUpdate]:
    """Yield an ending for each tool call, terminal and compaction in `items` that has none."""
    for item in items:
        if not isinstance(item, ToolCall | Terminal | Compaction) or item.finished:
            continue
        if isinstance(item, Compaction):
            yield v2.CompactionUpdate(item.id, status)
            continue
        withdrawn = None if item.capabilities else UNSET  # CANCEL-8
        if isinstance(item, ToolCall):
            yield v2.ToolCallUpdate(item.id, status=status, capabilities=withdrawn)
        else:
            exited = v2.TerminalExitStatus()
            yield v2.TerminalUpdate(item.id, exit_status=exited, capabilities=withdrawn)


def abandon(state: SessionState, error: RequestError) -> list[v2.SessionUpdate]:
    """Return the updates that end all of a session's work, for when its process is gone."""
    updates = list(settle(state.timeline, "failed"))
    for item in state.timeline:
        if isinstance(item, Subagent) and item.state and (ended := _ended(item.state, error)):
            updates.append(v2.SubagentUpdate(item.id, state=ended, capabilities=None))
    if ended := _ended(state.status, error):
        updates.append(ended)
    return updates


def abandon_all(tree: SessionTree, error: RequestError) -> list[v2.SessionNotification]:
    """Like `abandon`, for a session and its subagents. The root's ending comes last."""
    return [
        v2.SessionNotification(session_id, update)
        for session_id, state in reversed(list(tree.walk()))
        for update in abandon(state, error)
    ]


def _ended(status: v2.StateUpdate, error: RequestError) -> v2.StateUpdate | None:
    if status.state == "idle" and not status.background:
        return None
    ending = status if status.state == "idle" else failure(error)
    if ending is not status and error.code == REQUEST_CANCELLED:
        ending = v2.StateUpdate("idle", stop_reason="cancelled")
    background: list[v2.BackgroundWork] | None = [] if isinstance(status.background, list) else None
    return v2.StateUpdate(
        "idle", UNSET if background is None else background, ending.stop_reason, ending.error
    )
