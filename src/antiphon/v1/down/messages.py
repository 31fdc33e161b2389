"""Messages for a v1 client, which can only append to them and has one id space for all roles."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, Final

from msgspec import UNSET

from antiphon.protocol import v1, v2
from antiphon.session import Content, Message
from antiphon.v1.convert import blocks_down

_CHUNKS: Final = {
    "user": v1.UserMessageChunk,
    "agent": v1.AgentMessageChunk,
    "thought": v1.AgentThoughtChunk,
}


class Messages:
    def __init__(self, send: Callable[[Any], None]) -> None:
        self._send = send
        self.ids: dict[int, str] = {}  # v1 ids, by place on the timeline
        self._taken: set[str] = set()

    def append(
        self, message: Message, blocks: Iterable[v2.ContentBlock], meta: Any = UNSET
    ) -> None:
        for block in blocks_down(blocks):
            self._send(_CHUNKS[message.role](block, self.id_of(message), meta))

    def id_of(self, message: Message) -> str:
        if message.index not in self.ids:
            self.ids[message.index] = self._unused(message.id)
        return self.ids[message.index]

    def replace(self, message: Message, shown: Content) -> None:
        """Send what `message` adds to the `shown` content, or else all of it as a new message."""
        added = message.content.added_since(shown)
        if added is None:
            self.ids.pop(message.index, None)
            added = message.content.pieces()
        self.append(message, added, message.meta or UNSET)

    def aside(self, text: str) -> None:
        """Say something that v1 has no update for. Many clients run messages together."""
        self._send(v1.AgentMessageChunk(v1.TextContent(f"\n\n{text}\n\n"), self._unused("aside")))

    def _unused(self, wanted: str) -> str:
        while wanted in self._taken:
            wanted = f"{wanted}~{len(self._taken)}"
        self._taken.add(wanted)
        return wanted
