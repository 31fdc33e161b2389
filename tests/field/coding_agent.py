"""Drives examples/coding_agent.py from real clients, and offers a function to real agents.

    python -m tests.field.coding_agent MODEL TOOL [AGENT...]

`python MODEL --project FOLDER --log FILE` must print the URL of a scripted OpenAI API that knows
the prompts `mock:…`. TOOL is the launcher that real_agents.py takes, and acpx is found on PATH. All
of it runs on a network of only loopback.
"""

import asyncio
import json
import os
import shlex
import subprocess
import sys
import tempfile
import traceback
from contextlib import contextmanager
from pathlib import Path

import antiphon
from antiphon.protocol import v2
from tests.field.drivers import TypeScript
from tests.field.real_agents import AGENTS, PATIENCE
from tests.field.real_clients import OFFLINE
from tests.support.command import ANTIPHON

EXAMPLE = Path(__file__).parents[2] / "examples/coding_agent.py"
PROMPT = "mock:tools Remember the kingfisher"


class Scene:
    def __init__(self, folder):
        self.folder, self.project, self.log = folder, folder / "project", folder / "log"
        self.project.mkdir()
        (self.project / "notes.txt").write_text("first line\nhello\nlast line\n")

    @contextmanager
    def coding_agent(self, model, name):
        """Yield the agent's command, for as long as its model is served."""
        command = [sys.executable, model, "--project", self.project, "--log", self.log]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                url = server.stdout.readline().strip()
                settings = [f"OPENAI_BASE_URL={url}/v1", "OPENAI_API_KEY=dummy", "DO_NOT_TRACK=1"]
                store = f"ANTIPHON_STORE={self.folder / 'sessions.db'}"
                yield ["env", *settings, store, sys.executable, str(EXAMPLE), name]
            finally:
                server.terminate()

    def run(self, *command):
        env = {"PATH": os.environ["PATH"], "HOME": str(self.folder), "LANG": "C.UTF-8"}
        ran = subprocess.run(
            command, cwd=self.project, env=env, capture_output=True, text=True, timeout=PATIENCE
        )
        assert ran.returncode == 0, ran.stdout + ran.stderr
        return ran.stdout

    def check_work(self):
        assert (self.project / "notes.txt").read_text() == "first line\ngoodbye\nlast line\n"
        assert (self.project / "check.txt").exists()
        self.check_memory()
        self.log.write_text("")

    def check_memory(self):
        """The model's latest request has the prompt and the results of the read and the command."""
        request = self.log.read_text().splitlines()[-1]
        assert all(text in request for text in ("kingfisher", "first line", r"one\ntwo")), request


async def from_acpx(scene, agent):
    recording = str(scene.folder / "recording.jsonl")
    tapped = shlex.join([*ANTIPHON, "tap", "--out", recording, "--", *agent])
    options = ["--approve-all", "--format", "quiet", "--timeout", "60"]
    assert "All done." in scene.run("acpx", "--agent", tapped, *options, "exec", PROMPT)
    scene.check_work()
    scene.run(*ANTIPHON, "check", recording)
    async with antiphon.connect(agent, v2=False) as client:
        (stored,) = [info async for info in client.list_sessions()]
        await (await client.resume_session(stored.session_id)).prompt("mock:hello")
    scene.check_memory()


async def from_typescript(scene, agent):
    async with TypeScript.of(agent) as client:
        session_id = await client.new(str(scene.project))
        assert await client.prompt(PROMPT) == "end_turn"
        state = client.state
    calls = [(call.kind, call.status, type(call.content[0])) for call in state.tool_calls.values()]
    assert calls == [
        ("read", "completed", v2.ToolOutput),
        ("edit", "completed", v2.Diff),
        ("execute", "completed", v2.TerminalReference),
    ]
    assert (len(state.thoughts), state.usage.used) == (3, 150)
    scene.check_work()
    async with TypeScript.of(agent) as client:
        await client.resume(session_id, str(scene.project))
        assert client.state.timeline == state.timeline
        assert await client.prompt("mock:length") == "max_tokens"
        assert await client.prompt("mock:error") == "error"
        assert await client.prompt("mock:hello") == "end_turn"
    scene.check_memory()


async def by_the_checker(scene, agent):
    return scene.run(*ANTIPHON, "check", "--", *agent).strip().splitlines()[-1]


def count_kingfishers(river: str) -> int:
    """Count the kingfishers on a river."""
    return len(river)


async def sees_a_function(scene, tool, name):
    command = [tool, name, "--log", scene.log]
    async with antiphon.connect(command, v2=True, cwd=scene.project) as client:
        session = await client.new_session(scene.project, tools=[count_kingfishers])
        for _ in range(3):  # an agent may connect its servers while it answers
            await session.prompt("mock:hello")
            requests = map(json.loads, scene.log.read_text().splitlines())
            tools = json.dumps([request["body"].get("tools") for request in requests])
            if "count_kingfishers" in tools and count_kingfishers.__doc__ in tools:
                return f"yes, in v{client.protocol_version}"
    raise AssertionError("the model was never told of the function")


async def judge(title, trial, *arguments):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        try:
            async with asyncio.timeout(PATIENCE):
                outcome = await trial(Scene(Path(folder)), *arguments) or "yes"
        except Exception:
            traceback.print_exc()
            outcome = "FAILED"
    print(f"{title}: {outcome}", flush=True)
    return outcome == "FAILED"


async def main(model, tool, *agents):
    async def with_model(scene, trial, name):
        with scene.coding_agent(model, name) as agent:
            return await trial(scene, agent)

    failures = 0
    for trial, name in [
        (from_acpx, "openai-chat:gpt-5.2"),
        (from_typescript, "openai:gpt-5.2"),
        (by_the_checker, "openai:gpt-5.2"),
    ]:
        failures += await judge(f"{name}, {trial.__name__}", with_model, trial, name)
    for name in agents or AGENTS:
        title = f"{name} sees a function"
        failures += await judge(title, sees_a_function, os.path.abspath(tool), name)
    return failures


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    if sys.argv[1] != "--inside":
        again = [sys.executable, "-m", __spec__.name, "--inside", *sys.argv[1:]]
        os.execvp(OFFLINE[0], [*OFFLINE, *again])
    sys.exit(asyncio.run(main(*sys.argv[2:])))
