"""Files that go with a prompt, each in the fullest form that the agent accepts."""

from __future__ import annotations

import mimetypes
from pathlib import Path
from typing import Final

from msgspec import UNSET

from antiphon.protocol import v2
from antiphon.protocol.binary import to_base64
from antiphon.protocol.capabilities import has
from antiphon.protocol.errors import InvalidValue
from antiphon.protocol.limits import MIB

MAX_EMBEDDED: Final = 10 * MIB  # no model takes more, so a larger file is left to the agent's tools

_IMAGES: Final = {"image/png", "image/jpeg", "image/gif", "image/webp"}  # what models can see
_TYPES: Final = mimetypes.MimeTypes()  # the same on every machine
_TYPES.add_type("image/webp", ".webp")


def attachment(path: Path, offered: v2.AgentCapabilities) -> v2.ContentBlock:
    """Return a file as an image, as audio, as embedded content, or failing those as a link."""
    path = path.resolve()
    uri, mime_type = path.as_uri(), _TYPES.guess_type(path.name)[0]
    if not path.is_file():
        return v2.ResourceLink(path.name, uri)
    try:
        with path.open("rb") as file:
            data = file.read(MAX_EMBEDDED + 1)
    except OSError as error:
        raise InvalidValue(f"Cannot read {path}: {error.strerror}") from None

    def accepts(content: str) -> bool:
        return len(data) <= MAX_EMBEDDED and has(offered, f"session.prompt.{content}")

    if mime_type in _IMAGES and accepts("image"):
        return v2.ImageContent(to_base64(data), mime_type, uri)
    if mime_type and mime_type.startswith("audio/") and accepts("audio"):
        return v2.AudioContent(to_base64(data), mime_type)
    if accepts("embedded_context"):
        return v2.EmbeddedResource(_contents(data, uri, mime_type))
    return v2.ResourceLink(path.name, uri, mime_type=mime_type or UNSET, size=path.stat().st_size)


def _contents(data: bytes, uri: str, mime_type: str | None) -> v2.ResourceContents:
    try:
        if b"\0" not in data:
            return v2.TextResourceContents(data.decode("utf-8-sig"), uri, mime_type or UNSET)
    except UnicodeDecodeError:
        pass
    return v2.BlobResourceContents(to_base64(data), uri, mime_type or UNSET)
