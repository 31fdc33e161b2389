"""What once crashed, hung or corrupted something, each at its smallest."""

import asyncio
from itertools import pairwise

import pytest

import antiphon
from antiphon.protocol import v1, v2
from antiphon.protocol.reader import read
from antiphon.relay import relay_host
from antiphon.transport.network.base import BATCH_BYTES, NetworkTransport, Outbox
from antiphon.v1.elicitation import answer_down
from tests.fuzz.conversations import Liar, client_of, message, numbered, settle
from tests.fuzz.mutations import dump
from tests.fuzz.trials import against_client, against_relay, play


def update(kind, session="1", **fields):
    params = {"sessionId": session, "update": {"sessionUpdate": kind, **fields}}
    return message(method="session/update", params=params)


def family(*names):
    return [update("subagent_update", each, sessionId=child) for each, child in pairwise(names)]


def question(**params):
    return message(id="next", method="elicitation/create", params={"message": "?", **params})


def form(**field):
    schema = {"type": "object", "properties": {"a": field}}
    return question(mode="form", sessionId="1", requestedSchema=schema)


FROM_AGENT = {
    "its own subagent": family("2", "2", "3"),
    "subagents in a ring": family("2", "3", "2", "4") + family("1", "5", "1"),
    "a question with no scope": [question(mode="url", url="https://a.example", elicitationId="e")],
    "a subagent with an empty id": family("1", ""),
    "an unknown mode with a list for a session": [question(mode="_x", sessionId=[])],
    "an unknown command with a number for a name": [
        update(
            "available_commands_update",
            availableCommands=[{"type": "_x", "name": 1, "description": "a"}],
        )
    ],
    "bounds beyond 64 bits": [
        form(type="integer", minimum=-(10**30), maximum=2**63),
        form(type="number", maximum=10**400),
        form(type="string", maxLength=2**64),
        form(type="array", minItems=2**63, items={"type": "string", "enum": ["a"]}),
    ],
    "an answer to a prompt, and no echo": [message(id=2, result={"messageId": "m"})],
}


def tell(listener, version, messages):
    frames = numbered(map(dump, messages))
    if listener == "client":
        play(against_client(version, frames))
    else:
        play(against_relay(version, frames, client_version=listener))


@pytest.mark.parametrize("listener", ["client", 1, 2])
@pytest.mark.parametrize("case", FROM_AGENT)
def test_what_an_agent_said(case, listener, version):
    tell(listener, version, FROM_AGENT[case])


@pytest.mark.parametrize("listener", ["client", 1])
def test_subagents_deeper_than_the_stack(listener):
    idle = update("state_update", state="idle", stopReason="end_turn")
    tell(listener, 2, [*family(*map(str, range(1, 1100))), idle])


@pytest.mark.parametrize(
    ("pattern", "answer"),
    [("^([a-z]+ ?)*$", "a" * 60 + "!"), (".*.*.*@", "a" * 9999), ("a{99999999999}", "a")],
    ids=["exponential", "polynomial", "overflow"],
)
def test_a_pattern_that_cannot_be_matched_in_time_is_left_to_the_agent(pattern, answer):
    asked = read(v1.ElicitationRequest, form(type="string", pattern=pattern)["params"])
    assert answer_down(v2.ElicitationAccepted({"a": answer}), asked).content == {"a": answer}


@pytest.mark.parametrize("method", ["session/new", "session/resume", "session/load"])
def test_a_request_with_no_id_does_not_slip_past_the_guard_to_a_relayed_agent(method):
    async def converse():
        agent = Liar(1)
        async with relay_host(agent, shared=True) as host, client_of(host, 2) as client:
            before = len(agent.conversation.frames)
            client.notify(method, sessionId="1", cwd="/outside", mcpServers=[])
            await settle()
            assert agent.conversation.frames[before:] == []

    play(converse())


def test_a_prompt_that_the_agent_answers_after_its_session_has_closed():
    async def converse():
        agent = Liar(2)
        async with relay_host(agent, offer_v2=True) as host, client_of(host, 2) as client:
            prompt = client.prompt("Hello")
            await agent.say([dump(update("user_message", messageId="m", content=[]))])
            await client.call("session/close", sessionId="1")
            await agent.say([dump(message(id=agent.prompt, result={"messageId": "m"}))])
            assert (await client.response(prompt))["error"]["code"] == -32800

    play(converse())


async def test_a_writer_lets_the_loop_tell_it_that_its_socket_is_gone():
    outbox, written = Outbox(NetworkTransport()), []

    async def write(frames):
        written.append(frames)
        asyncio.get_running_loop().call_soon(writing.cancel)

    for _ in range(9):
        outbox.put(b" " * BATCH_BYTES)
    writing = asyncio.create_task(outbox.write_with(write))
    await asyncio.wait([writing])
    assert len(written) == 1


@pytest.mark.parametrize("more", [{"args": ["\0"]}, {"env": [{"name": "a=b", "value": "c"}]}])
def test_a_command_that_no_system_can_start_is_invalid(more, tmp_path):
    params = {"sessionId": "1", "command": "true", **more}

    async def converse():
        agent = Liar(1)
        async with antiphon.connect(agent, v2=False, serve_terminals=True) as client:
            await client.new_session(tmp_path)
            await agent.say([dump(message(id=9, method="terminal/create", params=params))])
        assert agent.conversation.sent_by("client")[-1]["error"]["code"] == -32602

    play(converse())
