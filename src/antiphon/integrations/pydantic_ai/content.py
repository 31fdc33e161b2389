"""Content, from ACP's blocks to Pydantic AI's and back."""

from __future__ import annotations

from collections.abc import Iterable
from html import escape

from pydantic_ai.messages import BinaryContent, UserContent

from antiphon.protocol import v2
from antiphon.protocol.binary import from_base64, to_base64


def for_model(blocks: Iterable[v2.ContentBlock]) -> str | list[UserContent] | None:
    parts = [part for block in blocks if (part := _part(block)) is not None]
    return parts[0] if len(parts) == 1 and isinstance(parts[0], str) else parts or None


def _part(block: v2.ContentBlock) -> UserContent | None:
    match block:
        case v2.TextContent():
            return block.text
        case v2.ImageContent() | v2.AudioContent():
            return binary(block.data, block.mime_type)
        case v2.ResourceLink():
            return f"[{block.name}]({block.uri})"  # only named: we fetch nothing for a client
        case v2.EmbeddedResource(resource=v2.TextResourceContents() as file):
            return f'<file uri="{escape(file.uri)}">\n{file.text}\n</file>'
        case v2.EmbeddedResource(resource=v2.BlobResourceContents() as blob):
            return binary(blob.blob, blob.mime_type or None)
    return None


def binary(data: str, media_type: str | None) -> BinaryContent:
    content = BinaryContent(from_base64(data), media_type=media_type or "application/octet-stream")
    return BinaryContent.narrow_type(content)


def for_client(content: object) -> v2.ContentBlock | None:
    """Return the block for an image or a sound. Other files are not shown."""
    if isinstance(content, BinaryContent) and (content.is_image or content.is_audio):
        block = v2.ImageContent if content.is_image else v2.AudioContent
        return block(to_base64(content.data), content.media_type)
    return None
