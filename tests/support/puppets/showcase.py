"""An agent that uses every feature once, for other clients to meet. Run it with `python -m`."""

import asyncio
import sys
from dataclasses import dataclass

from antiphon import Agent, Method, Refused
from antiphon.protocol import v2
from antiphon.session import diff

agent = Agent("showcase", system_prompt=True)
agent.select("mode", "Mode", ["ask", "code"], category="mode")
agent.toggle("terse", "Terse")


@dataclass
class Terms:
    a: int
    b: int


@dataclass
class Total:
    sum: int


@dataclass
class Order:
    name: str
    copies: int = 1


ADD = Method("_acme/add", Terms, Total)


def command(handler):
    return agent.command(handler.__name__, "Shows a feature")(handler)


@agent.on_prompt
async def echo(turn):
    await turn.say(turn.text)


@agent.on(ADD)
def add(terms, context):
    return Total(terms.a + terms.b)


@command
async def steer(turn):
    await turn.say("Listening")
    await turn.say(f"Going {(await turn.take_prompt(wait=True)).text}")


@command
async def setup(turn):
    session = turn.session
    [server], [folder] = session.mcp_servers, session.additional_directories
    await turn.say(f"{session.system_prompt.content[0].text} {server.name} {folder}")


@command
async def revise(turn):
    await turn.think("Hm")
    message = await turn.say("Draft")
    await message.replace("Final")
    await message.redact()


@command
async def run(turn):
    async with turn.tool("Greet", kind="execute") as tool:
        await tool.require("Greet?", "Prints a line")
        await tool.run([sys.executable, "-X", "utf8", "-c", "print('héllo')"])


@command
async def ask(turn):
    make = v2.CommandSubject("make", str(turn.session.cwd))
    for subject in make, v2.UnknownPermissionSubject("_acme/deploy", {"to": "prod"}):
        try:
            await turn.require("May I?", subject=subject)
        except Refused:
            await turn.say("Refused")


@command
async def edit(turn):
    cwd = turn.session.cwd
    changes = diff.join_diffs(
        diff.text_diff(cwd / "notes.txt", "hello\n", "goodbye\n"),
        diff.text_diff(cwd / "new.txt", None, "new\n"),
        diff.text_diff(cwd / "old.txt", "old\n", None),
        diff.move_diff(cwd / "here", cwd / "there"),
        diff.copy_diff(cwd / "one", cwd / "two"),
        diff.text_diff(cwd / "logo.png", None, b"\0"),
        diff.directory_diff(cwd / "build", "add"),
        diff.link_diff(cwd / "latest", None, "build"),
    )
    async with turn.tool("Edit", kind="edit") as tool:
        await tool.show(changes)


@command
async def shout(turn):
    await turn.write_text("notes.txt", (await turn.read_text("notes.txt")).upper())


@command
async def extend(turn):
    total = await turn.request(ADD, Terms(1, 2))
    await turn.send(v2.UnknownUpdate("_acme/progress", {"done": total.sum}))
    sketch = v2.UnknownContentBlock("_acme/sketch", {"strokes": [1, 2]})
    await turn.send(v2.AgentMessageChunk(turn.message().id, sketch, meta=turn.prompt.meta))


@command
async def config(turn):
    await turn.say("{mode} {terse}".format(**turn.session.config))


@command
async def report(turn):
    plan = await turn.plan(["Look"])
    await plan.mark(0, "completed")
    await plan.remove()
    await turn.usage(10, 100, cost=0.5)
    await turn.notice("Nearly full", severity="warning")
    async with turn.compaction() as summary:
        await summary.append("In short")


@command
async def form(turn):
    await turn.say(repr(await turn.ask("What do you want?", Order)))


@command
async def visit(turn):
    async with turn.visit("Give your consent", "https://example.com/consent"):
        await turn.say("Thanks")


@command
async def watch(turn):
    turn.background("Watch", lambda tool: asyncio.Event().wait())


@command
async def serve(turn):
    async with turn.tool("Serve") as tool:
        await tool.start([sys.executable, "-c", "import time; time.sleep(100)"])


@command
async def delegate(turn):
    await turn.subagent("Scout", echo, "Found it")


if __name__ == "__main__":
    if "--login" in sys.argv:
        agent.on_login("badge", "Show a badge")(lambda context: True)
        agent.terminal_login("key", "Enter a key", ["--sign-in"], {"REALM": "test"})
    if "--listen" in sys.argv:
        from antiphon.cli.app import app

        app(["serve", "--app", "__main__:agent", "--port", "0", "--root", "/", "--allow-stdio-mcp"])
    agent.run()
