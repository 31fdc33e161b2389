"""Which version a client ends up speaking, whatever the agent makes of its offer."""

import subprocess
import sys

import pytest

import antiphon
from tests.support.wire import INFO, Scripted

V1 = {"result": {"protocolVersion": 1, "agentCapabilities": {}}}
V2 = {"result": {"protocolVersion": 2, "info": INFO, "capabilities": {"session": {}}}}
FAILS = {"error": {"code": -32603, "message": "Unknown version"}}
ONLY_V2 = {"error": {"code": -32022, "message": "No", "data": {"requested": 1, "supported": [2]}}}
EXITS = None


def answering(*connections):
    """Return an agent that has a list of answers to `initialize` for each time it is started."""
    remaining = iter(connections)

    async def script(wire):
        for answer in next(remaining):
            request = await wire.expect("initialize")
            agent.offers.append(request["params"])
            if answer is EXITS:
                await wire.transport.close()
            else:
                wire.send(id=request["id"], **answer)

    agent = Scripted(script)
    agent.offers = []
    return agent


@pytest.mark.rule("INIT-5")
@pytest.mark.parametrize(
    ("connections", "offered"),
    [
        ([[V1]], [2]),
        ([[{"result": {"protocolVersion": 2, "agentCapabilities": {}}}]], [2]),
        ([[FAILS], [V1]], [2, 1]),
        ([[EXITS], [V1]], [2, 1]),
    ],
    ids=["answers 1", "says 2 and means 1", "fails", "exits"],
)
async def test_a_v1_agent_gets_our_v1_capabilities_after_a_v2_offer(connections, offered):
    agent = answering(*connections)
    async with antiphon.connect(agent, v2=True) as connection:
        assert connection.protocol_version == 1

    assert [offer["protocolVersion"] for offer in agent.offers] == offered
    assert agent.offers[-1]["clientCapabilities"]["subagents"] == {}


@pytest.mark.parametrize("connections", [[[V1, V1]], [[V1, FAILS], [V1]]])
async def test_files_are_offered_again_in_v1_since_routers_drop_them(connections):
    agent = answering(*connections)
    async with antiphon.connect(agent, v2=True, serve_files=True):
        pass

    assert agent.offers[-1]["protocolVersion"] == 1
    assert agent.offers[-1]["clientCapabilities"]["fs"]["writeTextFile"] is True


@pytest.mark.parametrize("answer", [ONLY_V2, V2])
async def test_an_agent_that_refuses_v1_gets_an_error_that_names_the_flag(answer):
    with pytest.raises(antiphon.ConnectionClosed, match="ANTIPHON_V2=1"):
        async with antiphon.connect(answering([answer]), v2=False):
            pass


async def test_the_real_failure_of_a_v2_agent_is_not_hidden_by_the_fallback():
    with pytest.raises(antiphon.RequestError, match="Unknown version"):
        async with antiphon.connect(answering([FAILS], [ONLY_V2]), v2=True):
            pass


AGENT = """
import antiphon

agent = antiphon.Agent("idle", store=":memory:")

@agent.on_prompt
async def reply(turn): ...
"""


@pytest.mark.parametrize(
    ("flag", "ours", "theirs", "version"),
    [
        (None, None, None, 1),
        (None, "1", None, 2),
        (False, "1", None, 1),
        (True, None, "0", 1),
    ],
)
async def test_v2_with_a_command_needs_the_flag_on_both_ends(
    monkeypatch, flag, ours, theirs, version
):
    if ours:
        monkeypatch.setenv("ANTIPHON_V2", ours)
    command = [sys.executable, "-c", AGENT + "agent.run()"]
    async with antiphon.connect(command, v2=flag, env={"ANTIPHON_V2": theirs}) as connection:
        assert connection.protocol_version == version


def test_a_v2_conversation_loads_nothing_of_v1():
    program = """
import asyncio, sys

async def main():
    async with antiphon.connect(agent) as client:
        await client.new_session()

asyncio.run(main())
assert "antiphon.protocol.v1" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", AGENT + program], check=True)
