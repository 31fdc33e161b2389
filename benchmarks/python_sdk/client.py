"""Usage: client VERSION (URL | COMMAND…). Runs the workload once for each line of input."""

import asyncio
import os
import sys
from base64 import b64decode
from typing import Any

from benchmarks.python_sdk.transport import load, reach
from benchmarks.tally import Tally

VERSION = int(sys.argv[1])
schema = load(VERSION).schema
tally = Tally()
endings: dict[str, asyncio.Future[Any]] = {}


class Client:
    async def session_update(self, session_id: str, update: Any, **_: Any) -> None:
        match update.session_update:
            case "agent_message_chunk" | "agent_thought_chunk":
                tally.texts.append(update.content.text)
                if update.field_meta:
                    tally.counts["meta"] += 1
            case "terminal_output_chunk":
                tally.counts["terminal bytes"] += len(b64decode(update.data))
            case "tool_call_update" if update.status == "completed":
                tally.counts["tool calls"] += 1
            case "state_update" if update.state == "idle":
                endings[session_id].set_result(update)
            case "plan_update":
                tally.counts["plans"] += 1
            case "usage_update":
                tally.counts["usage"] += 1
            case tag if tag.startswith("_"):
                tally.counts["unknown"] += 1

    async def request_permission(self, options: list[Any], **_: Any) -> Any:
        tally.counts["permissions"] += 1
        outcome = schema.SelectedPermissionOutcomeVariant(option_id=options[0].option_id)
        return schema.RequestPermissionResponse(outcome=outcome)


async def converse(agent: Any) -> None:
    session_id = (await agent.new_session(cwd=os.getcwd(), mcp_servers=[])).session_id
    for _ in range(tally.workload["turns"]):
        idle = endings[session_id] = asyncio.Future()
        prompt = [schema.TextContentBlock(text="go")]
        answer = await agent.prompt(session_id=session_id, prompt=prompt)
        tally.counts[(await idle if VERSION == 2 else answer).stop_reason] += 1


async def main() -> None:
    async with reach(VERSION, Client(), sys.argv[2:]) as agent:
        info = schema.Implementation(name="benchmark", version="1")
        await agent.initialize(VERSION, **{"info" if VERSION == 2 else "client_info": info})
        async for _ in tally.orders():
            tally.start()
            await asyncio.gather(*(converse(agent) for _ in range(tally.workload["sessions"])))
            tally.report()


if __name__ == "__main__":
    asyncio.run(main())
