"""Says the time, as often as a model says a word, for as many chunks as the prompt asks."""

import asyncio
import time

from antiphon import Agent, Turn

agent = Agent("clock")


@agent.on_prompt
async def tick(turn: Turn) -> None:
    for _ in range(int(turn.text)):
        await turn.say(repr(time.time()))
        await asyncio.sleep(0.02)
