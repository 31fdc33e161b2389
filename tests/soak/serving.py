"""A real `antiphon serve` of the demo agent, which must log no failure."""

import asyncio
import os
import sys
from contextlib import asynccontextmanager
from types import SimpleNamespace

from tests.support.command import DEMO_AGENT
from tests.support.serving import TOKEN

BACKENDS = {"app": ["--app", "antiphon.demo.agent:agent"], "relay": ["--", *DEMO_AGENT]}


@asynccontextmanager
async def serving(backend, root):
    options = ["--port", "0", "--root", root, "--store", root / "sessions.db", "--grace", "0"]
    with open(root / "stderr", "w+") as errors:
        process = await asyncio.create_subprocess_exec(
            *[sys.executable, "-m", "tests.soak.watched", "serve", *options, *BACKENDS[backend]],
            stdout=asyncio.subprocess.PIPE,
            stderr=errors,
            env=os.environ | {"ANTIPHON_TOKEN": TOKEN},
            limit=1 << 20,
        )
        try:
            url = (await process.stdout.readline()).decode()
            yield SimpleNamespace(url=url, root=root, process=process)
        finally:
            process.terminate()
            await process.communicate()
    written = (root / "stderr").read_text()
    assert all(line.startswith("Dropped a message") for line in written.splitlines()), written
