"""Usage: agent_v2 [--listen]. Answers each prompt with the workload's steps."""

import asyncio
import json
import os
import sys
from asyncio.subprocess import DEVNULL, PIPE
from base64 import b64encode
from collections.abc import AsyncIterator
from itertools import count
from pathlib import Path
from typing import Any
from uuid import uuid4

from acp.experimental.v2 import schema

from benchmarks.python_sdk.transport import serve

WORKLOAD = json.loads(Path(os.environ["WORKLOAD"]).read_bytes())
STEPS = [(step.pop("step"), step) for step in WORKLOAD["steps"]] * WORKLOAD["rounds"]
OPTIONS = [
    schema.PermissionOption(option_id="allow", name="Allow", kind="allow_once"),
    schema.PermissionOption(option_id="reject", name="Reject", kind="reject_once"),
]
READ_SIZE = 256 * 1024
IDS = (f"{number:016}" for number in count())


class Turn:
    def __init__(self, client: Any, session_id: str) -> None:
        self.client = client
        self.session_id = session_id

    def send(self, update: Any) -> Any:
        return self.client.session_update(session_id=self.session_id, update=update)

    def call(self, call_id: str, **fields: Any) -> Any:
        return self.send(schema.SessionToolCallUpdate(tool_call_id=call_id, **fields))

    async def play(self) -> None:
        await self.send(schema.RunningSessionStateUpdate())
        for step, fields in STEPS:
            await getattr(self, step)(**fields)
        await self.send(schema.IdleSessionStateUpdate(stop_reason="end_turn"))

    async def stream(self, chunk: Any, text: str, times: int, meta: Any = None) -> None:
        fields = {"message_id": next(IDS)} | ({"field_meta": meta} if meta else {})
        for _ in range(times):
            await self.send(chunk(content=schema.TextContentBlock(text=text), **fields))

    async def say(self, **fields: Any) -> None:
        await self.stream(schema.AgentMessageChunk, **fields)

    async def think(self, **fields: Any) -> None:
        await self.stream(schema.AgentThoughtChunk, **fields)

    async def custom(self, tag: str, fields: dict[str, Any]) -> None:
        await self.send(schema.OtherSessionUpdate(session_update=tag, **fields))

    async def plan(self, entries: list[Any]) -> None:
        plan = schema.PlanUpdateItems(plan_id="plan", entries=entries)
        await self.send(schema.SessionPlanUpdate(plan=plan))

    async def usage(self, used: int, size: int) -> None:
        await self.send(schema.UsageUpdate(used=used, size=size))

    async def start_tool(self, title: str, kind: str, **raw_input: str) -> str:
        call_id = next(IDS)
        await self.call(call_id, title=title, kind=kind, raw_input=raw_input, status="in_progress")
        return call_id

    async def read(self, path: str, text: str) -> None:
        call_id = await self.start_tool(f"Read {path}", "read", path=path)
        content = schema.ContentToolCallContent(content=schema.TextContentBlock(text=text))
        await self.call(call_id, content=[content], raw_output={"text": text}, status="completed")

    async def edit(self, path: str, patch: str, **_: str) -> None:
        call_id = await self.start_tool(f"Edit {path}", "edit", path=path)
        diff = schema.DiffToolCallContent(
            changes=[schema.ModifyDiffChange(path=path, file_type="text")],
            patch=schema.DiffPatch(format="git_patch", text=patch),
        )
        await self.call(call_id, content=[diff])
        await self.send(schema.RequiresActionSessionStateUpdate())
        call = schema.ToolCallUpdate(tool_call_id=call_id)
        subject = schema.ToolCallPermissionSubjectVariant(tool_call=call)
        await self.client.request_permission(
            self.session_id, "Apply the edit?", OPTIONS, subject=subject
        )
        await self.send(schema.RunningSessionStateUpdate())
        await self.call(call_id, status="completed")

    async def show(self, command: str, pieces: AsyncIterator[bytes]) -> None:
        call_id = await self.start_tool(command, "execute", command=command)
        await self.send(schema.SessionTerminalUpdate(terminal_id=call_id, command=command))
        await self.call(call_id, content=[schema.TerminalToolCallContent(terminal_id=call_id)])
        async for piece in pieces:
            data = b64encode(piece).decode()
            await self.send(schema.SessionTerminalOutputChunk(terminal_id=call_id, data=data))
        status = schema.TerminalExitStatus(exit_code=0)
        await self.send(schema.SessionTerminalUpdate(terminal_id=call_id, exit_status=status))
        await self.call(call_id, status="completed")

    async def terminal(self, command: str, output: str, times: int) -> None:
        async def pieces() -> AsyncIterator[bytes]:
            for piece in [output.encode()] * times:
                yield piece

        await self.show(command, pieces())

    async def run(self, command: list[str], times: int) -> None:
        async def pieces() -> AsyncIterator[bytes]:
            process = await asyncio.create_subprocess_exec(
                *command, str(times), stdin=DEVNULL, stdout=PIPE, limit=READ_SIZE
            )
            assert process.stdout
            while piece := await process.stdout.read(READ_SIZE):
                yield piece
            await process.wait()

        await self.show(command[0], pieces())


class Agent:
    def on_connect(self, client: Any) -> None:
        self.client = client
        self.work: dict[str, asyncio.Task[None]] = {}

    async def initialize(self, **_: Any) -> schema.InitializeResponse:
        return schema.InitializeResponse(
            protocol_version=2,
            info=schema.Implementation(name="benchmark", version="1"),
            capabilities=schema.AgentCapabilities(session=schema.SessionCapabilities()),
        )

    async def new_session(self, **_: Any) -> schema.NewSessionResponse:
        return schema.NewSessionResponse(session_id=uuid4().hex)

    async def prompt(self, session_id: str, prompt: Any, **_: Any) -> schema.PromptResponse:
        turn, message_id = Turn(self.client, session_id), next(IDS)
        await turn.send(schema.UserMessageUpdate(message_id=message_id, content=prompt))
        self.work[session_id] = asyncio.create_task(turn.play())
        return schema.PromptResponse(message_id=message_id)


if __name__ == "__main__":
    asyncio.run(serve(2, Agent, listen="--listen" in sys.argv))
