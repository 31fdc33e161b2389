"""Shorthands for store tests, and another process that uses a store."""

import asyncio
import subprocess
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from antiphon.protocol.errors import StoreError
from antiphon.store import SessionRecord

RECORD = SessionRecord("s", "/project", 1.0)

# Runs each line of stdin as an awaited expression, and prints its value or its error's class.
_PROGRAM = """
import asyncio, os, sys, time
from antiphon.store import *
from antiphon.store.{module} import *

async def main():
    scope = globals() | {{"store": {store}}}
    while line := await asyncio.to_thread(sys.stdin.readline):
        try:
            scope["result"] = eval(line, scope)
            if asyncio.iscoroutine(scope["result"]):
                scope["result"] = await scope["result"]
            print(repr(scope["result"]), flush=True)
        except Exception as error:
            print(type(error).__name__, flush=True)
    await scope["store"].close()

asyncio.run(main())
"""


class Rival:
    def __init__(self, process):
        self.process = process

    def send(self, expression):
        self.process.stdin.write(expression.encode() + b"\n")

    async def answer(self):
        return (await self.process.stdout.readline()).decode().strip()

    async def ask(self, expression):
        self.send(expression)
        return await self.answer()

    async def create(self, session_id="s"):
        """Leave the new session's claim in `claim`."""
        assert "Claim(" in await self.ask(f"store.create(SessionRecord({session_id!r}, '/', 1))")
        await self.ask("(claim := result)")


@asynccontextmanager
async def rival(setting, lease=10):
    if "://" in str(setting):
        program = _PROGRAM.format(module="postgres", store=f"PostgresStore({setting!r}, {lease=})")
    else:
        program = _PROGRAM.format(module="sqlite", store=f"SqliteStore({str(setting)!r})")
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", program, stdin=pipe, stdout=pipe
    )
    try:
        yield Rival(process)
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.communicate(b"")


async def eventually(attempt):
    """Await `attempt()` until it returns something true, through any `StoreError`."""
    async with asyncio.timeout(30):
        while True:
            with suppress(StoreError):
                if result := await attempt():
                    return result
            await asyncio.sleep(0.02)


def bytes_on_disk(path):
    """Return a SQLite file with its WAL. Reading it here would drop this process's locks on it."""
    files = [each for each in (Path(path), Path(f"{path}-wal")) if each.exists()]
    return subprocess.run(["cat", *files], capture_output=True, check=True).stdout
