"""A session's timeline, with its subagents' timelines inside it, as parts of a document."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from itertools import groupby, islice
from typing import Any, Final

from markupsafe import Markup

from antiphon.protocol import v2
from antiphon.protocol.capabilities import has
from antiphon.render.html import content
from antiphon.render.html.content import joined, show
from antiphon.render.html.parts import Part
from antiphon.session import (
    Compaction,
    Content,
    Extension,
    Item,
    Message,
    SessionState,
    Subagent,
    Terminal,
    ToolCall,
)
from antiphon.session.items import KINDS, kind_of

UNTITLED: Final = "Untitled session"

_TITLE_SIZE: Final = 100
_ITEMS: Final = 100  # of a timeline, at first
_CHILD_ITEMS: Final = 20
_ENTRIES: Final = 50  # of one call or prompt
_TABLES: Final = {shape: kind.table for kind in KINDS for shape in (kind.upsert, kind.chunk)}


def topic_of(session_id: str, update: Any) -> Hashable:
    """Return what to touch after an update, beside `session_id`, to have its item drawn again."""
    table = _TABLES.get(type(update))
    return table and (session_id, table, getattr(update, update.__struct_fields__[0]))


def title_of(state: SessionState) -> str:
    """The agent's title for a session, or else the start of its first prompt."""
    first = next(iter(state.user_messages.values()), None)
    return (state.title or (first.text if first else ""))[:_TITLE_SIZE].strip() or UNTITLED


def stoppable(item: Item | None) -> bool:
    """Whether a client may cancel this piece of work now (CANCEL-8, SUB-5)."""
    if isinstance(item, Subagent):
        return has(item.capabilities, "cancel") and (not item.state or item.state.state != "idle")
    if isinstance(item, ToolCall | Terminal):
        return has(item.capabilities, "cancel") and not item.finished
    return False


class Transcript:
    """Each method that takes a part draws it. With `controls`, running work has stop buttons."""

    def __init__(
        self, state_of: Callable[[str], SessionState], cwd: str | None, controls: bool = False
    ) -> None:
        self._state_of = state_of
        self._cwd = cwd
        self._controls = controls
        self._parents: dict[str, str | None] = {}  # a faulty agent may announce a cycle

    def timeline(self, part: Part, session_id: str) -> Markup:
        part.watch(session_id)
        state = self._state_of(session_id)
        is_child = self._parents.setdefault(session_id, None) is not None
        window = part.window(len(state.timeline), _CHILD_ITEMS if is_child else _ITEMS)
        items = _terminals_under_calls(state.timeline[window.start :], state)
        slots = joined(part.place(item.index, self._item, session_id, item) for item in items)
        return Markup(show.timeline(part, window.start, slots, state.status))

    def plans(self, part: Part, session_id: str) -> Markup:
        part.watch(session_id)
        plans = self._state_of(session_id).plans
        return joined(part.place(name, _plan, plan) for name, plan in plans.items())

    def stop_button(self, session_id: str, item: Item | None) -> Markup:
        if not (item and self._controls and stoppable(item)):
            return Markup()
        return Markup(show.stop_button(session_id, kind_of(item).table, item.index))

    def _item(self, part: Part, session_id: str, item: Item) -> Any:
        if isinstance(item, Extension):
            if not item.update.tag.startswith("_"):  # it belongs to a later ACP (EXT-1)
                return ""
            fields = part.place("fields", content.json_value, item.update.fields)
            return show.extension(item.update, fields)
        part.watch((session_id, kind_of(item).table, item.id))
        stop = self.stop_button(session_id, item)
        match item:
            case Message(role="user"):
                return show.message(item, _prompt(part, item.content)) if item.content else ""
            case Message():
                return show.message(item, content.prose(part, item.content)) if item.content else ""
            case ToolCall():
                return self._tool_call(part, item, stop)
            case Terminal():
                return show.terminal(item, content.output(part, item.output), stop)
            case Compaction():
                return show.compaction(item, content.prose(part, item.summary))
            case Subagent():
                return self._subagent(part, session_id, item, stop)

    def _subagent(self, part: Part, parent_id: str, child: Subagent, stop: Markup) -> Any:
        if self._parents.setdefault(child.id, parent_id) != parent_id:
            return ""
        part.watch(*part.topics, child.id)
        own = self._state_of(child.id).status  # the parent need not mirror it (SUB-4)
        status = child.state or (own if own.state != "idle" or own.stop_reason else None)
        body = part.place("timeline", self.timeline, child.id)
        return show.subagent(child, status, body + part.place("plans", self.plans, child.id), stop)

    def _tool_call(self, part: Part, call: ToolCall, stop: Markup) -> Any:
        entries = list(entries_of(call))
        window = part.window(len(entries), _ENTRIES)
        body = joined(self._entry(part, at, entries[at]) for at in window)
        raw = {"Input": call.raw_input, "Result": None if body else call.raw_output}
        values = {k: part.place(k, content.json_value, v) for k, v in raw.items() if v is not None}
        # A v1 agent has no terminals, so a command's output is the content of its call.
        matters = call.kind == "execute" or any(isinstance(entry, v2.Diff) for entry in entries)
        # What a pending call holds is shown in its permission request.
        opened = call.status == "failed" or (matters and body and call.status != "pending")
        return show.tool_call(part, call, self._cwd, values, window.start, body, stop, opened)

    def _entry(self, part: Part, at: int, entry: Any) -> Any:
        match entry:
            case str() if entry.startswith("```") or "\n```" in entry:
                return show.prose(part.place(at, content.markdown_text, entry))
            case str():
                return show.output(part.place(at, content.output, entry))
            case v2.Diff():
                return part.place(at, content.diff, entry, self._cwd)
            case v2.ToolOutput():
                return part.place(at, content.attachment, entry.content)
        return show.stand_in(entry.tag)


