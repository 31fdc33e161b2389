"""A child process and its whole tree, on any event loop and platform.

asyncio's own subprocesses are missing from the Windows selector loop, so this uses `Popen`.
"""

from __future__ import annotations

import asyncio
import errno
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

from antiphon.protocol.errors import InvalidValue
from antiphon.transport.pipe_reader import post

Command: TypeAlias = Sequence[str | os.PathLike[str]]
Environment: TypeAlias = Mapping[str, str | None]


def environment(changes: Environment | None = None, *, inherit: bool = True) -> dict[str, str]:
    """Return a child's variables: ours, with `changes` on top, where None removes one."""
    # With the server's token, an agent could approve its own requests.
    merged = {**(os.environ if inherit else {}), **(changes or {}), "ANTIPHON_TOKEN": None}
    return {name: value for name, value in merged.items() if value is not None}


def command_line(command: Command) -> str:
    """Return `command` as a user would type it. It is only ever shown, never run."""
    return shlex.join([os.fspath(word) for word in command])


def launchable(command: Command, env: Mapping[str, str]) -> list[str] | str:
    """Return what to give `Popen` so that the program is found and gets its arguments unchanged."""
    if isinstance(command, str) or not command:
        raise InvalidValue("expected a list such as ['npx', 'agent']; no shell is used", "command")
    words = [os.fspath(word) for word in command]
    if any("\0" in text for text in (*words, *env, *env.values())):
        raise InvalidValue("neither it nor its variables can hold a null character", "command")
    if any("=" in name[1:] for name in env):  # Windows has names such as `=C:`
        raise InvalidValue("a variable's name cannot hold `=`", "env")
    if not os.path.dirname(words[0]):
        found = shutil.which(words[0], path=env.get("PATH"))
        if not found:
            raise FileNotFoundError(errno.ENOENT, "No such program on PATH", words[0])
        words[0] = os.path.abspath(found)
    if sys.platform == "win32" and words[0].lower().endswith((".cmd", ".bat")):
        return batch_command_line(words)
    return words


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
    """A child in a group of its own, so that a terminal's Ctrl-C reaches only us.

    `streams` are `Popen`'s `stdin`, `stdout` and `stderr`.
    """

    def __init__(
        self,
        command: Command,
        *,
        cwd: str | os.PathLike[str] | None,
        env: Mapping[str, str],
        **streams: Any,
    ) -> None:
        self._popen = subprocess.Popen(
            launchable(command, env),
            cwd=cwd,
            env=env,
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            **streams,
        )
        self._exited = asyncio.Event()
        loop = asyncio.get_running_loop()
        threading.Thread(target=self._reap, args=(loop,), name="antiphon-reap", daemon=True).start()

    @property
    def pid(self) -> int:
        return self._popen.pid

    def kill(self) -> None:
        """End the process and its group at once."""
        self._signal([], "kill")
        self._popen.kill()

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
        tree = self._tree() if self.returncode is None else []
        try:
            self._signal(tree, "terminate")
            await self.wait(grace)
        finally:
            self._signal(tree, "kill")
        await self.wait(grace)

    def _tree(self) -> list[Any]:
        """List the process and its descendants, which may have left its group."""
        import psutil

        with suppress(psutil.Error):
            root = psutil.Process(self._popen.pid)
            return [root, *root.children(recursive=True)]
        return []

    def _signal(self, tree: list[Any], action: str) -> None:
        if sys.platform != "win32":  # the group also holds descendants whose parents are gone
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._popen.pid, signal.SIGKILL if action == "kill" else signal.SIGTERM)
        for process in tree:
            with suppress(sys.modules["psutil"].Error):
                getattr(process, action)()

    def _reap(self, loop: asyncio.AbstractEventLoop) -> None:
        self._popen.wait()
        post(loop, self._exited.set)


def describe_exit(returncode: int) -> str:
    if returncode >= 0:
        return f"exited with status {returncode}"
    return f"was ended by {signal_name(-returncode)}"


def signal_name(number: int) -> str:
    return signal.Signals(number).name if number in set(signal.Signals) else f"signal {number}"
