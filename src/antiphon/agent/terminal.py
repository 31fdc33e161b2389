"""A real process, streamed as a terminal."""

from __future__ import annotations

from typing import TYPE_CHECKING

from antiphon.agent.scope import Scope
from antiphon.protocol import v2
from antiphon.protocol.binary import to_base64
from antiphon.protocol.limits import MIB
from antiphon.session.content import PIECE_SIZE

if TYPE_CHECKING:
    from antiphon.transport.command import RunningCommand

MAX_OUTPUT = 256 * MIB  # a program that prints for ever must not take all memory, at both ends


class RunResult:
    """How a command ended. `returncode` is negative for a signal."""

    def __init__(self, returncode: int, data: bytes | bytearray) -> None:
        self.returncode = returncode
        self.data = data

    @property
    def output(self) -> str:
        """Its stdout and stderr, interleaved as they were written."""
        return self.data.decode(errors="replace")


async def stream(running: RunningCommand, scope: Scope) -> RunResult:
    room = MAX_OUTPUT

    async def send(data: bytes) -> None:
        nonlocal room
        if room < 0:
            return
        room -= len(data)
        if room < 0:
            data = data[:room] + f"\n[Output past {MAX_OUTPUT} bytes is not kept]\n".encode()
        for start in range(0, len(data), PIECE_SIZE):
            piece = memoryview(data)[start : start + PIECE_SIZE]
            await scope.send(v2.TerminalOutputChunk(running.id, to_base64(piece)))

    stoppers = scope.lane.worker.stoppers
    stoppers[running.id] = running.stop
    try:
        await running.pump(send)
    finally:
        stoppers.pop(running.id, None)
        scope.emit(running.farewell)
    await scope.hosted.published()
    return RunResult(running.returncode, scope.lane.state.terminals[running.id].output)
