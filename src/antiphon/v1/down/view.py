"""What a v1 client has been shown of one session, and how each v2 update changes that."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final

from msgspec import UNSET

from antiphon.protocol import v1, v2
from antiphon.session import Compaction, Content, Message, SessionState
from antiphon.session.items import KINDS
from antiphon.v1 import config
from antiphon.v1.convert import recast
from antiphon.v1.down.editor import Editor
from antiphon.v1.down.messages import Messages
from antiphon.v1.down.tools import Tools

_MESSAGE_TABLES: Final = {
    kind.upsert: kind.table for kind in KINDS if kind.role in ("user", "agent", "thought")
}


class View:
    """A `hidden` child is one that the client cannot be told of. It speaks through its root."""

    def __init__(self, editor: Editor, session_id: str, parent: View | None = None) -> None:
        self.editor = editor
        self.session_id = session_id
        self.parent = parent
        self.root: View = parent.root if parent else self
        self.hidden = parent is not None and not editor.subagents
        self.shown_as: str = self.root.session_id if self.hidden else session_id
        self.state = SessionState()
        self.messages = Messages(self.send)
        self.tools = Tools(editor, self.state, self.send, f"{session_id}:" if self.hidden else "")
        self._meta: Any = UNSET  # of the notification that is being translated
        self._mode: str | None = None
        self._plan_id: str | None = None
        self._child_states: dict[str, Any] = {}

    def send(self, update: v1.SessionUpdate) -> None:
        self.editor.endpoint.update(v1.SessionNotification(self.shown_as, update, self._meta), None)

    def show(self, update: v2.SessionUpdate, meta: Any = UNSET) -> None:
        self._meta = meta
        kind = type(update)
        if self.hidden and kind not in _TOOL_RULES:
            pass
        elif kind in _MESSAGE_TABLES:
            self._on_message(update)
        else:
            item = self.state.apply(update)
            if rule := _RULES.get(kind):
                rule(self, update, item)
        self._meta = UNSET

    def settings(self) -> dict[str, Any]:
        """Return the modes and options for a setup response."""
        mode = config.select_of(self.state.config_options, "mode")
        self._mode = mode.current_value if mode else None
        return {
            "modes": config.modes_down(mode) if mode else UNSET,
            "config_options": self.options() or UNSET,
        }

    def options(self) -> list[v1.ConfigOption]:
        return config.options_down(self.state.config_options, booleans=self.editor.booleans)

    def _on_message(self, update: Any) -> None:
        before = getattr(self.state, _MESSAGE_TABLES[type(update)]).get(update.message_id)
        shown = before.content if before else Content()
        message = self.state.apply(update)
        if isinstance(message, Message) and message.content is not shown:
            self.messages.replace(message, shown)

    def _on_chunk(self, chunk: v2.AgentMessageChunk, message: Message) -> None:
        self.messages.append(message, [chunk.content], chunk.meta)

    def _on_state(self, update: v2.StateUpdate, _: None) -> None:
        if self.parent:
            self.tools.flush()
            self.parent.show(v2.SubagentUpdate(self.session_id, state=update))

    def _on_subagent(self, update: v2.SubagentUpdate, child: Any) -> None:
        if not self.editor.subagents:
            return
        state = update.state and recast(v1.StateUpdate, update.state, **_NOT_IN_V1_STATE)
        if state is not UNSET:  # v2 reports it twice: on the child, and on its parent (SUB-4)
            if self._child_states.get(child.id, UNSET) != state:
                self._child_states[child.id] = state
            elif update == v2.SubagentUpdate(child.id, state=update.state):
                return
        self.send(recast(v1.SubagentUpdate, update, state=state, _meta=_merged(update, child)))

    def _on_peer_message(self, update: v2.SessionMessage, message: Message) -> None:
        if self.editor.subagents:
            self.send(recast(v1.SessionMessage, update, _meta=_merged(update, message)))

    def _on_peer_chunk(self, chunk: v2.SessionMessageChunk, _: Message) -> None:
        if self.editor.subagents and not isinstance(chunk.content, v2.UnknownContentBlock):
            self.send(recast(v1.SessionMessageChunk, chunk))

    def _on_compaction(self, update: v2.CompactionUpdate, item: Compaction) -> None:
        if self.editor.compaction:
            meta = _merged(update, item)
            self.send(recast(v1.CompactionUpdate, update, status=item.status, _meta=meta))

    def _on_summary(self, chunk: v2.CompactionSummaryChunk, _: Compaction) -> None:
        if self.editor.compaction and not isinstance(chunk.content, v2.UnknownContentBlock):
            self.send(recast(v1.CompactionSummaryChunk, chunk))

    def _on_plan(self, update: v2.PlanUpdate, _: None) -> None:
        plan = update.plan
        if isinstance(plan, v2.PlanMarkdown):
            if self.editor.plans:
                self.send(recast(v1.PlanUpdate, update))
            else:
                self._on_plan_removed(v2.PlanRemoved(plan.plan_id), None)
                self.messages.aside(plan.content)
        elif isinstance(plan, v2.PlanItems):
            entries = [_entry(entry) for entry in plan.entries if entry.status != "cancelled"]
            if self.editor.plans:
                self.send(
                    v1.PlanUpdate(v1.PlanItems(plan.plan_id, entries, plan.meta), update.meta)
                )
            else:
                self._plan_id = plan.plan_id
                self.send(v1.Plan(entries, update.meta))

    def _on_plan_removed(self, update: v2.PlanRemoved, _: None) -> None:
        if self.editor.plans:
            self.send(v1.PlanRemoved(update.plan_id, update.meta))
        elif update.plan_id == self._plan_id:
            self._plan_id = None
            self.send(v1.Plan([]))

    def _on_commands(self, update: v2.AvailableCommandsUpdate, _: None) -> None:
        commands = config.commands_down(update.available_commands)
        self.send(v1.AvailableCommandsUpdate(commands, update.meta))

    def _on_options(self, update: v2.ConfigOptionUpdate, _: None) -> None:
        self.send(v1.ConfigOptionUpdate(self.options(), update.meta))
        mode = config.select_of(update.config_options, "mode")
        if mode and mode.current_value != self._mode:
            self._mode = mode.current_value
            self.send(v1.CurrentModeUpdate(mode.current_value))

    def _on_info(self, update: v2.SessionInfoUpdate, _: None) -> None:
        self.send(v1.SessionInfoUpdate(update.title, update.updated_at, update.meta))

    def _on_usage(self, update: v2.UsageUpdate, _: None) -> None:
        usage = self.state.usage
        if usage.used is not None and usage.size is not None:
            cost = recast(v1.Cost, usage.cost) if usage.cost else UNSET
            self.send(v1.UsageUpdate(usage.used, usage.size, cost, usage.meta or UNSET))

    def _on_notice(self, notice: v2.Notice, _: None) -> None:
        if self.editor.notices:
            self.send(recast(v1.Notice, notice))
        elif notice.severity in ("warning", "error"):
            lines = [f"{notice.severity.title()}: {notice.title}", notice.description]
            self.messages.aside("\n\n".join(line for line in lines if line))


_NOT_IN_V1_STATE: Final = {"sessionUpdate": UNSET, "background": UNSET}


def _merged(update: Any, item: Any) -> Any:
    """v2 patches `_meta` by key, and v1 replaces it whole."""
    return UNSET if update.meta is UNSET else item.meta or None


def _entry(entry: v2.PlanEntry) -> v1.PlanEntry:
    priority: Any = entry.priority if entry.priority in ("high", "low") else "medium"
    status: Any = entry.status if entry.status in ("in_progress", "completed") else "pending"
    return v1.PlanEntry(entry.content, priority, status, entry.meta)


Rule = Callable[[View, Any, Any], None]

_TOOL_RULES: Final[dict[type, Rule]] = {
    v2.ToolCallUpdate: lambda view, *change: view.tools.on_upsert(*change),
    v2.ToolCallContentChunk: lambda view, *change: view.tools.on_chunk(*change),
    v2.TerminalUpdate: lambda view, *change: view.tools.on_terminal(*change),
    v2.TerminalOutputChunk: lambda view, *change: view.tools.on_terminal(*change),
}
_RULES: Final[dict[type, Rule]] = {
    **_TOOL_RULES,
    v2.UserMessageChunk: View._on_chunk,
    v2.AgentMessageChunk: View._on_chunk,
    v2.AgentThoughtChunk: View._on_chunk,
    v2.StateUpdate: View._on_state,
    v2.SubagentUpdate: View._on_subagent,
    v2.SessionMessage: View._on_peer_message,
    v2.SessionMessageChunk: View._on_peer_chunk,
    v2.CompactionUpdate: View._on_compaction,
    v2.CompactionSummaryChunk: View._on_summary,
    v2.PlanUpdate: View._on_plan,
    v2.PlanRemoved: View._on_plan_removed,
    v2.AvailableCommandsUpdate: View._on_commands,
    v2.ConfigOptionUpdate: View._on_options,
    v2.SessionInfoUpdate: View._on_info,
    v2.UsageUpdate: View._on_usage,
    v2.Notice: View._on_notice,
}
