"""An agent that says where and how it runs. It notes each run in `runs` in the session's folder."""

import asyncio
import os
from dataclasses import dataclass

import antiphon


@dataclass
class Form:
    colour: str


def make_agent(name):
    agent = antiphon.Agent("fleet")
    agent.select("mode", "Mode", ["ask", "auto"])

    @agent.on_prompt
    async def reply(turn):
        session = turn.session
        with open(session.cwd / "runs", "a") as runs:
            runs.write(f"{turn.text}\n")
        session.data["turns"] = session.data.get("turns", 0) + 1
        await ACTS.get(turn.text.split()[0], report)(turn, name)

    return agent


async def report(turn, name):
    await turn.say(f"{name} {turn.session.data['turns']}")


async def setup(turn, name):
    servers = [server.name for server in turn.session.mcp_servers]
    await turn.say(f"{name} {servers} {len(turn.session.additional_directories)}")


async def hang(turn, name):
    """Keep talking, with new items too, until there is a file `go`."""
    async with turn.tool("Wait"):
        while not (turn.session.cwd / "go").exists():
            await turn.think("tick ")
            await turn.say("tock ")
            await turn.say("tock ")
            await asyncio.sleep(0.02)


async def work(turn, name):
    for step in range(3):
        await turn.plan([f"step {step}"])
        async with turn.tool(f"Step {step}"):
            await turn.say(f"{name} ")
            await asyncio.sleep(0.01)
            await turn.say("works ")


async def permission(turn, name):
    async with turn.tool("Run", kind="execute") as tool:
        await tool.require("Run it?")
    await turn.say("allowed")


async def form(turn, name):
    try:
        await turn.say((await turn.ask("Which?", Form)).colour)
    except antiphon.NotSupported:
        await turn.say("nobody can answer")


async def visit(turn, name):
    async with turn.visit("Log in", "https://example.com/login"):
        await turn.say("logged in")


async def job(turn, name):
    turn.background("Index", lambda tool: asyncio.Event().wait())


ACTS = {act.__name__: act for act in (setup, hang, work, permission, form, visit, job)}
agent = make_agent(os.environ.get("SERVER_NAME", "unnamed"))

if __name__ == "__main__":
    agent.run()
