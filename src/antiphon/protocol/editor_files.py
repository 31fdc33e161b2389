"""A v1 editor's `fs/*` methods, which see its unsaved buffers, carried inside as an extension."""

from __future__ import annotations

from typing import Final

from antiphon.protocol import v2

CAPABILITY: Final = "antiphon/fs"  # in the client capabilities' `_meta`, shaped like v1's `fs`
READ_TEXT_FILE: Final = "_antiphon/fs/read_text_file"
WRITE_TEXT_FILE: Final = "_antiphon/fs/write_text_file"
FLAGS: Final = {READ_TEXT_FILE: "readTextFile", WRITE_TEXT_FILE: "writeTextFile"}


def offers(capabilities: v2.ClientCapabilities, method: str) -> bool:
    offered = (capabilities.meta or {}).get(CAPABILITY)
    return isinstance(offered, dict) and offered.get(FLAGS[method]) is True
