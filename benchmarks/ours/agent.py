"""Answers each prompt with the workload's steps."""

import os
import time
from binascii import b2a_base64
from typing import Any

import msgspec

from antiphon import Agent, Turn
from antiphon.protocol import v2

with open(os.environ["WORKLOAD"], "rb") as file:
    WORKLOAD = msgspec.json.decode(file.read())
STEPS = [(step.pop("step"), step) for step in WORKLOAD["steps"]] * WORKLOAD["rounds"]

agent = Agent("benchmark")


@agent.on_prompt
async def reply(turn: Turn) -> None:
    for step, fields in STEPS:
        await getattr(Steps, step)(turn, **fields)


class Steps:
    @staticmethod
    async def say(turn: Turn, text: str, times: int, meta: Any = None) -> None:
        if meta:
            message = turn.message()
            for _ in range(times):
                await turn.send(v2.AgentMessageChunk(message.id, v2.TextContent(text), meta=meta))
        else:
            for _ in range(times):
                await turn.say(text)

    @staticmethod
    async def think(turn: Turn, text: str, times: int) -> None:
        for _ in range(times):
            await turn.think(text)

    @staticmethod
    async def clock(turn: Turn) -> None:
        await turn.say(f"The time is {time.time()} now.")

    @staticmethod
    async def custom(turn: Turn, tag: str, fields: dict[str, Any]) -> None:
        await turn.send(v2.UnknownUpdate(tag, fields))

    @staticmethod
    async def plan(turn: Turn, entries: list[Any]) -> None:
        await turn.plan([v2.PlanEntry(**entry) for entry in entries])

    @staticmethod
    async def usage(turn: Turn, used: int, size: int) -> None:
        await turn.usage(used, size)

    @staticmethod
    async def read(turn: Turn, path: str, text: str) -> None:
        async with turn.tool(f"Read {path}", kind="read", raw_input={"path": path}) as tool:
            await tool.show(text)
            await tool.update(raw_output={"text": text})

    @staticmethod
    async def edit(turn: Turn, path: str, old: str, new: str, **_: str) -> None:
        from antiphon.session.diff import text_diff

        async with turn.tool(f"Edit {path}", kind="edit", raw_input={"path": path}) as tool:
            await tool.show(text_diff(path, old, new))
            await tool.require("Apply the edit?")

    @staticmethod
    async def terminal(turn: Turn, command: str, output: str, times: int) -> None:
        async with turn.tool(command, kind="execute", raw_input={"command": command}) as tool:
            await turn.send(v2.TerminalUpdate(tool.id, command))
            await tool.show(v2.TerminalReference(tool.id))
            for piece in [output.encode()] * times:
                data = b2a_base64(piece, newline=False).decode()
                await turn.send(v2.TerminalOutputChunk(tool.id, data))
            await turn.send(v2.TerminalUpdate(tool.id, exit_status=v2.TerminalExitStatus(0)))

    @staticmethod
    async def run(turn: Turn, command: list[str], times: int) -> None:
        async with turn.tool(command[0], kind="execute", raw_input={"command": command[0]}) as tool:
            await tool.run([*command, str(times)])


if __name__ == "__main__":
    agent.run()
