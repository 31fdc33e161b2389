"""A real process, streamed as a terminal."""

from __future__ import annotations

import asyncio
import binascii
import os
import subprocess
from typing import Any, Final

from msgspec import UNSET

from antiphon.agent.scope import Scope
from antiphon.protocol import v2
from antiphon.session.content import PIECE_SIZE
from antiphon.session.ids import new_id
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


class RunResult:
    """How a command ended. `returncode` is negative for a signal."""

    def __init__(self, returncode: int, data: bytes | bytearray) -> None:
        self.returncode = returncode
        self.data = data

    @property
    def output(self) -> str:
        """Its stdout and stderr, interleaved as they were written."""
        return self.data.decode(errors="replace")


class RunningCommand:
    """Starts at once. `stream` must follow: it owns the process from there on."""

    def __init__(self, command: Command, cwd: str, env: Environment | None) -> None:
        self.id = new_id()
        read_fd, write_fd = os.pipe()
        try:
            widen(write_fd)
            self._process = Process(
                command,
                cwd=cwd,
                env=environment({"ANTIPHON_STORE": None, **(env or {})}),
                stdin=subprocess.DEVNULL,
                stdout=write_fd,
                stderr=write_fd,
            )
        except BaseException:
            os.close(read_fd)
            raise
        finally:
            os.close(write_fd)
        self.announcement = v2.TerminalUpdate(
            self.id,
            command=command_line(command),
            cwd=cwd,
            capabilities=v2.TerminalCapabilities(cancel=v2.Supported()),
        )
        self._output: asyncio.Queue[bytes] = asyncio.Queue()  # one read at a time
        self._reader = PipeReader(read_fd, self._received)
        self._stop = asyncio.Event()

    def stop(self) -> None:
        self._stop.set()

    async def stream(self, scope: Scope) -> RunResult:
        """Send the output until the process ends. Its whole tree is gone when this returns."""
        worker, ending = scope.lane.worker, asyncio.ensure_future(self._end_tree())
        worker.stoppers[self.id] = self.stop
        try:
            while data := await self._next_output(ending):
                for start in range(0, len(data), PIECE_SIZE):
                    text = binascii.b2a_base64(data[start : start + PIECE_SIZE], newline=False)
                    await scope.send(v2.TerminalOutputChunk(self.id, text.decode()))
                self._reader.resume()
            await asyncio.shield(ending)
        finally:
            worker.stoppers.pop(self.id, None)
            self._reader.close()
            self.stop()
            returncode = await ending
            status = (
                v2.TerminalExitStatus(returncode)
                if returncode >= 0
                else v2.TerminalExitStatus(UNSET, signal_name(-returncode))
            )
            scope.emit(v2.TerminalUpdate(self.id, exit_status=status, capabilities=None))
        await scope.hosted.published()
        return RunResult(returncode, scope.lane.state.terminals[self.id].output)

    def _received(self, data: bytes) -> None:
        self._reader.pause()
        self._output.put_nowait(data)

    async def _next_output(self, ending: asyncio.Future[int]) -> bytes:
        reading = asyncio.ensure_future(self._output.get())
        try:
            either: list[asyncio.Future[Any]] = [reading, ending]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            await asyncio.wait([reading], timeout=_TRAILING_OUTPUT)
            return reading.result() if reading.done() else b""
        finally:
            reading.cancel()

    async def _end_tree(self) -> int:
        waits = [asyncio.ensure_future(wait) for wait in (self._process.wait(), self._stop.wait())]
        try:
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for wait in waits:
                wait.cancel()
            await self._process.stop(_KILL_GRACE)
        return -9 if self._process.returncode is None else self._process.returncode
