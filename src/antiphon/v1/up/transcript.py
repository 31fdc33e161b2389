"""The v1 updates of one session or child, turned into v2 updates and folded into a record."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Final, get_args

from msgspec import UNSET

from antiphon.protocol import v1, v2
from antiphon.session import Item
from antiphon.session.ids import new_id
from antiphon.v1 import config
from antiphon.v1.convert import block_up, path_up, recast, time_up
from antiphon.v1.up.settings import Settings
from antiphon.v1.up.tools import Tools

if TYPE_CHECKING:
    from antiphon.v1.up.session import Session

PLAN_ID: Final = "plan"

_CHUNKS: Final[dict[type, tuple[Any, str]]] = {
    v1.UserMessageChunk: (v2.UserMessageChunk, "user_messages"),
    v1.AgentMessageChunk: (v2.AgentMessageChunk, "agent_messages"),
    v1.AgentThoughtChunk: (v2.AgentThoughtChunk, "thoughts"),
}
_NOT_HISTORY: Final = (
    v1.AvailableCommandsUpdate,
    v1.ConfigOptionUpdate,
    v1.CurrentModeUpdate,
    v1.SessionInfoUpdate,
    v1.UsageUpdate,
    v1.Notice,
)
_V2_TAGS: Final = {u.__struct_config__.tag for u in get_args(get_args(v2.SessionUpdate)[0])}


class Transcript:
    def __init__(self, session: Session, session_id: str) -> None:
        self.session = session
        self.session_id = session_id
        self.state = session.tree.state_of(session_id)
        self.settings = Settings()
        self.tools = Tools(self.state, session.link.workspace, partial(self._taken, "tool_calls"))
        self._client = session.link.client
        self._meta: Any = UNSET  # of the notification that is being translated
        # The message that the last chunk went to, while nothing else has come in between.
        self._open_type: type | None = None
        self._open_given_id: Any = None
        self._open: Any = None
        self._renamed: dict[tuple[str, str], str] = {}  # messages, by table and given id

    def take(self, notification: Any, frame: bytes | None) -> None:
        update = notification.update
        kind = type(update)
        if kind is self._open_type and update.message_id == self._open_given_id:
            given, message = update.content, self._open
            if type(given) is v1.TextContent and not given.annotations:  # the hot path
                block = v2.TextContent(given.text, UNSET, given.meta)
                message.content.append(block)
                chunk = _CHUNKS[kind][0](message.id, block, update.meta)
                onward = v2.SessionNotification(self.session_id, chunk, notification.meta)
                self._client.update(onward, frame if update.message_id == message.id else None)
                return
        if self.session.waiting is not None and kind not in _NOT_HISTORY:
            self.session.replayed += kind is not v1.UserMessageChunk
            if self.session.discarding:
                return
        self._meta = notification.meta
        _RULES[kind](self, update)
        self._meta = UNSET

    def show(self, update: v2.SessionUpdate) -> Item | None:
        """Record an update, and pass it on if the client is listening."""
        length = len(self.state.timeline)
        item = self.state.apply(update)
        if len(self.state.timeline) > length:
            self.end_message()
        if self.session.active:
            self._client.update(v2.SessionNotification(self.session_id, update, self._meta), None)
        return item

    def end_message(self) -> None:
        self._open = self._open_type = None

    def show_options(self) -> None:
        if self.settings.options != self.state.config_options:
            self.show(v2.ConfigOptionUpdate(self.settings.options))

    def _on_chunk(self, chunk: v1.AgentMessageChunk | v1.UserMessageChunk) -> None:
        kind, block = type(chunk), block_up(chunk.content, self.session.cwd)
        if kind is v1.UserMessageChunk and self.session.is_echo(self.session_id, block):
            return
        shape, table = _CHUNKS[kind]
        messages, message_id = getattr(self.state, table), chunk.message_id
        if not message_id:
            continues = self._open and messages.get(self._open.id) is self._open
            message_id = self._open.id if continues else new_id()
        elif kind is not v1.UserMessageChunk:
            message_id = self._unreused(table, message_id)
        if getattr(block, "text", None) == "" and message_id not in messages:
            return  # some agents hang metadata on empty text, which is no message
        self._open = self.show(shape(message_id, block, chunk.meta))
        hot = self.session.active and kind is not v1.UserMessageChunk
        self._open_type, self._open_given_id = kind if hot else None, chunk.message_id

    def _unreused(self, table: str, given_id: str) -> str:
        """An id from before the latest prompt starts a new message, or an old answer would grow."""
        message_id = self._renamed.get((table, given_id), given_id)
        if message := getattr(self.state, table).get(message_id):
            prompt = next(reversed(self.state.user_messages.values()), None)
            is_reused = prompt is not None and message.index < prompt.index
        else:
            is_reused = self._taken(table, message_id)
        if is_reused:
            message_id = self._renamed[table, given_id] = new_id()
        return message_id

    def _taken(self, table: str, item_id: str) -> bool:
        remembered = self.session.link.remembered(self.session_id) or self.state
        return item_id in getattr(self.state, table) or item_id in getattr(remembered, table)

    def _on_tool_call(self, given: v1.ToolCall | v1.ToolCallUpdate) -> None:
        starts = type(given) is v1.ToolCall
        for update in self.tools.translate(given, self.session.roots, starts=starts):
            if starts or update != v2.ToolCallUpdate(given.tool_call_id):
                self.show(update)

    def _on_plan(self, plan: v1.Plan) -> None:
        self.end_message()
        self.show(v2.PlanUpdate(recast(v2.PlanItems, plan, planId=PLAN_ID, _meta=UNSET), plan.meta))

    def _on_plan_update(self, update: v1.PlanUpdate) -> None:
        self.end_message()
        if isinstance(update.plan, v1.PlanMarkdown) and update.plan.path:
            update.plan.path = path_up(update.plan.path, self.session.cwd)
        self.show(recast(v2.PlanUpdate, update))

    def _on_commands(self, update: v1.AvailableCommandsUpdate) -> None:
        commands = config.commands_up(update.available_commands)
        self.show(v2.AvailableCommandsUpdate(commands, update.meta))

    def _on_mode(self, update: v1.CurrentModeUpdate) -> None:
        self.settings.set_mode(update.current_mode_id)
        self.show_options()

    def _on_options(self, update: v1.ConfigOptionUpdate) -> None:
        self.settings.replace(update.config_options)
        self.show(v2.ConfigOptionUpdate(self.settings.options, update.meta))

    def _on_info(self, update: v1.SessionInfoUpdate) -> None:
        self.show(v2.SessionInfoUpdate(update.title, time_up(update.updated_at), update.meta))

    def _on_notice(self, notice: v1.Notice) -> None:
        self.session.announce(self, recast(v2.Notice, notice))

    def _on_compaction(self, update: v1.CompactionUpdate) -> None:
        meta = _meta_patch(update, self.state.compactions.get(update.compaction_id))
        summary = self._blocks(update.summary)
        self.show(recast(v2.CompactionUpdate, update, summary=summary, _meta=meta))

    def _on_peer_message(self, update: v1.SessionMessage) -> None:
        meta = _meta_patch(update, self.state.peer_messages.get(update.message_id))
        content = self._blocks(update.content)
        self.show(recast(v2.SessionMessage, update, content=content, _meta=meta))

    def _on_other_chunk(self, chunk: v1.CompactionSummaryChunk | v1.SessionMessageChunk) -> None:
        self.show(
            recast(v2.SessionUpdate, chunk, content=block_up(chunk.content, self.session.cwd))
        )

    def _on_subagent(self, given: v1.SubagentUpdate) -> None:
        child = self.session.adopt(given.session_id)
        if child is None:
            return
        meta = _meta_patch(given, self.state.subagents.get(given.session_id))
        update: v2.SubagentUpdate = recast(v2.SubagentUpdate, given, _meta=meta)
        if update.cwd:
            update.cwd = path_up(update.cwd, self.session.cwd)
        if self.session.loading:  # RES-7: past states are not history
            update.state = update.capabilities = UNSET
        self.show(update)
        if update.state:  # SUB-4
            child.end_message()
            child.show(update.state)

    def _on_unknown(self, update: v2.UnknownUpdate) -> None:
        if update.tag not in _V2_TAGS:  # or it would pass for an update that nobody has checked
            self.show(update)

    def _blocks(self, blocks: Any) -> Any:
        return blocks and [block_up(block, self.session.cwd) for block in blocks]


def _meta_patch(update: Any, known: Item | None) -> Any:
    """v1 replaces `_meta` whole, so v2 must be told of each key that has gone (ENT-4)."""
    if not isinstance(update.meta, dict) or known is None:
        return update.meta
    return dict.fromkeys(known.meta) | update.meta


def _as_is(transcript: Transcript, update: Any) -> None:
    transcript.show(recast(v2.SessionUpdate, update))


_RULES: Final[dict[type, Callable[[Transcript, Any], None]]] = {
    **dict.fromkeys(_CHUNKS, Transcript._on_chunk),
    v1.ToolCall: Transcript._on_tool_call,
    v1.ToolCallUpdate: Transcript._on_tool_call,
    v1.Plan: Transcript._on_plan,
    v1.PlanUpdate: Transcript._on_plan_update,
    v1.PlanRemoved: _as_is,
    v1.AvailableCommandsUpdate: Transcript._on_commands,
    v1.CurrentModeUpdate: Transcript._on_mode,
    v1.ConfigOptionUpdate: Transcript._on_options,
    v1.SessionInfoUpdate: Transcript._on_info,
    v1.UsageUpdate: _as_is,
    v1.Notice: Transcript._on_notice,
    v1.CompactionUpdate: Transcript._on_compaction,
    v1.CompactionSummaryChunk: Transcript._on_other_chunk,
    v1.SessionMessage: Transcript._on_peer_message,
    v1.SessionMessageChunk: Transcript._on_other_chunk,
    v1.SubagentUpdate: Transcript._on_subagent,
    v2.UnknownUpdate: Transcript._on_unknown,
}
