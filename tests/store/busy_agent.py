"""An agent whose turns use every way of writing to the store. Its prompts are `KIND TEXT`."""

import asyncio
import logging
import os
import sys

from antiphon import Agent

logging.basicConfig(level=logging.DEBUG)
agent = Agent("busy", store=sys.argv[1])


async def count(child):
    await child.say("counting")
    await asyncio.sleep(0.005)


@agent.on_prompt
async def reply(turn):
    kind, _, text = turn.text.partition(" ")
    if kind == "pid":
        text = str(os.getpid())
    elif kind == "stream":
        for _ in range(30):
            await turn.think("hm ")
            await asyncio.sleep(0.002)
    elif kind == "tool":
        async with turn.tool("Work"):
            await asyncio.sleep(0.06)
    elif kind == "redact":
        draft = await turn.think(text[::-1])
        await asyncio.sleep(0.06)  # long enough to be committed
        await draft.redact()
    elif kind == "background":
        turn.background("Linger", lambda tool: asyncio.sleep(0.1))
    elif kind == "delegate":
        await turn.subagent("Counter", count, text)
    elif kind == "large":
        await turn.think("x" * 300_000)
    elif kind == "fail":
        raise RuntimeError(turn.session)
    await turn.say(text)
    turn.session.data["turns"] = turn.session.data.get("turns", 0) + 1
    if kind == "turns":
        await turn.say(str(turn.session.data["turns"]))


agent.run()
