"""Brings a client up to date with a session, with no gap and no repeat, and attaches it."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator

from antiphon.host.backend import Caller
from antiphon.host.session import HostedSession
from antiphon.protocol import v2
from antiphon.protocol.call import Call
from antiphon.session.catch_up import catch_up_details, catch_up_item, catch_up_items
from antiphon.session.items import Item
from antiphon.session.state import SessionState
from antiphon.session.tree import SessionTree

_UPDATES_PER_BREATH = 256


def join_new(session: HostedSession, caller: Caller, call: Call) -> None:
    """Answer `session/new`, and only then tell what happened while it was set up (SESS-5)."""
    root, told = session.tree.root, SessionTree(session.id)
    told.root.commands, told.root.config_options = root.commands, root.config_options
    caller.sessions[session.id] = session
    call.finish(v2.NewSessionResponse(session.id, root.config_options, root.commands, session.meta))
    _send(caller, session.tree.updates_since(told, _history))
    _send(caller, _statuses(session.tree, only_if_working=True))
    session.audience.attach(caller)


async def join_resumed(session: HostedSession, caller: Caller, call: Call) -> None:
    """Send history, marker, what happened meanwhile, current state and the response (RES-3)."""
    tree = session.tree
    if call.params.replay_from:
        session.audience.mute(caller)
        told = tree.copy()  # work goes on while a long history is written
        await _replay(told, caller)
        tree = session.tree  # on a shared store it may have been read afresh meanwhile
        newborn = [child for child, _ in tree.walk() if child not in told.states]  # SUB-11
        _send(caller, tree.updates_since(told, _history))
        _send(caller, (v2.SessionNotification(child, v2.ReplayComplete()) for child in newborn))
        _send(caller, _subagents(tree))
    else:
        _send(caller, _subagents(tree))
        _send(caller, tree.updates_since(SessionTree(session.id), _present))
    _send(caller, _statuses(tree, only_if_working=False))
    session.audience.mute(caller)
    caller.sessions[session.id] = session
    call.finish(
        v2.ResumeSessionResponse(tree.root.config_options, tree.root.commands, session.meta)
    )
    session.audience.attach(caller)


async def _replay(tree: SessionTree, caller: Caller) -> None:
    # Others wait for the session meanwhile, so a stalled reader should seldom hold this up.
    transport, room = caller.peer.transport, caller.peer.limits.backlog_bytes // 2
    for count, notification in enumerate(tree.updates_since(SessionTree(tree.root_id), _replayed)):
        caller.client.update(notification, None)
        if transport.backlog > room:
            await transport.drain()
        if count % _UPDATES_PER_BREATH == 0:
            await asyncio.sleep(0)


def _history(old: SessionState, new: SessionState) -> Iterator[v2.SessionUpdate]:
    yield from catch_up_items(old, new)
    yield from catch_up_details(old, new)


def _replayed(empty: SessionState, state: SessionState) -> Iterator[v2.SessionUpdate]:
    empty.commands, empty.config_options = state.commands, state.config_options  # in the response
    yield from _history(empty, state)
    yield v2.ReplayComplete()


def _present(empty: SessionState, state: SessionState) -> Iterator[v2.SessionUpdate]:
    """What a client needs even without history: the title, and the work that is listed (RES-10)."""
    for work in state.status.background or ():
        item: Item | None = None
        if isinstance(work, v2.BackgroundTerminal):
            item = state.terminals.get(work.terminal_id)
        elif isinstance(work, v2.BackgroundToolCall):
            item = state.tool_calls.get(work.tool_call_id)
        yield from catch_up_item(None, item) if item else ()
    if state.title is not None:
        yield v2.SessionInfoUpdate(state.title)


def _subagents(tree: SessionTree) -> Iterator[v2.SessionNotification]:
    """Announce the children afresh, since a client forgets their state on resume (SUB-10)."""
    for session_id, state in tree.walk():
        for child in state.subagents.values():
            for update in catch_up_item(None, child):
                yield v2.SessionNotification(session_id, update)


def _statuses(tree: SessionTree, *, only_if_working: bool) -> Iterator[v2.SessionNotification]:
    for session_id, state in reversed(list(tree.walk())):  # the root's comes last
        if state.busy or state.status.background or not only_if_working:
            yield v2.SessionNotification(session_id, state.status)


def _send(caller: Caller, notifications: Iterator[v2.SessionNotification]) -> None:
    for notification in notifications:
        caller.client.update(notification, None)
