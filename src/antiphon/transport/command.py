"""A program run for its output, as a terminal shows it."""

from __future__ import annotations

import asyncio
import os
import subprocess
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Final

from msgspec import UNSET

from antiphon.protocol import v2
from antiphon.transport.pipe_reader import PipeReader
from antiphon.transport.pipe_writer import widen
from antiphon.transport.process import (
    Command,
    Environment,
    Process,
    command_line,
    environment,
    signal_name,
)

_KILL_GRACE: Final = 0.3
_TRAILING_OUTPUT: Final = 0.2  # how long to listen to a descendant that left the group
_TRAILING_READS: Final = 8
_FLOOD: Final = 32 * 1024


class RunningCommand:
    """Starts at once, with no input. `pump` must follow: it owns the process from there on."""

    def __init__(
        self, terminal_id: str, command: Command, cwd: str, env: Environment | None
    ) -> None:
        self.id = terminal_id
        self._read_fd, write_fd = os.pipe()
        self._narrow = True
        self._reader = PipeReader(self._read_fd, self._received)
        try:
            variables = environment({"ANTIPHON_STORE": None, **(env or {})})
            streams = {"stdin": subprocess.DEVNULL, "stdout": write_fd, "stderr": write_fd}
            self._process = Process(command, cwd=cwd, env=variables, **streams)
        except BaseException:
            self._reader.close()
            raise
        finally:
            os.close(write_fd)
        stoppable = v2.TerminalCapabilities(cancel=v2.Supported())
        self.announcement = v2.TerminalUpdate(
            terminal_id, command_line(command), cwd, capabilities=stoppable
        )
        self._output: asyncio.Queue[bytes] = asyncio.Queue()
        self._output_ended = asyncio.Event()
        self._read_ahead = 0
        self._stop = asyncio.Event()

    def stop(self) -> None:
        self._stop.set()

    async def pump(self, take: Callable[[bytes], Awaitable[None]]) -> None:
        """Pass on stdout and stderr as fast as they are taken, until the process ends.

        However this ends, the process and all that it started are gone by then.
        """
        ending = asyncio.create_task(self._end())
        try:
            while data := await self._output.get():
                await take(data)
                self._reader.resume()
            await asyncio.shield(ending)
        finally:
            self._reader.close()
            self._output_ended.set()
            self.stop()
            await ending

    @property
    def returncode(self) -> int:
        """Once `pump` is over. It is negative for a signal."""
        status = self._process.returncode
        return -9 if status is None else status  # it was killed, and is slow to go

    @property
    def exit_status(self) -> v2.TerminalExitStatus:
        if self.returncode < 0:
            return v2.TerminalExitStatus(UNSET, signal_name(-self.returncode))
        return v2.TerminalExitStatus(self.returncode)

    @property
    def farewell(self) -> v2.TerminalUpdate:
        return v2.TerminalUpdate(self.id, exit_status=self.exit_status, capabilities=None)

    def _received(self, data: bytes) -> None:
        if self._narrow and len(data) >= _FLOOD:  # only now: a user's wide pipes share a quota
            self._narrow = False
            widen(self._read_fd)
        self._output.put_nowait(data)
        if not data:
            self._output_ended.set()
        elif self._output.qsize() > self._read_ahead:
            self._reader.pause()

    async def _end(self) -> None:
        try:
            await self._end_tree()
            self._read_ahead = _TRAILING_READS  # so the pipe is emptied however slow the taker is
            self._reader.resume()
            with suppress(TimeoutError):
                async with asyncio.timeout(_TRAILING_OUTPUT):
                    await self._output_ended.wait()
        finally:
            self._reader.close()
            self._output.put_nowait(b"")

    async def _end_tree(self) -> None:
        waits = [asyncio.ensure_future(wait) for wait in (self._process.wait(), self._stop.wait())]
        try:
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for wait in waits:
                wait.cancel()
            await self._process.stop(_KILL_GRACE)
