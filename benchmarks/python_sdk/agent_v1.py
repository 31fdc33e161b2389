"""Usage: agent_v1 [--listen]. Answers each prompt with the workload's steps, which only say."""

import asyncio
import json
import os
import sys
from pathlib import Path
from typing import Any
from uuid import uuid4

from acp import schema

from benchmarks.python_sdk.transport import serve

WORKLOAD = json.loads(Path(os.environ["WORKLOAD"]).read_bytes())


class Agent:
    def on_connect(self, client: Any) -> None:
        self.client = client

    async def initialize(self, protocol_version: int, **_: Any) -> schema.InitializeResponse:
        return schema.InitializeResponse(protocol_version=1)

    async def new_session(self, cwd: str, **_: Any) -> schema.NewSessionResponse:
        return schema.NewSessionResponse(session_id=uuid4().hex)

    async def prompt(self, session_id: str, prompt: Any, **_: Any) -> schema.PromptResponse:
        for step in WORKLOAD["steps"] * WORKLOAD["rounds"]:
            text, meta = step["text"], step.get("meta")
            for _n in range(step["times"]):
                content = schema.TextContentBlock(text=text)
                chunk = schema.AgentMessageChunk(content=content, field_meta=meta)
                await self.client.session_update(session_id=session_id, update=chunk)
        return schema.PromptResponse(stop_reason="end_turn")


if __name__ == "__main__":
    asyncio.run(serve(1, Agent, listen="--listen" in sys.argv))
