"""The demo agent. It has no model and fakes nothing: each command really does what it says."""

from __future__ import annotations

import asyncio
import re
from typing import Literal

from msgspec import Struct

from antiphon import Agent, Context, Method, NotSupported, Tool, Turn, __version__
from antiphon.demo import tools
from antiphon.demo.arguments import number, word_and_rest
from antiphon.protocol import v2

agent = Agent("antiphon-demo", version=__version__, title="Antiphon's demo agent")
tools.declare(agent)


@agent.on_prompt
async def echo(turn: Turn) -> None:
    await turn.say(turn.text)


@agent.command("help", "List the commands")
async def list_commands(turn: Turn) -> None:
    await turn.say("I echo what you say, and I have these commands:\n\n")
    for command in turn.state.commands:
        if isinstance(command, v2.Command):
            hint = (
                f" {command.input.hint}" if isinstance(command.input, v2.TextCommandInput) else ""
            )
            await turn.say(f"- `/{command.name}{hint}`: {command.description}\n")


@agent.command("stream", "Count up to a number, one chunk each", "COUNT")
async def stream(turn: Turn) -> None:
    for count in range(1, int(number(turn.text, "COUNT")) + 1):
        await turn.say(f"{count} ")


@agent.command("redact", "Stream a text, then replace it with its digits masked", "TEXT")
async def redact(turn: Turn) -> None:
    await turn.think("Digits may be secret, so I will mask them afterwards.")
    message = turn.message()
    for word in re.findall(r"\S+\s*", turn.text):
        await message.append(word)
        await asyncio.sleep(0.05)
    await message.replace(re.sub(r"\d", "•", turn.text))


@agent.command("sleep", "Wait, which gives you time to cancel or to prompt again", "SECONDS")
async def sleep(turn: Turn) -> None:
    seconds = number(turn.text, "SECONDS")
    async with turn.tool(f"Sleep for {seconds:g} s"):
        await asyncio.sleep(seconds)


@agent.command("listen", "Keep the turn open until your next prompt steers it")
async def listen(turn: Turn) -> None:
    await turn.say("Listening.")
    if prompt := await turn.take_prompt(wait=True):
        await turn.say(f"Heard in the same turn: {prompt.text}")


@agent.command("remind", "Speak up later, with no prompt", "SECONDS TEXT")
async def remind(turn: Turn) -> None:
    delay, text = word_and_rest(turn.text, "SECONDS TEXT")
    seconds = number(delay, "SECONDS")

    async def speak(later: Turn) -> None:
        await later.say(f"Reminder: {text}")

    async def wait(tool: Tool) -> None:
        await asyncio.sleep(seconds)
        turn.session.start_turn(speak)

    turn.background(f"Wait {seconds:g} s", wait)


@agent.command("delegate", "Have a subagent count the words of a text", "TEXT")
async def delegate(turn: Turn) -> None:
    async def count_words(child: Turn) -> None:
        await child.say(f"{len(child.text.split())} words")

    plan = await turn.plan(["Ask a subagent", "Report its answer"])
    answer = await turn.subagent("Word counter", count_words, turn.text)
    await plan.mark(0, "completed")
    await turn.say(f"The subagent counted {answer}.")
    await plan.mark(1, "completed")


class Greeting(Struct):
    name: str
    language: Literal["English", "French", "Latin"] = "English"


@agent.command("ask", "Ask you a question, with a form")
async def ask(turn: Turn) -> None:
    try:
        form = await turn.ask("How shall I greet you?", Greeting)
    except NotSupported:
        await turn.say("Your client cannot show a form.")
    else:
        hello = {"English": "Hello", "French": "Bonjour", "Latin": "Salve"}[form.language]
        await turn.say(f"{hello}, {form.name}!")


class Text(Struct):
    text: str


class Measure(Struct):
    words: int
    characters: int


MEASURE = Method("_antiphon/demo/measure", Text, Measure)


@agent.on(MEASURE)
async def measure(params: Text, context: Context) -> Measure:
    return Measure(len(params.text.split()), len(params.text))


@agent.command(
    "custom", "Measure a text, and report it in an update that ACP does not have", "TEXT"
)
async def custom(turn: Turn) -> None:
    fields = {"words": len(turn.text.split()), "characters": len(turn.text)}
    await turn.send(v2.UnknownUpdate("_antiphon/demo/measure", fields))
