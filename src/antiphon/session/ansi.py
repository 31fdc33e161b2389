"""Text without terminal escapes, control characters or bidirectional overrides (SEC-1).

Tabs and newlines stay. A carriage return ends a line, so nothing can overwrite what came before.
"""

from __future__ import annotations

import codecs
import re
from typing import Final

CONTROLS: Final = "\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069"
"""The characters that are removed, as the inside of a regular expression's class."""

# An escape's ending is optional, so that no match fails after a long scan. A string escape
# (a title, a link, the clipboard) also ends with its line, so a broken one hides little.
_UNWANTED: Final = re.compile(
    rf"\x1b(?:\[[ -?]*[@-~]?|[\]PX^_][^\x07\x1b\x9c\n]*|[ -/]*[0-~]?)|[{CONTROLS}]"
)
_UNFINISHED: Final = re.compile(r"\x1b(?:\[[ -?]*|[\]PX^_][^\x07\x9c\n]*|[ -/]*)")
_RETURNS: Final = re.compile(r"\r+\n?")


def strip_ansi(text: str | bytes | bytearray) -> str:
    """Return `text` as it is safe to show. Bytes are read as UTF-8."""
    return AnsiStripper().feed(text, final=True)


class AnsiStripper:
    """`strip_ansi` for a stream, in which characters and escapes may straddle chunks (TERM-2)."""

    __slots__ = ("_decode", "_escape", "_return")

    def __init__(self) -> None:
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._escape = ""  # the start of an unfinished escape, which is enough to tell its kind
        self._return = ""  # a carriage return that a newline may yet follow

    def feed(self, chunk: str | bytes | bytearray, *, final: bool = False) -> str:
        """Return the text that `chunk` adds. `final` gives up on an unfinished character."""
        text = self._escape + (chunk if isinstance(chunk, str) else self._decode(chunk, final))
        last = text.rfind("\x1b")
        unfinished = last >= 0 and _UNFINISHED.fullmatch(text, last)
        self._escape = text[last : last + 2] if unfinished else ""
        text = self._return + _UNWANTED.sub("", text)
        if "\r" not in text:
            return text
        self._return = "\r" if text[-1] == "\r" else ""
        return _RETURNS.sub("\n", text.rstrip("\r"))
