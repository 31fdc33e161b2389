"""Finds the Pygments lexer for a language or a file, for the terminal and the page alike."""

from __future__ import annotations

from functools import cache, lru_cache
from pathlib import PurePath

from pygments import lexers
from pygments.lexer import Lexer


@lru_cache(maxsize=256)
def lexer_for(language: str) -> Lexer | None:
    """`language` is a name, such as `python`, or a file's path."""
    path, known = PurePath(language), _languages()
    # Several lexers claim `*.sql` or `*.pl`, and the one of that name is the best guess.
    keys = language.lower(), path.name, path.suffix[1:].lower(), f"*{path.suffix}"
    name = next(filter(None, map(known.get, keys)), None)
    return lexers.get_lexer_by_name(name, stripnl=False) if name else None


@cache
def _languages() -> dict[str, str]:
    """Lexers by alias and file pattern. Pygments' own look-up scans for plugins at every miss."""
    known = [entry for entry in lexers.get_all_lexers(plugins=False) if entry[1]]
    by_pattern = {
        pattern: names[0] for _, names, patterns, _ in known[::-1] for pattern in patterns
    }
    return by_pattern | {alias: alias for _, names, _, _ in known for alias in names}
