"""Small things that tests of agents keep needing."""

import asyncio
import textwrap
from contextlib import asynccontextmanager

import psutil

from tests.support.wire import wire_to


async def forever():
    await asyncio.Event().wait()


async def first(updates, kind, **fields):
    """Read on until an update of this class has these attributes, and return it."""
    async for update in updates:
        if isinstance(update, kind) and all(getattr(update, k) == v for k, v in fields.items()):
            return update
    raise AssertionError(f"the updates ended without {kind.__name__} {fields}")


@asynccontextmanager
async def wire_session(agent, cwd, **capabilities):
    """A `WireClient` with a new session, and nothing seen yet."""
    async with wire_to(agent) as wire:
        await wire.initialize(**capabilities)
        await wire.new_session(cwd)
        wire.seen.clear()
        yield wire


def agent_script(folder, handler, setup="", options='store=":memory:"'):
    """Write an agent whose prompt handler has the body `handler`, and return the file's path."""
    path = folder / "agent.py"
    path.write_text(
        "import asyncio, os, subprocess, sys, time\nimport antiphon\n"
        f"agent = antiphon.Agent('script', {options})\n{textwrap.dedent(setup)}\n"
        "@agent.on_prompt\nasync def reply(turn):\n"
        f"{textwrap.indent(textwrap.dedent(handler), '    ')}\nagent.run()\n",
        encoding="utf-8",
    )
    return str(path)


async def gone(*pids):
    """Wait until none of these processes runs. A zombie that awaits its reaper runs no more."""

    def running(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    async with asyncio.timeout(10):
        while any(map(running, pids)):
            await asyncio.sleep(0.01)
