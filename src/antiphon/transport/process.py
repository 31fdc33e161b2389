"""A child process and its whole tree, on any event loop and platform.

asyncio's own subprocesses are missing from the Windows selector loop, so this uses `Popen`.
"""

from __future__ import annotations

import asyncio
import errno
import os
import re
import shlex
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any, TypeAlias

from antiphon.protocol.errors import InvalidValue
from antiphon.transport.pipe_reader import post
from antiphon.transport.tree import Tree

Command: TypeAlias = Sequence[str | os.PathLike[str]]
Environment: TypeAlias = Mapping[str, str | None]
Folder: TypeAlias = str | os.PathLike[str] | None

WINDOWS = sys.platform == "win32"


def environment(changes: Environment | None = None, *, inherit: bool = True) -> dict[str, str]:
    """Return a child's variables: ours, with `changes` on top, where None removes one."""
    ours: Environment = os.environ if inherit else {}
    if WINDOWS:  # where names have no case, and few programs start without SYSTEMROOT
        ours = {"SYSTEMROOT": os.environ.get("SYSTEMROOT"), **ours}
        changes = {name.upper(): value for name, value in (changes or {}).items()}
    # With the server's token, an agent could approve its own requests.
    merged = {**ours, **(changes or {}), "ANTIPHON_TOKEN": None}
    return {name: _text(value, "env", name) for name, value in merged.items() if value is not None}


def _text(value: object, *field: str | int) -> str:
    if not isinstance(value, str | os.PathLike):
        raise InvalidValue(f"expected text or a path, got {type(value).__name__}", *field)
    return os.fspath(value)


def command_line(command: Command) -> str:
    """Return `command` as a user would type it. It is only ever shown, never run."""
    return shlex.join([os.fspath(word) for word in command])


def launchable(command: Command, env: Mapping[str, str], cwd: Folder = None) -> list[str] | str:
    """Return what to give `Popen` so that the program is found and gets its arguments unchanged."""
    if isinstance(command, str | os.PathLike) or not command:
        raise InvalidValue(
            "expected a list such as ['program', 'argument']; no shell is used", "command"
        )
    words = [_text(word, "command", index) for index, word in enumerate(command)]
    if any("\0" in text for text in (*words, *env, *env.values())):
        raise InvalidValue("neither it nor its variables can hold a null character", "command")
    if any("=" in name[1:] for name in env):  # Windows has names such as `=C:`
        raise InvalidValue("a variable's name cannot hold `=`", "env")
    if found := find_program(words[0], env, cwd):
        words[0] = found
    elif not os.path.dirname(words[0]):
        raise FileNotFoundError(errno.ENOENT, "No such program on PATH", words[0])
    name = os.path.basename(words[0]).lower()
    if WINDOWS and name.endswith((".cmd", ".bat")):
        return batch_command_line(words)
    if WINDOWS and name == "cmd.exe" and words[1:-1] == ["/c"]:  # it reads no \" as a quote
        return f'"{words[0]}" /d /s /c "{words[-1]}"'
    return words


def find_program(name: str, env: Mapping[str, str], cwd: Folder) -> str | None:
    """Return the file that `name` means to a child in `cwd`.

    `shutil.which` starts from our folder, and on Windows prefers what lies there to the PATH.
    """
    folders = [""] if os.path.dirname(name) else os.get_exec_path(env if "PATH" in env else None)
    suffixes = [""]
    if WINDOWS:
        known = env.get("PATHEXT", ".COM;.EXE;.BAT;.CMD").lower().replace(";", " ").split()
        suffixes = [""] if name.lower().endswith(tuple(known)) else known
        folders = [folder.strip('"') for folder in folders if folder or os.path.dirname(name)]
    for folder, suffix in product(folders, suffixes):
        path = Path(cwd or "", folder, name + suffix).absolute()
        if os.path.isfile(path) and os.access(path, os.X_OK):
            return str(path)
    return None


def batch_command_line(words: Sequence[str]) -> str:
    """Quote a call of a batch file, such as `npx.cmd`, so that cmd.exe interprets none of it."""
    if any(re.search("[\r\n\0]", word) for word in words):
        raise InvalidValue("a batch file cannot take an argument with a line break", "command")

    def quoted(word: str) -> str:
        word = re.sub(r'(\\+)(?="|\Z)', r"\1\1", word).replace('"', '""')
        return '"' + word.replace("%", "%%cd:~,%") + '"'  # an empty expansion breaks up %NAME%

    shell = os.environ.get("COMSPEC", "cmd.exe")  # a bare name is sought in the current folder too
    return f'{subprocess.list2cmdline([shell])} /e:on /v:off /d /c "{" ".join(map(quoted, words))}"'


class Process:
    """`streams` are `Popen`'s `stdin`, `stdout` and `stderr`."""

    def __init__(
        self, command: Command, *, cwd: Folder, env: Mapping[str, str], **streams: Any
    ) -> None:
        words = launchable(command, env, cwd)
        self._popen = subprocess.Popen(words, cwd=cwd, env=env, **Tree.OPTIONS, **streams)
        self._tree = Tree(self._popen)
        self.pid = self._popen.pid
        self.kill = self._tree.kill
        self._exited = asyncio.Event()
        loop = asyncio.get_running_loop()
        threading.Thread(target=self._reap, args=(loop,), name="antiphon-reap", daemon=True).start()

    @property
    def returncode(self) -> int | None:
        """The exit status, which is negative for a signal, or None while the process runs."""
        return self._popen.returncode

    async def wait(self, timeout: float | None = None) -> int | None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._exited.wait()
        return self.returncode

    async def stop(self, grace: float) -> None:
        """End the tree: ask, and after `grace` seconds kill. Cancelling this kills at once."""
        try:
            self._tree.terminate()
            with suppress(TimeoutError):
                async with asyncio.timeout(grace):
                    await self._exited.wait()
                    while self._tree.lives():  # a wrapper is gone before what it wraps
                        await asyncio.sleep(0.01)
        finally:
            self.kill()
        await self.wait(grace)

    def _reap(self, loop: asyncio.AbstractEventLoop) -> None:
        self._popen.wait()
        post(loop, self._exited.set)


def describe_exit(returncode: int) -> str:
    if returncode >= 0:
        return f"exited with status {returncode}"
    return f"was ended by {signal_name(-returncode)}"


def signal_name(number: int) -> str:
    return signal.Signals(number).name if number in set(signal.Signals) else f"signal {number}"
