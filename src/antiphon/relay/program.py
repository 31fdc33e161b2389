"""A relayed agent's process. It ends even if ours is killed, as editors do when they quit."""

from __future__ import annotations

import os
import queue
import subprocess
import sys
import threading
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Final, NamedTuple

from antiphon.transport import Transport
from antiphon.transport.child import ChildTransport
from antiphon.transport.process import Command, Process

# Its input ends when we do. The agent's ends too, and it gets a second to leave by itself.
_WATCHMAN: Final = 'read _; sleep 1; kill -s TERM -- "-$0" && sleep 1 && kill -s KILL -- "-$0"'
_UNWRITTEN_READS: Final = 64


class StderrEcho:
    """Copies to our stderr, where an editor keeps its log. If nobody reads that, drops the rest."""

    def __init__(self) -> None:
        self._unwritten: queue.Queue[bytes] = queue.Queue(maxsize=_UNWRITTEN_READS)
        threading.Thread(target=self._write, name="antiphon-stderr", daemon=True).start()

    def __call__(self, data: bytes) -> None:
        with suppress(queue.Full):
            self._unwritten.put_nowait(data)

    def _write(self) -> None:
        with suppress(OSError):
            while True:
                os.write(2, self._unwritten.get())


class TetheredProgram(NamedTuple):
    command: Command
    env: Mapping[str, str]
    on_stderr: StderrEcho | None

    @asynccontextmanager
    async def open_transport(self) -> AsyncIterator[Transport]:
        transport = ChildTransport(self.command, cwd=None, env=self.env, on_stderr=self.on_stderr)
        if sys.platform == "win32":
            yield transport
            return
        theirs, ours = os.pipe()
        silent = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
        script = ["/bin/sh", "-c", _WATCHMAN, str(transport.pid)]
        watchman = Process(script, cwd="/", env=self.env, stdin=theirs, **silent)
        os.close(theirs)
        try:
            yield transport
        finally:
            watchman.kill()
            os.close(ours)
