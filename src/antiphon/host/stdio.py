"""Runs a host as a process that an editor starts."""

from __future__ import annotations

import asyncio
import os
import signal
import sys
import threading
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, Final

from antiphon.host.host import Host
from antiphon.transport.pipes import PipeTransport, claim_stdio

_EXIT_GRACE: Final = 2.0  # from when the hooks have run and the store is closed


def run_to_exit(serving: Coroutine[Any, Any, None]) -> None:
    """Like `asyncio.run`, but what is left of cancelled handlers cannot keep an orphan alive."""
    deadline = threading.Timer(_EXIT_GRACE, _exit_now)
    deadline.daemon = True

    async def serve() -> None:
        try:
            await serving
        finally:
            deadline.start()

    try:
        asyncio.run(serve())
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        deadline.cancel()


def _exit_now() -> None:
    print("Exiting without a task or thread that outlived its session", file=sys.stderr, flush=True)
    os._exit(0)


async def serve_stdio(host: Host) -> None:
    """Serve the client on stdin and stdout, until it leaves or this process is told to end."""
    descriptors = claim_stdio()  # first, since start-up code may print
    async with host:
        serving = asyncio.ensure_future(host.serve(PipeTransport(*descriptors), alone=True))
        # Tools run in process groups of their own, so dying unawares would orphan them.
        if sys.platform != "win32":
            with suppress(RuntimeError):  # on a thread
                for number in (signal.SIGTERM, signal.SIGHUP):
                    asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
        try:
            await asyncio.wait([serving])
        finally:
            serving.cancel()
            with suppress(asyncio.CancelledError):
                await serving
