"""Keeps other processes aware that we have a SQLite file open.

POSIX drops all of a process's locks on a file when any of its code closes that file, as an agent's
tool does that searches the user's folders. The next process to leave would then take itself for the
last, and delete the write-ahead log under us. Linux has locks that stay, so we repeat SQLite's.
"""

from __future__ import annotations

import os
import struct
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from sqlite3 import Connection
from typing import Final

# The start and length of the read lock that every open connection has, by the file's suffix.
_IN_USE: Final = {"": (0x40000002, 510), "-shm": (128, 1)}
_F_OFD_SETLK: Final = 37  # a Python built against old headers, such as conda's, lacks the name


@contextmanager
def kept_open(db: Connection, path: Path) -> Iterator[None]:
    """Repeat the locks of `db`, which has read its file, and close it in the end."""
    # Unlock before SQLite closes, so that it can tidy up, but close after, which drops its locks.
    with ExitStack() as files, closing(db), ExitStack() as locks:
        if sys.platform == "linux":
            import fcntl

            def lock(fd: int, kind: int, span: tuple[int, int]) -> None:
                with suppress(OSError):  # not every sandbox has them
                    fcntl.fcntl(fd, _F_OFD_SETLK, struct.pack("hhqqi", kind, 0, *span, 0))

            for suffix, span in _IN_USE.items():
                fd = os.open(f"{path}{suffix}", os.O_RDONLY)
                files.callback(os.close, fd)
                lock(fd, fcntl.F_RDLCK, span)
                locks.callback(lock, fd, fcntl.F_UNLCK, span)
        yield
