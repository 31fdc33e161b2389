"""Output that is not drawn: JSON on stdout, and remarks on stderr."""

from __future__ import annotations

import re
import sys
from typing import Any, Final

from antiphon.protocol import v2
from antiphon.protocol.codec import encode, to_json
from antiphon.session.ansi import CONTROLS, strip_ansi

_CONTROL: Final = re.compile(f"[{CONTROLS}]")


def print_json(value: Any) -> None:
    """Print one line of UTF-8, whatever the locale. Flushing is left to the caller."""
    data = encode(value)
    if not data.isascii() or b"\x7f" in data:  # JSON leaves some controls as they are (SEC-1)
        data = _CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", data.decode()).encode()
    sys.stdout.buffer.write(data + b"\n")


def print_update(update: v2.SessionUpdate, subagent_id: str | None) -> None:
    """Print an update as it is on the wire. A child's also says whose it is."""
    print_json({**to_json(update), "subagent": subagent_id} if subagent_id else update)


def remark(text: str) -> None:
    print(strip_ansi(text), file=sys.stderr, flush=True)
