"""A file whose lines appear above a running prompt_toolkit application."""

from __future__ import annotations

import io
from typing import Final

from prompt_toolkit.application import Application

# A terminal that knows these shows the erasing and the redrawing as one step. Others ignore them.
_HOLD: Final = "\x1b[?2026h"
_RELEASE: Final = "\x1b[?2026l"


class Scrollback(io.TextIOBase):
    """Unlike prompt_toolkit's `patch_stdout`, it stays in raw mode, so typing is never echoed."""

    encoding = "utf-8"

    def __init__(self, app: Application[None]) -> None:
        self._app = app
        self._pending: list[str] = []
        self._holding = False
        self.encoding = app.output.encoding()
        app.after_render += self.release

    def isatty(self) -> bool:
        return True

    def write(self, text: str) -> int:
        self._pending.append(text)
        return len(text)

    def flush(self) -> None:
        lines, newline, rest = "".join(self._pending).rpartition("\n")
        self._pending = [rest]
        if not newline:
            return
        app = self._app
        if app.is_running and not app._running_in_terminal:
            self._holding = True
            app.output.write_raw(_HOLD)
            app.renderer.erase()
            app.invalidate()
        app.output.write_raw(lines + newline)
        app.output.flush()

    def release(self, *_: object) -> None:
        """Let the terminal show what it was holding back."""
        if self._holding:
            self._holding = False
            self._app.output.write_raw(_RELEASE)
            self._app.output.flush()
