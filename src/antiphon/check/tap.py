"""Stands between a client and an agent on stdio, passing every byte on and recording each line."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from typing import IO, Final

from antiphon.check.recording import MAX_LINE, Recorder
from antiphon.check.report import Side
from antiphon.transport.lines import LineSplitter
from antiphon.transport.process import Command, environment, launchable

_FORWARDED: Final = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
_READ_SIZE: Final = 256 * 1024
_QUIET: Final = 0.3  # how long output may trail the exit


def tap(command: Command, out: str | os.PathLike[str]) -> int:
    """Run `command` on this process's stdio. Return its exit status, negative for a signal."""
    env = environment()
    words = launchable(command, env)  # first, so that a mistyped command empties no recording
    log = _Log(Recorder(out))
    pipe = subprocess.PIPE
    agent = subprocess.Popen(words, env=env, stdin=pipe, stdout=pipe, bufsize=0)
    assert agent.stdin
    assert agent.stdout
    for name in _FORWARDED:
        if number := getattr(signal, name, None):
            signal.signal(number, lambda number, frame: agent.send_signal(number))
    _Pump("client", open(0, "rb", buffering=0), agent.stdin, log).start()  # noqa: SIM115
    output = _Pump("agent", agent.stdout, open(1, "wb", buffering=0), log)  # noqa: SIM115
    output.start()
    status = agent.wait()
    output.finish()
    log.close()
    return status


class _Log:
    """One recorder for both directions. If it fails, the conversation goes on without it."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder: Recorder | None = recorder
        self._lock = threading.RLock()

    def write(self, sender: Side, lines: list[bytes]) -> None:
        with self._lock:
            try:
                if self._recorder:
                    self._recorder.write(sender, lines)
            except OSError as error:
                print(f"antiphon tap: the recording stops here: {error}", file=sys.stderr)
                self.close()

    def close(self) -> None:
        with self._lock, suppress(OSError):
            recorder, self._recorder = self._recorder, None
            if recorder:
                recorder.close()


class _Pump(threading.Thread):
    """Copies one direction. When either end closes it closes the other, as a bare pipe would."""

    def __init__(self, sender: Side, source: IO[bytes], sink: IO[bytes], log: _Log) -> None:
        super().__init__(name=f"antiphon-tap-{sender}", daemon=True)
        self._sender, self._source, self._sink, self._log = sender, source, sink, log
        self._steps = 0  # odd while bytes are being passed on

    def run(self) -> None:
        splitter = LineSplitter(MAX_LINE // 2)
        with suppress(OSError), self._source, self._sink:
            while data := self._source.read(_READ_SIZE):
                self._steps += 1
                # Recorded first, so that an answer never precedes its request.
                self._log.write(self._sender, splitter.feed(data))
                rest = memoryview(data)
                while rest:
                    rest = rest[self._sink.write(rest) :]
                self._steps += 1
            self._log.write(self._sender, splitter.finish())

    def finish(self) -> None:
        """Wait for the last output, but not for a grandchild that merely holds the pipe open."""
        before = -1
        while self.is_alive() and (self._steps != before or before % 2):
            before = self._steps
            self.join(_QUIET)
