"""Short names for agents: the well-known ones, and those in the user's `agents.toml`."""

from __future__ import annotations

import os
import shutil
import sys
from pathlib import Path
from typing import Annotated, Final

import msgspec
from platformdirs import user_config_path

from antiphon.console.files import read_toml
from antiphon.protocol.errors import AntiphonError, InvalidValue


class NamedAgent(msgspec.Struct, forbid_unknown_fields=True):
    command: Annotated[list[str], msgspec.Meta(min_length=1)]
    env: dict[str, str] = {}
    install: str = ""  # how to get the program; shown, never run

    @property
    def program(self) -> str:
        return os.path.expanduser(self.command[0])


def _npm(package: str, *command: str) -> NamedAgent:
    return NamedAgent(list(command), install=f"npm install -g {package}")


# Each is the program that the user installed. `npx` would fetch and run one unasked.
WELL_KNOWN: Final = {
    "claude": _npm("@agentclientprotocol/claude-agent-acp", "claude-agent-acp"),
    "codex": _npm("@agentclientprotocol/codex-acp", "codex-acp"),
    "copilot": NamedAgent(["copilot", "--acp", "--stdio"]),
    "cursor": NamedAgent(["cursor-agent", "acp"]),
    "demo": NamedAgent([sys.executable, "-m", "antiphon", "demo-agent"]),
    "fast-agent": NamedAgent(["fast-agent", "acp"], install="uv tool install fast-agent-mcp"),
    "gemini": _npm("@google/gemini-cli", "gemini", "--acp"),
    "goose": NamedAgent(["goose", "acp"]),
    "kimi": NamedAgent(["kimi", "acp"]),
    "opencode": _npm("opencode-ai", "opencode", "acp"),
    "qwen": NamedAgent(["qwen", "--acp"]),
}


def config_path() -> Path:
    return user_config_path("antiphon", appauthor=False) / "agents.toml"


def named_agents() -> dict[str, NamedAgent]:
    """Return every agent by its name. One of the user's replaces a well-known one."""
    path, agents = config_path(), dict(WELL_KNOWN)
    for name, table in read_toml(path).items() if path.exists() else ():
        try:
            agents[name] = msgspec.convert(table, NamedAgent)
        except msgspec.ValidationError as error:
            example = 'An entry is [name], then command = ["program", "argument"]'
            problem = str(error).replace("$.", "")
            raise InvalidValue(f"{path}, [{name}]: {problem}. {example}") from None
    return agents


def prepare(name: str) -> list[str]:
    """Return an agent's command, having put its variables where it will inherit them."""
    agents = named_agents()
    if name not in agents:
        from difflib import get_close_matches

        near = get_close_matches(name.lower(), agents, 1)
        advice = f"Did you mean {near[0]!r}?" if near else f"There are {', '.join(sorted(agents))}."
        raise InvalidValue(f"No agent is called {name!r}. {advice} Add yours to {config_path()}")
    agent = agents[name]
    try:
        os.environ.update(agent.env)
    except (ValueError, OSError) as error:
        raise InvalidValue(f"{config_path()}, [{name}]: env: {error}") from None
    if not shutil.which(agent.program):
        advice = f" Install it with: {agent.install}" if agent.install else ""
        raise AntiphonError(f"Cannot start {name}: the program {agent.program} is missing.{advice}")
    return [os.path.expanduser(word) for word in agent.command]
