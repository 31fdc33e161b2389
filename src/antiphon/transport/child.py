"""Frames over the stdin and stdout of an agent that we start."""

from __future__ import annotations

import asyncio
import logging
import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress

from antiphon.protocol.errors import ConnectionClosed
from antiphon.transport import Receiver
from antiphon.transport.pipe_reader import PipeReader
from antiphon.transport.pipes import PipeTransport
from antiphon.transport.process import Command, Folder, Process, command_line, describe_exit

logger = logging.getLogger("antiphon.stderr")

STDERR_TAIL = 4096
_LAST_WORDS = 0.3  # how long output may trail the exit, or the exit the output
_EXIT_TIMEOUT = 2.0  # to leave at end of input (FRAME-7)
_KILL_GRACE = 1.0


class ChildTransport(PipeTransport):
    """When the agent ends, the reason names the command, its exit status and its last stderr."""

    local = True

    def __init__(
        self,
        command: Command,
        *,
        cwd: Folder,
        env: Mapping[str, str],
        on_stderr: Callable[[bytes], object] | None = None,
    ) -> None:
        with ExitStack() as theirs, ExitStack() as ours:
            stdin, write_fd = os.pipe()
            read_fd, stdout = os.pipe()
            stderr_fd, stderr = os.pipe()
            for our_end, their_end in (write_fd, stdin), (read_fd, stdout), (stderr_fd, stderr):
                ours.callback(os.close, our_end)
                theirs.callback(os.close, their_end)
            try:
                self._process = Process(
                    command, cwd=cwd, env=env, stdin=stdin, stdout=stdout, stderr=stderr
                )
            except OSError as error:
                cause = f"{error.strerror}: {error.filename}" if error.filename else error.strerror
                raise ConnectionClosed(f"Cannot start {_shown(command)}: {cause}") from error
            ours.pop_all()
        super().__init__(read_fd, write_fd, client=True)
        self.pid = self._process.pid
        self._name = _shown(command)
        self._stderr = b""
        self._on_stderr = on_stderr
        self._stderr_ended = asyncio.Event()
        self._stderr_reader = PipeReader(stderr_fd, self._stderr_received)
        self._how = "exited"
        self._hang_up = asyncio.Event()
        self._stdout_ended = asyncio.Event()

    def start(self, receiver: Receiver, max_frame: int) -> None:
        super().start(receiver, max_frame)
        self._watchers = [asyncio.create_task(job()) for job in (self._await_exit, self._report)]

    def pause_reading(self) -> None:
        if not self._hang_up.is_set():
            super().pause_reading()

    async def close(self) -> None:
        for watcher in self._watchers:
            watcher.cancel()
        try:
            # Reading goes on meanwhile, so that an agent with more to say can finish and leave.
            await self._writer.close(_LAST_WORDS)
            await self._process.wait(_EXIT_TIMEOUT)
        finally:
            self.reader.close()
            self._stderr_reader.close()
            await self._process.stop(_KILL_GRACE)

    def take_stderr(self) -> str:
        """Return the end of what the agent has written there since the last call."""
        tail, self._stderr = self._stderr, b""
        return tail.decode(errors="replace").strip()

    def _stderr_received(self, data: bytes) -> None:
        self._stderr = (self._stderr + data[-STDERR_TAIL:])[-STDERR_TAIL:]
        if not data:
            self._stderr_ended.set()
        elif self._on_stderr:
            self._on_stderr(data)
        elif logger.isEnabledFor(logging.DEBUG):
            logger.debug("%r", data.decode(errors="replace"))

    def _data_received(self, data: bytes) -> None:
        super()._data_received(data)
        if not data:
            self._stdout_ended.set()

    def _hung_up(self, how: str) -> None:
        self._how = how
        self._hang_up.set()

    async def _await_exit(self) -> None:
        await self._process.wait()
        self._hang_up.set()  # a child of the agent may still hold its stdout open

    async def _report(self) -> None:
        await self._hang_up.wait()
        self.resume_reading()  # what is left fits in the pipe, and belongs ahead of the end
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_WORDS):
                await self._stdout_ended.wait()
                await self._process.wait()
                await self._stderr_ended.wait()
        status = self._process.returncode
        reason = f"The agent {self._name} {self._how if status is None else describe_exit(status)}"
        if stderr := self.take_stderr():
            reason += f". Its stderr ended with:\n{stderr}"
        self._end(ConnectionClosed(reason))


def _shown(command: Command) -> str:
    """Name a command by its first words. Options are left out, because they can hold keys."""
    words = [os.fspath(word) for word in command[:3]]
    first_option = next((at for at, word in enumerate(words) if word.startswith("-")), None)
    return f"`{command_line(words[:first_option])}`"
