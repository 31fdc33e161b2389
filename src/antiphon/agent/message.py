"""Content that is streamed, replaced or redacted by id."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeAlias

from antiphon.protocol import v2
from antiphon.protocol.codec import checked
from antiphon.session.items import Kind

if TYPE_CHECKING:
    from antiphon.agent.scope import Scope

Part: TypeAlias = "str | v2.ContentBlock"


def as_block(part: Part) -> v2.ContentBlock:
    return v2.TextContent(str(part)) if isinstance(part, str) else checked(part, v2.ContentBlock)


class Stream:
    """A message, a thought or a compaction's summary. It may be changed after its turn, too."""

    def __init__(self, scope: Scope, kind: Kind, item_id: str) -> None:
        self.id = item_id
        self.kind = kind
        self._scope = scope

    async def append(self, part: Part) -> None:
        """Add text or a block at the end."""
        await self._scope.send(self.kind.chunk(self.id, as_block(part)))

    async def replace(self, *parts: Part) -> None:
        """Put `parts` in place of all the content. What they replace also leaves the store."""
        content: dict[str, Any] = {self.kind.grows: [as_block(part) for part in parts]}
        await self._scope.send(self.kind.upsert(self.id, **content))

    async def redact(self) -> None:
        """Remove all the content, from the store too."""
        await self.replace()
