"""A client for any agent. Usage: python client.py [COMMAND…]"""

import asyncio
import sys

import antiphon
from antiphon.protocol import v2


async def main(command: list[str]) -> None:
    async with antiphon.connect(command, v2=True, on_permission=antiphon.allow("read")) as agent:
        session = await agent.new_session(cwd=".")
        async for update in session.prompt("What is in this folder?"):
            match update:
                case v2.AgentMessageChunk(content=v2.TextContent(text=text)):
                    print(text, end="", flush=True)
                case v2.ToolCallUpdate(title=str(title)):
                    print(f"\n[{title}]")
        result = await session.prompt("Now sum it up")
        print(f"\n{result.text} ({result.stop_reason})")


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:] or [sys.executable, "-m", "antiphon", "demo-agent"]))
