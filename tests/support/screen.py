"""What a terminal emulator makes of the command's output."""

from contextlib import contextmanager

import pyte

from tests.support.command import on_terminal


class Screen:
    def __init__(self, terminal, columns):
        self.terminal = terminal
        self.type = terminal.type
        self._screen = pyte.HistoryScreen(columns, 24, history=100_000)
        self._stream = pyte.ByteStream(self._screen)
        self._fed = 0

    @property
    def rows(self):
        """The scrollback, then the screen."""
        self._stream.feed(self.terminal.raw[self._fed :])
        self._fed = len(self.terminal.raw)
        columns = range(self._screen.columns)
        past = ["".join(row[at].data for at in columns) for row in self._screen.history.top]
        return [row.rstrip() for row in past + self._screen.display]

    def shows(self, text):
        """How often `text` is there, however it is wrapped."""
        return "".join("".join(self.rows).split()).count("".join(text.split()))

    def expect(self, text, times=1):
        while self.shows(text) < times:
            assert self.terminal.read(), f"{text!r} is not in:\n" + "\n".join(self.rows)

    def answer(self, prompt, keys):
        self.expect(prompt)
        self.type(keys + "\r")

    def leave(self):
        self.type("\x04")
        return self.terminal.wait()


@contextmanager
def chat(*arguments, columns=80, cwd=None):
    with on_terminal("chat", *arguments, columns=columns, cwd=cwd) as terminal:
        yield Screen(terminal, columns)
