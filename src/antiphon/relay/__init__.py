"""The host's second backend: a client of another agent, of either version."""

from __future__ import annotations

import os
from hashlib import sha256
from itertools import pairwise
from typing import Final

from antiphon.client.targets import Reachable
from antiphon.host.host import Host
from antiphon.protocol.limits import Limits
from antiphon.relay.backend import RelayBackend
from antiphon.relay.program import StderrEcho, TetheredProgram
from antiphon.relay.upstream import Launch
from antiphon.settings import v2_flag
from antiphon.store import StoreSetting, open_store
from antiphon.transport.process import Command, environment

__all__ = ["agent_environment", "relay_host", "store_name"]

_SCRIPTS: Final = (".py", ".js", ".mjs", ".cjs", ".ts", ".mts", ".jar", ".rb", ".sh")


def relay_host(
    target: Command | Reachable,
    *,
    store: StoreSetting = None,
    name: str | None = None,
    shared: bool = False,
    offer_v2: bool | None = None,
    limits: Limits | None = None,
) -> Host:
    """Return a host whose sessions are worked on by the agent `target`.

    Args:
        store: Where the sessions' logs are kept. By default `ANTIPHON_STORE`, or else a file.
        name: Names that file. By default each command has its own, and other targets have none.
        shared: Whether many clients come and go. The agent is then offered a fixed set of
            capabilities, and otherwise those of the one client.
        offer_v2: Whether to offer the agent v2. By default `ANTIPHON_V2`, or else no command is.
    """
    if not isinstance(target, Reachable):
        name = name or store_name(target)
        target = TetheredProgram(target, agent_environment(), None if shared else StderrEcho())
    if not (store or name or os.environ.get("ANTIPHON_STORE")):
        store = ":memory:"
    sessions, limits = open_store(store, name or ""), limits or Limits()
    offer_v2 = v2_flag(offer_v2, default=not isinstance(target, TetheredProgram))
    backend = RelayBackend(Launch(target, offer_v2, limits), sessions, shared=shared)
    return Host(backend, sessions, v2=v2_flag(None, default=True), limits=limits)


def agent_environment() -> dict[str, str]:
    """An agent built on Antiphon would otherwise open our store, and find its sessions claimed."""
    return environment({"ANTIPHON_STORE": None})


def store_name(command: Command) -> str:
    """Name a command's store without its arguments, which can hold keys."""
    # `uv run agent.py` is another agent in another folder.
    words = [
        os.path.abspath(word) if _is_script(word, before) else word
        for before, word in pairwise(["", *(os.fspath(word) for word in command)])
    ]
    program = "".join(filter(str.isalnum, os.path.basename(words[0]).lower())) if words else ""
    digest = sha256(os.fsencode("\0".join(words))).hexdigest()[:12]
    return f"bridge-{program[:24] or 'agent'}-{digest}"


def _is_script(word: str, before: str) -> bool:
    """An option's file may come and go, but a script can follow a flag: `python -u agent.py`."""
    return os.path.isfile(word) and (word.endswith(_SCRIPTS) or not before.startswith("-"))
