"""A child process with all that it starts: a process group, or on Windows a job.

`Tree.OPTIONS` go to the child's `Popen`. They also keep a terminal's Ctrl-C from reaching it.
"""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from psutil import Process

if sys.platform == "win32":
    import ctypes
    import weakref

    _SUSPENDED = 0x4  # until it is in the job, so that it starts nothing outside
    _SET_QUOTA_AND_TERMINATE = 0x101

    class Tree:
        """Windows cannot ask a process to end, and forgets the children of one that has."""

        OPTIONS: ClassVar[dict[str, Any]] = {
            "creationflags": subprocess.CREATE_NEW_PROCESS_GROUP | _SUSPENDED
        }

        def __init__(self, root: subprocess.Popen[bytes]) -> None:
            import psutil

            kernel = ctypes.windll.kernel32
            self._root = root
            self._job = kernel.CreateJobObjectW(None, None)
            weakref.finalize(self, kernel.CloseHandle, self._job)
            handle = kernel.OpenProcess(_SET_QUOTA_AND_TERMINATE, False, root.pid)
            kernel.AssignProcessToJobObject(self._job, handle)
            kernel.CloseHandle(handle)
            psutil.Process(root.pid).resume()

        def kill(self) -> None:
            ctypes.windll.kernel32.TerminateJobObject(self._job, 1)
            self._root.kill()  # in case a sandbox allows no job

        terminate = kill

        def lives(self) -> bool:
            return False

else:

    class Tree:
        """Each process gets a signal once, since many take a second one as an order to hurry."""

        OPTIONS: ClassVar[dict[str, Any]] = {"start_new_session": True}

        def __init__(self, root: subprocess.Popen[bytes]) -> None:
            self._root = root
            self._strays: list[Process] = []  # descendants that have left the group

        def terminate(self) -> None:
            if self._root.returncode is None:
                self._find_strays()
            self._send(signal.SIGTERM)

        def kill(self) -> None:
            self._send(signal.SIGKILL)

        def lives(self) -> bool:
            return self._send(0)

        def _find_strays(self) -> None:
            import psutil

            with suppress(psutil.Error):
                family = psutil.Process(self._root.pid).children(recursive=True)
                self._strays = [each for each in family if _group_of(each.pid) != self._root.pid]

        def _send(self, number: int) -> bool:
            """Return whether any process got the signal."""
            reached = False
            # Once the root and its group are gone, its id may be given to a stranger.
            if self._root.returncode is None or _group_of(self._root.pid) is None:
                with suppress(ProcessLookupError, PermissionError):  # macOS refuses for zombies
                    os.killpg(self._root.pid, number)
                    reached = True
            for stray in self._strays:
                import psutil

                with suppress(psutil.Error):
                    stray.send_signal(number)
                    reached = True
            return reached

    def _group_of(pid: int) -> int | None:
        with suppress(OSError):
            return os.getpgid(pid)
        return None
