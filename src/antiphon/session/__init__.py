"""A session is a log of v2 updates, and its state is a fold over that log. No I/O."""

from antiphon.session.catch_up import catch_up
from antiphon.session.content import Content
from antiphon.session.items import (
    Compaction,
    Extension,
    Item,
    Message,
    PeerMessage,
    Subagent,
    Terminal,
    ToolCall,
)
from antiphon.session.state import SessionState

__all__ = [
    "Compaction",
    "Content",
    "Extension",
    "Item",
    "Message",
    "PeerMessage",
    "SessionState",
    "Subagent",
    "Terminal",
    "ToolCall",
    "catch_up",
]
