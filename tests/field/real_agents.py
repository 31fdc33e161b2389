"""Runs released agents, directly and behind the bridge, and prints a table of how they did.

    python -m tests.field.real_agents TOOL [NAME...]

`TOOL NAME --home FOLDER --log FILE` must run that agent on stdio, offline, against a scripted model
that knows the prompts `mock:…` and logs its requests. The names `acpx` and `toad` are clients.
"""

import asyncio
import os
import signal
import sys
import tempfile
import traceback
from pathlib import Path

from antiphon.check import Monitor
from antiphon.session.catch_up import catch_up_items
from tests.field import real_clients
from tests.field.drivers import Ours, TypeScript
from tests.support.agents import gone
from tests.support.command import ANTIPHON
from tests.support.conversations import Conversation

AGENTS = ["claude", "gemini", "opencode", "fast-agent"]
STEPS = ["tools", "cancel", "overlap", "replay", "restart", "rules"]
PATIENCE = 180


class Trial:
    """One session with one agent, over two processes of the client."""

    def __init__(self, tool, name, folder, bridged):
        self.results = {}
        self._bridged = bridged
        self._project, self._log, self._pid = (folder / n for n in ("project", "log", "pid"))
        self._project.mkdir()
        (self._project / "notes.txt").write_text("first line\nhello\nlast line\n")
        launch = 'cd "$0" && echo $$ > ../pid && exec "$@"'
        agent = ["sh", "-c", launch, self._project, tool, name]
        agent += ["--home", folder / "home", "--log", self._log]
        bridge = [*ANTIPHON, "bridge", "--v2", "--store", folder / "sessions.db", "--"]
        self._command = [*map(str, bridge + agent if bridged else agent)]

    async def run(self):
        driver = TypeScript if self._bridged else Ours
        Conversation.of_this_test.clear()
        async with driver.of(self._command) as self.client:
            self._id = await self.client.new(str(self._project))
            for step in (self.tools, self.cancel, self.overlap):
                await self._judge(step)
            self._before = self.client.state.copy()
        await gone(self._agent())
        async with driver.of(self._command) as self.client:
            for step in (self.replay, self.restart):
                await self._judge(step)
        await gone(self._agent())
        if self._bridged:
            await self._judge(self.rules)

    async def tools(self):
        assert await self.client.prompt("mock:tools Remember the kingfisher") == "end_turn"
        calls = self.client.state.tool_calls.values()
        assert calls
        assert all(call.finished for call in calls)
        assert "goodbye" in (self._project / "notes.txt").read_text()

    async def cancel(self):
        slow = await self._streaming()
        await self.client.cancel()
        assert await slow == "cancelled"
        assert await self.client.prompt("mock:hello") == "end_turn"

    async def overlap(self):
        slow = await self._streaming()
        assert await self.client.prompt("mock:hello again") == "end_turn"
        assert await slow == "end_turn"

    async def replay(self):
        await self.client.resume(self._id, str(self._project))
        replayed, before = self.client.state, self._before
        if replayed.timeline == before.timeline:
            return "exact"
        assert not self._bridged, list(catch_up_items(replayed, before))
        asked = "".join(message.text for message in replayed.user_messages.values())
        assert all(message.text in asked for message in before.user_messages.values())
        return "the agent's own"

    async def restart(self):
        """The model must be told the first prompt: by a new process, and after a kill too."""
        await self._check_memory()
        if self._bridged:
            slow = await self._streaming()
            os.kill(self._agent(), signal.SIGKILL)
            assert await slow == "error"
            assert "SIGKILL" in self.client.state.status.error.message
            await self._check_memory()

    async def rules(self):
        for conversation in Conversation.of_this_test:
            monitor = Monitor()
            for sender, frame in conversation.frames:
                monitor.see(sender, frame)
            assert monitor.finish().is_clean(), conversation.breaches()

    async def _check_memory(self):
        self._log.write_text("")
        assert await self.client.prompt("mock:hello") == "end_turn"
        assert "kingfisher" in self._log.read_text(), "the agent forgot the session"

    async def _streaming(self):
        """Send a slow prompt, and return it once its answer has begun."""

        def said():
            return sum(len(message.text) for message in self.client.state.agent_messages.values())

        before, slow = said(), asyncio.ensure_future(self.client.prompt("mock:slow"))
        while said() == before and not slow.done():
            await asyncio.sleep(0.1)
        return slow

    def _agent(self):
        return int(self._pid.read_text())

    async def _judge(self, step):
        try:
            async with asyncio.timeout(PATIENCE):
                self.results[step.__name__] = await step() or "yes"
        except Exception:
            traceback.print_exc()
            self.results[step.__name__] = "FAILED"


async def main(tool, *names):
    rows = []
    for name in names or [*AGENTS, *real_clients.CLIENTS]:
        for bridged in (False, True):
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
                route = "through the bridge" if bridged else "direct"
                if name in real_clients.CLIENTS:
                    cells = [real_clients.drive(name, Path(folder), bridged)]
                else:
                    trial = Trial(os.path.abspath(tool), name, Path(folder), bridged)
                    await trial.run()
                    cells = [trial.results.get(step, "–") for step in STEPS]
            rows.append(cells)
            print("|", " | ".join([name, route, *cells]), "|", flush=True)
    return any("FAILED" in cells for cells in rows)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    print("| Peer | Route |", " | ".join(STEPS), "|")
    sys.exit(asyncio.run(main(*sys.argv[1:])))
