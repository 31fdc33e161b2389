"""Plays frames to the host, the relay and the client, and checks that each is none the worse."""

import asyncio
from contextlib import suppress

import msgspec

import antiphon
from antiphon.relay import relay_host
from antiphon.session.tree import SessionTree
from tests.fuzz.conversations import (
    HELLO,
    Liar,
    assert_stored,
    assert_valid,
    client_of,
    draw_everywhere,
    settle,
)
from tests.fuzz.mutations import nothing_caught


def play(conversation):
    with nothing_caught():
        asyncio.run(asyncio.wait_for(conversation, 60))


class Form(msgspec.Struct):
    name: str


def curious_agent():
    agent = antiphon.Agent("curious", store=":memory:", system_prompt=True)

    @agent.on_prompt
    async def ask_around(turn):
        await turn.say(turn.text)
        async with turn.tool("Look") as tool:
            await tool.require("May I?")
        with suppress(antiphon.NotSupported):
            await turn.ask("Who?", Form)

    return agent


async def against_host(version, frames, *, relayed):
    agent = curious_agent()
    host = relay_host(agent, shared=True) if relayed else agent.host()
    async with host, client_of(host, version) as client:
        client.ask("session/prompt", sessionId=client.session_id, prompt=HELLO)
        named = b'"sessionId":"%b"' % client.session_id.encode()
        for frame in frames:
            await settle()
            client.transport.send(frame.replace(b'"sessionId":"1"', named))
        await client.call("session/list")
        await settle()
        await assert_stored(host)


async def against_relay(version, frames, *, client_version):
    agent = Liar(version)
    host = relay_host(agent, shared=True, offer_v2=version == 2)
    async with host, client_of(host, client_version) as client:
        client.ask("session/prompt", sessionId="1", prompt=HELLO)
        await agent.say(frames)
        await client.call("session/list")
        await assert_stored(host)
        async with client_of(host, client_version) as late:
            method = "session/resume" if client_version == 2 else "session/load"
            replay = {"replayFrom": {"type": "start"}} if client_version == 2 else {}
            await late.call(method, sessionId="1", cwd="/", mcpServers=[], **replay)
        agent.leave()
    assert_valid(agent.conversation)


def try_answers(question):
    for name in question.fields:
        for value in "a", 1, 0.5, True, ["a"]:
            with suppress(antiphon.InvalidValue):
                question.check_field(name, value)


async def against_client(version, frames):
    agent, updates, tree = Liar(version), [], SessionTree("1")

    def keep(session, update):
        assert isinstance(session.cwd, str)
        assert isinstance(session.additional_directories, list)
        updates.append((session.id, update))
        tree.state_of(session.id).apply(update)

    handlers = {"on_permission": antiphon.allow_all, "on_question": try_answers, "on_update": keep}
    async with antiphon.connect(agent, v2=version == 2, **handlers) as client:
        session = await client.new_session("/")
        prompt = session.prompt("Hello")
        await agent.say(frames)
        assert [info async for info in client.list_sessions()] == []
        await session.close()
        with suppress(antiphon.RequestError):
            await prompt
    assert_valid(agent.conversation)
    draw_everywhere(tree, updates)
