"""Runs a host as a process that an editor starts."""

from __future__ import annotations

import asyncio
import signal
from contextlib import suppress

from antiphon.host.host import Host
from antiphon.transport.pipes import PipeTransport, claim_stdio


async def serve_stdio(host: Host) -> None:
    """Serve the client on stdin and stdout, until it leaves or this process is told to end."""
    descriptors = claim_stdio()  # first, since start-up code may print
    async with host:
        serving = asyncio.ensure_future(host.serve(PipeTransport(*descriptors), alone=True))
        # Tools run in process groups of their own, so dying unawares would orphan them.
        with suppress(NotImplementedError, AttributeError, RuntimeError):  # Windows, or a thread
            for number in (signal.SIGTERM, signal.SIGHUP):
                asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
        try:
            await asyncio.wait([serving])
        finally:
            serving.cancel()
            with suppress(asyncio.CancelledError):
                await serving
