"""Read by type checkers, never run. They must reject each line marked `wrong`, and no other."""

from typing import assert_never, assert_type

import antiphon
import antiphon.sync
from antiphon import Agent, Method, Turn
from antiphon.protocol import unstable, v2

COUNT = Method("_acme/count", v2.TextContent, int)


async def a_match_narrows(session: antiphon.Session) -> None:
    async for update in session.prompt("Hello"):
        match update:
            case v2.AgentMessageChunk(content=v2.TextContent(text=text)):
                assert_type(text, str)
                print(update.tool_call_id)  # wrong
            case v2.ToolCallUpdate(title=str(title)):
                assert_type(title, str)
                assert_type(update.tool_call_id, str)
            case unstable.StateUpdate(usage=unstable.Usage() as usage):
                assert_type(usage.total_tokens, int)
            case unstable.CursorUpdate():
                assert_type(update.cursor_id, str)
            case v2.UnknownUpdate():
                assert_type(update.tag, str)
            case _:
                print(update.content)  # wrong


def an_enum_is_open(severity: v2.NoticeSeverity) -> None:
    match severity:
        case "info" | "warning" | "error":
            pass
        case _:
            assert_type(severity, antiphon.Custom)


def a_match_must_cover_the_unknown(server: v2.McpServer) -> None:
    match server:
        case v2.HttpMcpServer() | v2.StdioMcpServer():
            pass
        case _:
            assert_never(server)  # wrong


async def an_agent(turn: Turn) -> None:
    await turn.send(v2.ToolCallUpdate("id", status="completed"))
    await turn.send(v2.ToolCallUpdate("id", status=antiphon.Custom("_queued")))
    await turn.send(unstable.CursorUpdate("id"))
    await turn.send(v2.ToolCallUpdate("id", status="done"))  # wrong
    await turn.send(v2.ToolCallUpdate("id", titel="Read"))  # wrong
    await turn.send(v2.TextContent("no update"))  # wrong
    await turn.say(7)  # wrong
    async with turn.tool("Read", kind="read") as tool:
        await tool.update(status="in_progress")
        await tool.update(status="running")  # wrong
    turn.tool("Read", kind="reading")  # wrong
    turn.tool("Read", sort="read")  # wrong


async def ends_oddly(turn: Turn) -> int:
    return 1


Agent("typed").on_prompt(an_agent)
Agent("typed").on_prompt(ends_oddly)  # wrong


async def a_client(agent: antiphon.Connection) -> None:
    assert_type(await agent.request(COUNT, v2.TextContent("a")), int)
    assert_type(await agent.request(unstable.QUOTA_STATUS, v2.Empty()), unstable.QuotaStatus)
    await agent.request(v2.SESSION_NEW, v2.Empty())  # wrong
    await agent.new_session(".", mcp=[])  # wrong
    session = await agent.new_session(".")
    assert_type(await session.prompt("Hello"), antiphon.PromptResult)


def a_blocking_client() -> None:
    with antiphon.sync.connect(["agent"], v2=True) as agent:
        assert_type(agent.new_session().prompt("Hello").result().text, str)
    antiphon.sync.connect(["agent"], v3=True)  # wrong


print(antiphon.Agnet)  # wrong
