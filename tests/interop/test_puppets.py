"""Each SDK works with itself, so that a failure against Antiphon is about Antiphon."""

import asyncio

import pytest

from tests.support.puppets.control import SDKS, PeerError, official_agent, official_client
from tests.support.puppets.wire import INFO

AGENT = {"protocolVersion": 2, "info": INFO, "capabilities": {"session": {}}}


@pytest.mark.parametrize("scheme", ["ws", "http"])
@pytest.mark.parametrize("sdk", SDKS)
async def test_an_sdk_converses_with_itself_on_the_network(sdk, scheme):
    async with (
        official_agent(sdk, 2, scheme, ANTIPHON_TOKEN="secret") as (agent, url),
        official_client(sdk, 2, [url], ANTIPHON_TOKEN="secret") as client,
    ):
        answer = asyncio.create_task(client.request("initialize", protocolVersion=2, info=INFO))
        (await agent.next("initialize")).answer(**AGENT)
        assert (await answer)["info"] == INFO

        answer = asyncio.create_task(client.request("session/new", cwd="/project"))
        (await agent.next("session/new")).answer(sessionId="s")
        assert (await answer)["sessionId"] == "s"

        update = {"sessionUpdate": "state_update", "state": "running"}
        await agent.notify("session/update", sessionId="s", update=update)
        assert await client.next("session/update") == {"sessionId": "s", "update": update}

        answer = asyncio.create_task(client.request("_acme/count", of="sheep"))
        (await agent.next("_acme/count")).refuse(7, "Asleep")
        with pytest.raises(PeerError, match="Asleep"):
            await answer
