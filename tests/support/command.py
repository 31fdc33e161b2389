"""Runs the `antiphon` command as a user does: through pipes, or on a pseudo-terminal."""

import json
import os
import select
import subprocess
import sys
import textwrap
from contextlib import contextmanager, suppress

from antiphon.session.ansi import strip_ansi

ANTIPHON = [sys.executable, "-m", "antiphon"]
DEMO_AGENT = [*ANTIPHON, "demo-agent"]


def antiphon(*arguments, **options):
    command = [*ANTIPHON, *map(str, arguments)]
    options.setdefault("stdin", subprocess.DEVNULL)
    return subprocess.run(command, capture_output=True, encoding="utf-8", check=False, **options)


def antiphon_json(*arguments, **options):
    done = antiphon(*arguments, **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def agent_with(source):
    """Return the command of an agent whose handlers `source` declares on `agent`."""
    start = "import asyncio, os, antiphon\nagent = antiphon.Agent('tester')\n"
    return [sys.executable, "-c", f"{start}{textwrap.dedent(source)}\nagent.run()"]


class Terminal:
    """What a user sees and types. `raw` is all the output so far."""

    def __init__(self, process, descriptor):
        self.process = process
        self.raw = b""
        self._descriptor = descriptor
        self._seen = 0

    @property
    def text(self):
        return strip_ansi(self.raw)

    def expect(self, text):
        """Read until `text` appears behind what was last expected."""
        while (at := self.text.find(text, self._seen)) < 0:
            assert self.read(), f"{text!r} is not in:\n{self.text}"
        self._seen = at + len(text)

    def type(self, keys):
        os.write(self._descriptor, keys.encode())

    def wait(self):
        while self.read():
            pass
        return self.process.wait()

    def read(self):
        """Return more output, or nothing if the command has ended or hangs."""
        data = b""
        with suppress(OSError):  # how Linux says that the other end has closed
            if select.select([self._descriptor], [], [], 60)[0]:
                data = os.read(self._descriptor, 65536)
        self.raw += data
        return data


@contextmanager
def on_terminal(*arguments, columns=80, stdout=None, cwd=None):
    """Run the command on a terminal that it controls, so that Ctrl-C is a real one."""
    import termios

    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (24, columns))
    take_control = (
        "import fcntl, os, signal, sys, termios; fcntl.ioctl(0, termios.TIOCSCTTY, 0);"
        "signal.signal(signal.SIGINT, signal.SIG_DFL); os.execv(sys.argv[1], sys.argv[1:])"
    )
    with subprocess.Popen(
        [sys.executable, "-c", take_control, *ANTIPHON, *map(str, arguments)],
        stdin=theirs,
        stdout=stdout or theirs,
        stderr=theirs,
        cwd=cwd,
        env=os.environ | {"TERM": "xterm-256color", "COLUMNS": str(columns)},
        start_new_session=True,
    ) as process:
        os.close(theirs)
        try:
            yield Terminal(process, ours)
        finally:
            process.kill()
            os.close(ours)