def _plan(part: Part, plan: v2.AnyPlan) -> Any:
    if isinstance(plan, v2.PlanMarkdown):
        return show.plan(part, plan, 0, part.place("text", content.markdown_text, plan.content))
    return show.plan(part, plan, part.allowance(_ITEMS), "")


def _prompt(part: Part, prompt: Content) -> Markup:
    """What a user typed is shown as typed."""
    blocks = list(prompt)
    window = part.window(len(blocks), _ENTRIES)
    return joined([show.more(part, "Show earlier")] if window.start else []) + joined(
        part.place(at, content.verbatim, block.text.replace("\r\n", "\n"))
        if isinstance(block := blocks[at], v2.TextContent)
        else part.place(at, content.attachment, block)
        for at in window
    )


def entries_of(call: ToolCall) -> Iterator[Any]:
    """Yield a call's content, with each run of text as one string and without references."""
    for is_text, run in groupby(call.content, _is_text):
        entries: Any = run
        if is_text:
            yield "".join([entry.content.text for entry in entries])
        else:
            yield from (
                e for e in run if type(e) not in (v2.TerminalReference, v2.SessionReference)
            )


def _is_text(entry: v2.ToolCallContent) -> bool:
    return type(entry) is v2.ToolOutput and type(entry.content) is v2.TextContent


def _terminals_under_calls(items: list[Item], state: SessionState) -> list[Item]:
    """Move each terminal to behind the call that names it, whichever came first (TERM-1)."""
    owners: dict[int, int] = {}
    for item in items:
        for entry in islice(item.content, _ENTRIES) if isinstance(item, ToolCall) else ():
            if isinstance(entry, v2.TerminalReference) and entry.terminal_id in state.terminals:
                owners.setdefault(state.terminals[entry.terminal_id].index, item.index)
    return sorted(items, key=lambda i: (owners.get(i.index, i.index), i.index in owners))
