"""The contestants: for each, a client program, an agent program and how they meet."""

from __future__ import annotations

import asyncio
import os
import shutil
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import urlsplit

ROOT = Path(__file__).parent.parent
HAS_NODE = bool(shutil.which("node")) and (ROOT / "node_modules/ws").is_dir()
ANTIPHON = str(Path(sys.executable).with_name("antiphon"))


@dataclass(frozen=True, eq=False)
class Side:
    """The client is run with the agent's command, or its URL, as further arguments."""

    label: str
    client: Sequence[str]
    agent: Sequence[str]
    version: int = 2
    env: Mapping[str, str] = field(default_factory=dict)  # `{scratch}` is an empty folder
    scheme: str = ""  # "ws" or "http" if the agent is a server that first prints its URL
    warm_up_seconds: float = 0

    def using(self, label: str, **env: str) -> Side:
        return replace(self, label=label, env={**self.env, **env})

    def over(self, scheme: str, server: Sequence[str] = ()) -> Side:
        """Return this side on the network. The SDKs' agents are their own servers."""
        agent = server or [*self.agent, "--listen"]
        return replace(
            self.using(self.label, ANTIPHON_TOKEN="loopback"), agent=agent, scheme=scheme
        )


def python(module: str, *args: str) -> list[str]:
    return [sys.executable, "-m", module, *args]


def typescript_sdk(version: int) -> Side:
    client, agent = (
        ["node", str(ROOT / f"benchmarks/typescript_sdk/{program}.mjs"), str(version)]
        for program in ("client", "agent")
    )
    # Node takes thousands of turns to compile the SDK's hot paths.
    return Side(f"TypeScript v{version}", client, agent, version, warm_up_seconds=3)


def python_sdk(version: int) -> Side:
    client = python("benchmarks.python_sdk.client", str(version))
    agent = python(f"benchmarks.python_sdk.agent_v{version}")
    return Side(f"Python v{version}", client, agent, version)


V2_PEERS = [typescript_sdk(2), python_sdk(2)] if HAS_NODE else [python_sdk(2)]
V1_PEERS = [typescript_sdk(1), python_sdk(1)] if HAS_NODE else [python_sdk(1)]
PEERS = V2_PEERS + V1_PEERS

OURS = Side(
    "Antiphon",
    python("benchmarks.ours.client", "2"),
    python("benchmarks.ours.agent"),
    env={"ANTIPHON_STORE": ":memory:"},
)
ON_SQLITE = OURS.using("Antiphon on SQLite", ANTIPHON_STORE="{scratch}/sessions.db")
V1_AGENT = OURS.using("Antiphon with a v1 agent", ANTIPHON_V2="0")
V1_CLIENT = replace(
    OURS, label="Antiphon with a v1 client", client=python("benchmarks.ours.client", "1")
)
SYNC = replace(OURS, label="sync", client=python("benchmarks.ours.sync_client"))


def bridged(label: str, flag: str) -> Side:
    """The bridge keeps its log in SQLite, and the agent behind it keeps none."""
    agent = [ANTIPHON, "bridge", flag, "--", "env", "ANTIPHON_STORE=:memory:", *OURS.agent]
    return replace(ON_SQLITE, label=label, agent=agent)


BRIDGED = bridged("Antiphon through the bridge", "--v2")
BRIDGED_V1 = bridged("Antiphon through the bridge to a v1 agent", "--no-v2")
SERVED = OURS.over("ws", [ANTIPHON, "serve", "--port", "0", "--app", "benchmarks.ours.agent:agent"])


def environ(env: Mapping[str, str]) -> dict[str, str]:
    """Return this process's environment, with `env` in place of the user's own settings."""
    return {name: value for name, value in os.environ.items() if "ANTIPHON_" not in name} | dict(
        env
    )


@asynccontextmanager
async def running(
    command: Sequence[str], env: Mapping[str, str], *, server: bool = False
) -> AsyncIterator[asyncio.subprocess.Process]:
    """Run a program on pipes. It is asked to end by the end of its input, or by a signal."""
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *command, stdin=pipe, stdout=pipe, cwd=ROOT, env=environ(env)
    )
    try:
        yield process
    finally:
        assert process.stdin
        process.stdin.close()
        with suppress(ProcessLookupError):
            if server:
                process.terminate()
        try:
            await asyncio.wait_for(process.communicate(), 10)
        except TimeoutError:
            process.kill()
            await process.wait()


async def read_line(process: asyncio.subprocess.Process) -> str:
    assert process.stdout
    line = await asyncio.wait_for(process.stdout.readline(), 300)
    if not line:
        raise ChildProcessError(f"a program exited with status {await process.wait()}")
    return line.decode()


async def url_of(server: asyncio.subprocess.Process, scheme: str) -> str:
    """Return the endpoint of a server whose first line of output is one of its URLs."""
    return f"{scheme}://127.0.0.1:{urlsplit(await read_line(server)).port}/acp"
