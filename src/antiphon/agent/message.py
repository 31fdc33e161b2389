"""Content that is streamed, replaced or redacted by id."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Final, TypeAlias

from msgspec import Raw, Struct

from antiphon.protocol import v2
from antiphon.protocol.codec import checked, decoder, encode
from antiphon.session.items import Kind

if TYPE_CHECKING:
    from antiphon.agent.scope import Scope

Chunk: TypeAlias = v2.AgentMessageChunk | v2.AgentThoughtChunk
Part: TypeAlias = "str | v2.ContentBlock"

_NEWLINE: Final = ord("\n")
_as_valid_json: Final = decoder(Raw).decode


def as_block(part: Part) -> v2.ContentBlock:
    return v2.TextContent(str(part)) if isinstance(part, str) else checked(part, v2.ContentBlock)


def checked_chunk(chunk: Chunk) -> Chunk:
    """Like `checked`, but `_meta` is kept as JSON: nothing on this side reads a chunk's."""
    # A `Raw` within it is encoded as it stands, so it may span lines or be no JSON at all.
    if type(chunk.meta) is not dict or _NEWLINE in (meta := encode(chunk.meta)):
        return checked(chunk)
    copy = checked(type(chunk)(chunk.message_id, chunk.content))
    copy.meta = _as_valid_json(meta)
    return copy


class Stream(Struct, eq=False):
    """A message, a thought or a compaction's summary. It may be changed after its turn, too."""

    _scope: Scope
    kind: Kind
    id: str

    def __repr__(self) -> str:
        return f"<Stream {self.id!r}>"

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
