"""The client's machine as a v1 agent may use it: only what was offered, and only in the roots."""

from __future__ import annotations

import asyncio
import io
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import IO, Final

from antiphon.client.terminals import Terminals
from antiphon.protocol import v1
from antiphon.protocol.call import Call
from antiphon.protocol.errors import INTERNAL_ERROR, NOT_FOUND, RequestError
from antiphon.roots import confine
from antiphon.rpc.tasks import Tasks
from antiphon.v1.offer import Serving
from antiphon.v1.up import Scope

MAX_PEEK: Final = 4 * 1024 * 1024
MAX_READ: Final = 32 * 1024 * 1024  # characters in one answer

# No link is followed that appeared after the check, and a FIFO does not block.
_SAFE_OPEN: Final = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)


class LocalWorkspace:
    def __init__(self, serving: Serving) -> None:
        self.serving = serving
        self._tasks = Tasks()
        self._terminals = Terminals(self._tasks)
        self._one_at_a_time = asyncio.Lock()  # so that a read sees the write sent before it
        self.stop = self._terminals.stop

    def peek(self, path: str, roots: Sequence[str]) -> str | None:
        with suppress(RequestError):
            return _read(confined(path, roots), 0, None, MAX_PEEK)
        return None

    def serve(self, call: Call, scope: Scope) -> None:
        request = call.params
        if isinstance(request, v1.ReadTextFileRequest | v1.WriteTextFileRequest):
            self._tasks.answer(call, self._use_file(request, scope.roots), stoppable=False)
        elif isinstance(request, v1.CreateTerminalRequest):
            cwd = confined(request.cwd or scope.roots[0], scope.roots)
            with _explained(request.command):
                call.finish(self._terminals.create(request, cwd, scope))
        else:
            self._tasks.answer(call, self._terminals.use(request, scope))

    async def close(self) -> None:
        await self._terminals.close()
        await self._tasks.close()

    async def _use_file(
        self, request: v1.ReadTextFileRequest | v1.WriteTextFileRequest, roots: Sequence[str]
    ) -> v1.ReadTextFileResponse | v1.Empty:
        async with self._one_at_a_time:
            path = confined(request.path, roots)
            if isinstance(request, v1.WriteTextFileRequest):
                await asyncio.to_thread(_write, path, request.content)
                return v1.Empty()
            start = max((request.line or 1) - 1, 0)
            stop = start + request.limit if isinstance(request.limit, int) else None
            return v1.ReadTextFileResponse(await asyncio.to_thread(_read, path, start, stop))


def confined(path: str, roots: Sequence[str]) -> Path:
    """Return `path` with its links resolved, if that lies within one of `roots` (SEC-3)."""
    if not os.path.isabs(path) or "\0" in path:
        raise RequestError.invalid_params(f"expected an absolute path, got {path[:200]!r}")
    try:
        return confine(os.path.realpath(path), roots)
    except PermissionError:
        problem = f"{path[:200]!r} is outside the session's folders"
        raise RequestError.invalid_params(problem) from None


def _read(path: Path, start: int, stop: int | None, limit: int = MAX_READ) -> str:
    with _explained(path), _regular_file(path, "r") as file:
        whole = not start and stop is None
        text = file.read(limit + 1) if whole else _joined(islice(file, start, stop), limit)
    if len(text) > limit:
        raise RequestError(INTERNAL_ERROR, f"{path} has over {limit} characters; read a part")
    return text


def _joined(lines: Iterator[str], limit: int) -> str:
    """Stop as soon as the text is past `limit`, however much of the file was asked for."""
    text = io.StringIO(newline="")
    for line in lines:
        text.write(line)
        if text.tell() > limit:
            break
    return text.getvalue()


def _write(path: Path, text: str) -> None:
    with _explained(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with _regular_file(path, "w") as file:
            file.write(text)


@contextmanager
def _regular_file(path: Path, mode: str) -> Iterator[IO[str]]:
    def opener(name: str, flags: int) -> int:
        return os.open(name, flags | _SAFE_OPEN, 0o666)

    with open(path, mode, encoding="utf-8", newline="", opener=opener) as file:
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            raise RequestError.invalid_params(f"{path} is not a regular file")
        yield file


@contextmanager
def _explained(subject: object) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError:
        raise RequestError(INTERNAL_ERROR, f"{subject} is not UTF-8 text") from None
    except OSError as error:
        code = NOT_FOUND if isinstance(error, FileNotFoundError) else INTERNAL_ERROR
        raise RequestError(code, f"{error.strerror}: {error.filename or subject}") from None
