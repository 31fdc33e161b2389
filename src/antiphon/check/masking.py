"""Hides the secrets that a client hands an agent for its MCP servers (SEC-4).

It works on the text, so that a line which is cut off or is not JSON loses its secrets too.
"""

from __future__ import annotations

import re
from typing import Final

_MASK: Final = b"***"
_SERVERS: Final = re.compile(rb'"mcpServers"\s*:')
_FIELD: Final = re.compile(rb'"(args|env|headers|url)"\s*:\s*')
_LOOSE_FIELD: Final = re.compile(rb"""\b(args|env|headers|url)\\*["']?\s*[:=]\s*""")
_TOKEN: Final = re.compile(rb'"(?:[^"\\]++|\\.?)*+"?(\s*:)?|[\[\]{}]|[^\s,"\[\]{}]++', re.DOTALL)
_URL_SECRET: Final = re.compile(rb'(?<=://)[^/"@]++(?=@)|(?<==)[^&"\\]++')
_KEY_LIKE: Final = re.compile(
    rb'"(?!/|[A-Za-z]:\\).*\d'
)  # most arguments are common words or paths
_SHORTEST_SECRET: Final = 6  # anything shorter would be found all over the place
_MAX_SECRETS: Final = 1000


class Masker:
    """Masks the lines of one conversation, and remembers each secret in case it is quoted back."""

    def __init__(self) -> None:
        self._secrets: set[bytes] = set()

    def message(self, line: bytes) -> bytes:
        """Return valid JSON as valid JSON, without the secrets that follow `mcpServers`."""
        if servers := _SERVERS.search(line):
            line = self._masked(line, _FIELD, servers.end())
        return self._without_known(line) if self._secrets and b'"error"' in line else line

    def text(self, line: bytes) -> bytes:
        """Return anything else without whatever looks like a server's secret."""
        return self._without_known(self._masked(line, _LOOSE_FIELD, 0))

    def _masked(self, line: bytes, field: re.Pattern[bytes], position: int) -> bytes:
        parts = [line[:position]]
        while found := field.search(line, position):
            parts.append(line[position : found.end()])
            position, depth, key = found.end(), 0, b""
            for token in _TOKEN.finditer(line, position):
                text = token[0]
                if text in (b"[", b"{", b"]", b"}"):
                    depth += 1 if text in b"[{" else -1
                elif found[1] == b"url":
                    text = _URL_SECRET.sub(_MASK, text)
                elif not token[1] and text != b"null" and not key.startswith(b'"name"'):
                    if found[1] != b"args" or _KEY_LIKE.match(text):
                        self._remember(text)
                    text = b'"%s"' % _MASK
                key = text if token[1] else b""
                parts += line[position : token.start()], text
                position = token.end()
                if depth <= 0:
                    break
        return b"".join([*parts, line[position:]])

    def _remember(self, token: bytes) -> None:
        secret = token[1:-1]
        is_string = token.startswith(b'"')
        if is_string and len(secret) >= _SHORTEST_SECRET and len(self._secrets) < _MAX_SECRETS:
            self._secrets.add(secret)

    def _without_known(self, line: bytes) -> bytes:
        def scrub(token: re.Match[bytes]) -> bytes:
            text = token[0]
            for secret in () if token[1] else sorted(self._secrets, key=len, reverse=True):
                text = text.replace(secret, _MASK)
            return text

        return _TOKEN.sub(scrub, line) if self._secrets else line
