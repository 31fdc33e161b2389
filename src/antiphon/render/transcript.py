"""A session and its subagents, drawn in the order in which things happen."""

from __future__ import annotations

from collections.abc import Iterator

from rich.console import Console, RenderableType

from antiphon.protocol import v2
from antiphon.render import blocks
from antiphon.render.lane import Lane
from antiphon.render.layout import line
from antiphon.render.page import Page
from antiphon.session import SessionState, catch_up
from antiphon.session.tree import SessionTree


class Transcript:
    """Give it every update with `show`, call `flush` now and then, and `finish` at the end.

    Nothing that was written is redrawn, so it scrolls, pipes and costs the same however long it
    gets. What may still change is held back, and `unfinished` draws it for a live display.
    `cwd` shortens paths. Without `prompts`, the user's own messages are left out.
    """

    def __init__(self, console: Console, *, cwd: str | None = None, prompts: bool = True) -> None:
        self.console = console
        self._page = Page(console)
        self._lanes: dict[str, Lane] = {}
        self._cwd = cwd
        self._prompts = prompts

    def show(self, session_id: str, update: v2.SessionUpdate) -> None:
        lane = self._lane(session_id)
        lane.show(update)
        if isinstance(update, v2.SubagentUpdate) and update.session_id not in self._lanes:
            self._lanes[update.session_id] = lane.child(update.session_id)

    def replay(self, tree: SessionTree) -> None:
        """Draw a session as it stands, with each subagent where it was started."""
        unvisited = dict(tree.states)

        def visit(session_id: str) -> Iterator[str]:
            state = unvisited.pop(session_id, None) or SessionState()
            self.show(session_id, v2.StateUpdate("running"))  # so that its ending is news
            for update in catch_up(SessionState(), state):
                self.show(session_id, update)
                if isinstance(update, v2.SubagentUpdate):
                    yield update.session_id
            self.show(session_id, state.status)
            self.flush()

        visits = [visit(tree.root_id)]  # no recursion, since an agent decides how deep this goes
        while visits:
            if (child := next(visits[-1], None)) is None:
                visits.pop()
            else:
                visits.append(visit(child))

    def ask(self, request: v2.PermissionRequest) -> None:
        """Draw a permission request, after the tool call that it is about."""
        self._lane(request.session_id).ask(request)

    def answer(self, request: v2.PermissionRequest, option: v2.PermissionOption | None) -> None:
        """Draw what became of a request. None is a refusal without an option."""
        self._lane(request.session_id).answer(blocks.verdict(option))

    def withdraw(self, request: v2.PermissionRequest) -> None:
        """Draw that a request was cancelled, or answered by another client."""
        self._lane(request.session_id).answer(line(("No longer asked", "dim")))

    def add(self, block: RenderableType) -> None:
        """Draw something of your own, after all that has been said so far."""
        self.end_messages()
        self._page.add(block, block)

    def end_messages(self) -> None:
        """Make final all that has been said so far."""
        for lane in self._lanes.values():
            lane.end_message()

    def flush(self) -> None:
        """Write what is final."""
        for lane in self._lanes.values():
            lane.flush()
        self._page.flush()

    def unfinished(self) -> Iterator[RenderableType]:
        """Yield what is held back: the end of a message, and the work in progress."""
        for lane in self._lanes.values():
            yield from lane.unfinished()

    @property
    def busy(self) -> bool:
        return any(lane.state.busy for lane in self._lanes.values())

    def finish(self) -> None:
        """Write everything, final or not."""
        for lane in self._lanes.values():
            lane.finish()
        self._page.end_line()
        self._page.flush()

    def forget(self, session_id: str) -> None:
        """Drop what is known of a session and its subagents, so that a replay is drawn whole."""
        found = [session_id]
        for each in found:
            if lane := self._lanes.pop(each, None):
                found += lane.state.subagents

    def _lane(self, session_id: str) -> Lane:
        if session_id not in self._lanes:
            self._lanes[session_id] = Lane(self._page, self._cwd, self._prompts)
        return self._lanes[session_id]
