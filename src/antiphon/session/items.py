"""The items of a session's timeline, and the updates that write each kind (ENT-1)."""

from __future__ import annotations

from typing import Any, Final, Literal

from msgspec import Struct, field

from antiphon.protocol import v2
from antiphon.protocol.model import JsonObject
from antiphon.session.content import Content

FINAL_STATUSES: Final = ("completed", "failed", "cancelled")


class Item(Struct, repr_omit_defaults=True, gc=False):
    """Anything on the timeline. `index` is its place there, which never changes (ENT-2)."""

    id: str
    index: int
    meta: JsonObject = field(default_factory=dict)


class Message(Item):
    """A user message, an agent message or a thought."""

    role: Literal["user", "agent", "thought", "peer"] = "agent"
    content: Content = field(default_factory=Content)

    @property
    def text(self) -> str:
        """Its text blocks, joined."""
        return self.content.text


class PeerMessage(Message):
    """A message from one session to another, such as a parent's instructions to a subagent."""

    sender_session_id: str | None = None
    recipient_session_id: str | None = None
    sender_message_id: str | None = None
    recipient_message_id: str | None = None


class ToolCall(Item):
    """A tool call, with all its patches and chunks applied."""

    name: str | None = None
    title: str | None = None
    kind: v2.ToolKind = "other"
    status: v2.ToolCallStatus = "pending"
    content: list[v2.ToolCallContent] = field(default_factory=list)
    locations: list[v2.ToolCallLocation] = field(default_factory=list)
    raw_input: Any = None
    raw_output: Any = None
    capabilities: v2.ToolCallCapabilities | None = None

    @property
    def finished(self) -> bool:
        """Whether it is completed, failed or cancelled."""
        return self.status in FINAL_STATUSES


class Terminal(Item):
    """A command's output, and how the command ended."""

    command: str | None = None
    cwd: str | None = None
    output: bytearray = field(default_factory=bytearray)
    exit_status: v2.TerminalExitStatus | None = None
    size: v2.TerminalSize | None = None
    capabilities: v2.TerminalCapabilities | None = None

    @property
    def text(self) -> str:
        """The output as text, escape sequences included."""
        return self.output.decode(errors="replace")

    @property
    def finished(self) -> bool:
        """Whether the command has exited."""
        return self.exit_status is not None


class Compaction(Item):
    """A point at which the agent summed up its model's context."""

    status: v2.CompactionStatus = "in_progress"
    summary: Content = field(default_factory=Content)
    error: str | None = None

    @property
    def finished(self) -> bool:
        """Whether it is completed, failed or cancelled."""
        return self.status in FINAL_STATUSES


class Subagent(Item):
    """A child session as its parent announces it. `id` is the child's session id."""

    title: str | None = None
    description: str | None = None
    capabilities: v2.SubagentSessionCapabilities | None = None
    state: v2.StateUpdate | None = None
    cwd: str | None = None
    additional_directories: list[str] | None = None


class Extension(Item, kw_only=True):
    """An update of a kind that this version does not name, kept as it came (EXT-3)."""

    update: v2.UnknownUpdate


class Info(Struct, repr_omit_defaults=True):
    title: str | None = None
    updated_at: str | None = None
    meta: JsonObject = field(default_factory=dict)


class Usage(Struct, repr_omit_defaults=True):
    used: int | None = None
    size: int | None = None
    cost: v2.Cost | None = None
    meta: JsonObject = field(default_factory=dict)


class Kind(Struct, frozen=True):
    """One id space. In each of its updates the first field is the id."""

    table: str  # the attribute of `SessionState` that holds these items by id
    item: Any
    upsert: Any
    chunk: Any = None
    grows: str = ""  # the field that chunks append to
    role: str = ""


KINDS: Final = (
    Kind("user_messages", Message, v2.UserMessage, v2.UserMessageChunk, "content", "user"),
    Kind("agent_messages", Message, v2.AgentMessage, v2.AgentMessageChunk, "content", "agent"),
    Kind("thoughts", Message, v2.AgentThought, v2.AgentThoughtChunk, "content", "thought"),
    Kind(
        "peer_messages", PeerMessage, v2.SessionMessage, v2.SessionMessageChunk, "content", "peer"
    ),
    Kind("tool_calls", ToolCall, v2.ToolCallUpdate, v2.ToolCallContentChunk, "content"),
    Kind("terminals", Terminal, v2.TerminalUpdate, v2.TerminalOutputChunk, "output"),
    Kind("compactions", Compaction, v2.CompactionUpdate, v2.CompactionSummaryChunk, "summary"),
    Kind("subagents", Subagent, v2.SubagentUpdate),
)
_KIND_OF: Final = {(kind.item, kind.role): kind for kind in KINDS}


def kind_of(item: Item) -> Kind:
    """Return the kind of any item but an `Extension`."""
    return _KIND_OF[type(item), getattr(item, "role", "")]


def new_item(kind: Kind, item_id: str, index: int) -> Any:
    return kind.item(item_id, index, {}, kind.role) if kind.role else kind.item(item_id, index)
