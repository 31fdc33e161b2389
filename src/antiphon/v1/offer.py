"""What a client offers a v1 agent. It is plain JSON, so a v2 connection never loads v1's types."""

from __future__ import annotations

from typing import NamedTuple

from antiphon.protocol import editor_files, v2
from antiphon.protocol.capabilities import has
from antiphon.protocol.codec import to_json
from antiphon.protocol.model import JsonObject


class Serving(NamedTuple):
    """Which of `fs/*` and `terminal/*` a client does on its own machine."""

    files: bool = False
    terminals: bool = False


def v1_offer(request: v2.InitializeRequest, serving: Serving) -> JsonObject:
    """Return the params of a v1 `initialize` that offers all that is baseline in v2."""
    given = request.capabilities or v2.ClientCapabilities()
    meta = {"terminal_output": True, **(given.meta or {})}
    meta.pop(editor_files.CAPABILITY, None)
    capabilities = to_json(given) | {
        "fs": {
            flag: serving.files or editor_files.offers(given, method)
            for method, flag in editor_files.FLAGS.items()
        },
        "terminal": serving.terminals,
        "session": {"notices": {}, "compaction": {}, "configOptions": {"boolean": {}}},
        "subagents": {},
        "plan": {},
        "auth": {"terminal": has(given, "auth.terminal")},
        "_meta": meta,
    }
    fields = {"clientCapabilities": capabilities, "clientInfo": to_json(request.info)}
    return {"protocolVersion": 1, **fields, **({"_meta": request.meta} if request.meta else {})}
