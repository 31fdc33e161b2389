"""Commands that a v1 agent has the client run. The application sees each as a v2 terminal."""

from __future__ import annotations

import asyncio
from codecs import getincrementaldecoder
from pathlib import Path
from typing import Any, Final

from msgspec import UNSET

from antiphon.protocol import v1, v2
from antiphon.protocol.binary import to_base64
from antiphon.protocol.errors import INTERNAL_ERROR, NOT_FOUND, RequestError
from antiphon.rpc.tasks import Tasks
from antiphon.session.ids import new_id
from antiphon.transport.command import RunningCommand
from antiphon.transport.process import WINDOWS, environment, find_program
from antiphon.v1.up import Scope

MAX_TERMINALS: Final = 256
MAX_OUTPUT: Final = 8 * 1024 * 1024  # bytes kept for the agent, and again for the application

_CONTINUATION_BYTES: Final = bytes(range(0x80, 0xC0))


class Terminal:
    def __init__(self, request: v1.CreateTerminalRequest, cwd: Path, scope: Scope) -> None:
        self.id = new_id()
        self.scope = scope
        self.exit: asyncio.Future[v1.TerminalExitStatus] = asyncio.Future()
        limit = request.output_byte_limit
        self._limit = min(limit, MAX_OUTPUT) if isinstance(limit, int) else MAX_OUTPUT
        self._tail = bytearray()
        self._total = 0
        env = {variable.name: variable.value for variable in request.env or ()}
        self._running = RunningCommand(self.id, _words(request, env, cwd), str(cwd), env)
        self.kill = self._running.stop
        scope.show(self._running.announcement)

    async def run(self) -> None:
        await self._running.pump(self._received)
        self.scope.show(self._running.farewell)
        status = self._running.exit_status
        self.exit.set_result(v1.TerminalExitStatus(status.exit_code, status.signal))

    def output(self) -> v1.TerminalOutputResponse:
        """The end of the output, cut between characters."""
        truncated, done = self._total > len(self._tail), self.exit.done()
        data = self._tail.lstrip(_CONTINUATION_BYTES) if truncated else self._tail
        text = getincrementaldecoder("utf-8")("replace").decode(data, done)
        return v1.TerminalOutputResponse(text, truncated, self.exit.result() if done else UNSET)

    async def _received(self, data: bytes) -> None:
        if shown := data[: max(MAX_OUTPUT - self._total, 0)]:
            if self._total + len(data) >= MAX_OUTPUT:
                shown += b"\n[The rest of the output is not shown]\n"
            self.scope.show(v2.TerminalOutputChunk(self.id, to_base64(shown)))
        self._total += len(data)
        self._tail += data
        del self._tail[: max(len(self._tail) - self._limit, 0)]


def _words(request: v1.CreateTerminalRequest, env: dict[str, str], cwd: Path) -> list[str]:
    """Editors run `command` in a shell, so some agents put a whole command line there."""
    line = request.command
    if request.args or line.split() == [line] or find_program(line, environment(env), cwd):
        return [line, *(request.args or ())]
    return ["cmd.exe", "/c", line] if WINDOWS else ["/bin/sh", "-c", line]


class Terminals:
    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._open: dict[str, Terminal] = {}

    def create(
        self, request: v1.CreateTerminalRequest, cwd: Path, scope: Scope
    ) -> v1.CreateTerminalResponse:
        if len(self._open) >= MAX_TERMINALS:
            problem = f"{MAX_TERMINALS} terminals are open, which is the limit; release some"
            raise RequestError(INTERNAL_ERROR, problem)
        terminal = Terminal(request, cwd, scope)
        self._open[terminal.id] = terminal
        self._tasks.spawn(terminal.run())
        return v1.CreateTerminalResponse(terminal.id)

    async def use(self, request: Any, scope: Scope) -> Any:
        terminal = self._open.get(request.terminal_id)
        if terminal is None or terminal.scope.session_id != scope.session_id:
            raise RequestError(NOT_FOUND, "Terminal not found", {"terminalId": request.terminal_id})
        if isinstance(request, v1.TerminalOutputRequest):
            return terminal.output()
        if isinstance(request, v1.WaitForTerminalExitRequest):
            status = await asyncio.shield(terminal.exit)
            return v1.WaitForTerminalExitResponse(status.exit_code, status.signal)
        if isinstance(request, v1.ReleaseTerminalRequest):
            del self._open[terminal.id]
        terminal.kill()
        await asyncio.shield(terminal.exit)
        return v1.Empty()

    def stop(self, session_id: str, *, release: bool) -> None:
        for terminal in list(self._open.values()):
            if terminal.scope.session_id == session_id:
                terminal.kill()
                if release:
                    del self._open[terminal.id]

    async def close(self) -> None:
        for terminal in self._open.values():
            terminal.kill()
        await self._tasks.wait()
