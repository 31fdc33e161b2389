"""Usage: client VERSION (URL | COMMAND…). Runs the workload once for each line of input.

If the line is `replay`, what is timed is resuming the workload's session afterwards.
"""

import asyncio
import sys
import time

import antiphon
from antiphon.protocol import v2
from benchmarks.tally import Tally

COUNTED: dict[type, str] = {
    v2.PlanUpdate: "plans",
    v2.UsageUpdate: "usage",
    v2.UnknownUpdate: "unknown",
}

tally = Tally()


def on_permission(permission: antiphon.Permission) -> bool:
    tally.counts["permissions"] += 1
    return True


async def converse(agent: antiphon.Connection) -> antiphon.Session:
    session = await agent.new_session(cwd=".")
    texts, counts = tally.texts, tally.counts
    for _ in range(tally.workload["turns"]):
        prompt = session.prompt("go")
        async for update in prompt:
            if type(update) is v2.AgentMessageChunk or type(update) is v2.AgentThoughtChunk:
                texts.append(update.content.text)  # type: ignore[union-attr]
                if update.meta:
                    counts["meta"] += 1
            elif type(update) is v2.ToolCallUpdate and update.status == "completed":
                counts["tool calls"] += 1
            elif type(update) in COUNTED:
                counts[COUNTED[type(update)]] += 1
        counts[str((await prompt).stop_reason)] += 1
    counts["terminal bytes"] += sum(len(each.output) for each in session.state.terminals.values())
    return session


async def replay(agent: antiphon.Connection, session: antiphon.Session) -> float:
    await session.close()
    start = time.perf_counter()
    resumed = await agent.resume_session(session.id, session.cwd)
    seconds = time.perf_counter() - start
    if resumed.state.timeline != session.state.timeline:
        raise ValueError("the replay differs from what was streamed")
    return seconds


async def main(version: str, *command: str) -> None:
    target = command[0] if "://" in command[0] else command
    async with antiphon.connect(target, v2=version == "2", on_permission=on_permission) as agent:
        sessions: list[antiphon.Session] = []
        async for order in tally.orders():
            for session in sessions:  # or the stored sessions would pile up from run to run
                await agent.delete_session(session.id)
            tally.start()
            conversations = (converse(agent) for _ in range(tally.workload["sessions"]))
            sessions = await asyncio.gather(*conversations)
            tally.report(await replay(agent, sessions[0]) if order == "replay" else None)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
