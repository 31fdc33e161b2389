"""`antiphon serve`: a server in the foreground, from its printed link until a signal stops it."""

from __future__ import annotations

import asyncio
import os
import re
import signal
import sys
from importlib import import_module
from typing import TextIO

from antiphon.agent.app import Agent
from antiphon.console.output import remark
from antiphon.host.host import Host
from antiphon.protocol.errors import InvalidValue
from antiphon.racing import until_first
from antiphon.relay import relay_host
from antiphon.server import Server, page
from antiphon.transport.process import launchable


def host_of_command(command: list[str], store: str | None, offer_v2: bool | None) -> Host:
    launchable(command, os.environ)  # or only the first client would hear of a wrong name
    return relay_host(command, store=store, shared=True, offer_v2=offer_v2)


def host_of_app(name: str, store: str | None) -> Host:
    """A failure within the module keeps its traceback, since its author needs the line."""
    module_name, _, attribute = name.partition(":")
    if not attribute or not re.fullmatch(r"\w[\w.-]*(?<!\.py)", module_name):
        problem = f"expected MODULE:NAME, such as mine:agent for `agent` in mine.py, got {name!r}"
        raise InvalidValue(problem, "--app")
    sys.path.insert(0, os.getcwd())
    # A module that ends in `agent.run()` would serve our stdin, and its import never return.
    Agent.run = lambda self: None  # type: ignore[method-assign]
    try:
        module = import_module(module_name)
    except ModuleNotFoundError as error:
        raise InvalidValue(str(error), "--app") from error
    agent = getattr(module, attribute, None)
    if not isinstance(agent, Agent):
        raise InvalidValue(f"{module_name} has no antiphon.Agent named {attribute!r}", "--app")
    host = agent.host(store)
    os.environ.pop("ANTIPHON_STORE", None)  # a tool has no business in it
    return host


async def run_server(
    server: Server, stdout: TextIO, grace: float, *, conceal: bool, exposed: bool
) -> None:
    """Print the page's link. At a signal, give turns `grace` seconds to end, or until another."""
    access = server.app.access
    _allow_many_sockets()
    async with server:
        signalled = _signals()
        print(page.address(server.url, access.token, conceal=conceal), file=stdout, flush=True)
        if exposed:
            remark("antiphon: without TLS, the network can read the token")
        await signalled.get()
        if access.host.busy:
            remark(f"antiphon: turns get {grace:g} s to end. Ctrl-C stops them at once.")
        await until_first(access.host.finish_turns(), signalled.get(), asyncio.sleep(grace))


def _allow_many_sockets() -> None:
    """The usual limit of 1,024 or 256 open files would be met long before ours on connections."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < 8192:
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard if 0 <= hard < 8192 else 8192, hard))


def _signals() -> asyncio.Queue[int]:
    """Return a queue of the signals that ask for a stop, which from now on do nothing else."""
    received: asyncio.Queue[int] = asyncio.Queue()
    loop = asyncio.get_running_loop()
    for number in signal.SIGINT, signal.SIGTERM:
        if sys.platform == "win32":
            signal.signal(number, lambda n, _: loop.call_soon_threadsafe(received.put_nowait, n))
        else:
            loop.add_signal_handler(number, received.put_nowait, number)
    # Dying with the terminal would orphan the tools. Under nohup, the signal stays ignored.
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        loop.add_signal_handler(signal.SIGHUP, received.put_nowait, signal.SIGHUP)
    return received
