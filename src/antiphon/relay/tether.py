"""An agent's process that ends even if ours is killed, as editors do when they quit."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Final, NamedTuple

from antiphon.transport import Transport
from antiphon.transport.child import ChildTransport
from antiphon.transport.process import Command, Process

# Its input ends when we do. The agent's ends too, and it gets a second to leave by itself.
_WATCHMAN: Final = 'read _; sleep 1; kill -s TERM -- "-$0" && sleep 1 && kill -s KILL -- "-$0"'


class TetheredProgram(NamedTuple):
    command: Command
    env: Mapping[str, str]

    @asynccontextmanager
    async def open_transport(self) -> AsyncIterator[Transport]:
        transport = ChildTransport(self.command, cwd=None, env=self.env)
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
