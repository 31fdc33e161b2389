"""What can be typed: slash commands with their arguments, and `@` before a file."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Final

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from antiphon.render.layout import one_line

_MENTION: Final = re.compile(r'(?<!\S)@(?:"([^"\n]+)"|(\S+))')
_OPEN_MENTION: Final = re.compile(r'(?<!\S)@(?:"([^"\n]*)|([^\s"]*))\Z')
_MAX_PATH: Final = 4096


def mentioned_files(text: str, cwd: str) -> list[Path]:
    """Return the files that `text` names as `@path` or `@"a path"`. Any other `@` is just text."""
    found: dict[Path, None] = {}
    for quoted, bare in _MENTION.findall(text):
        names = filter(None, [quoted, bare, bare.rstrip(".,;:!?)")])
        paths = (os.path.join(cwd, os.path.expanduser(name)) for name in names)
        if path := next(filter(os.path.exists, paths), None):
            found[Path(path)] = None
    return list(found)


class ChatCompleter(Completer):
    """Given the start of a command, `next_words` returns the words that can follow, described."""

    def __init__(
        self, cwd: Callable[[], str], next_words: Callable[[list[str]], Mapping[str, str]]
    ) -> None:
        self._cwd = cwd
        self._next_words = next_words

    def get_completions(self, document: Document, event: CompleteEvent) -> Iterable[Completion]:
        typed = document.text_before_cursor
        if mention := _OPEN_MENTION.search(typed, max(len(typed) - _MAX_PATH, 0)):
            return self._files(mention[1] or mention[2] or "", len(mention[0]))
        if not typed.startswith("/"):
            return ()
        *before, begun = typed.split(" ")
        return [
            Completion(one_line(word), -len(begun), display_meta=one_line(description))
            for word, description in self._next_words(before).items()
            if word.startswith(begun)
        ]

    def _files(self, begun: str, length: int) -> Iterator[Completion]:
        folder, start = os.path.split(begun)
        try:
            with os.scandir(os.path.join(self._cwd(), os.path.expanduser(folder))) as it:
                names = [e.name + "/" * e.is_dir() for e in it if e.name.startswith(start)]
        except (OSError, ValueError):
            return
        for name in sorted(names):
            if name.isprintable() and (start or not name.startswith(".")):
                path = os.path.join(folder, name)
                if " " in path:  # a folder's quote stays open, so that completion can go on
                    path = f'"{path}' if name.endswith("/") else f'"{path}"'
                yield Completion(f"@{path}", -length, display=name)
