"""`initialize`, and what may happen before and after it."""

import pytest

from tests.support.wire import INFO, wire_to

pytestmark = pytest.mark.faulty_peer


@pytest.mark.rule("INIT-2")
@pytest.mark.parametrize("version", [None, "2", 2.5, True, -1, 65536])
async def test_the_version_is_checked_first(agent, version):
    async with wire_to(agent) as wire:
        error = await wire.error("initialize", protocolVersion=version)
    assert (error["code"], "protocolVersion" in error["message"]) == (-32602, True)


@pytest.mark.rule("INIT-3", "INIT-6")
async def test_no_version_fits(agent):
    async with wire_to(agent) as wire:
        error = await wire.error("initialize", protocolVersion=0, info=INFO)
        assert (error["code"], error["data"]["requested"]) == (-32022, 0)
        assert 2 in error["data"]["supported"]
        wire.notify("session/cancel", sessionId="s")
        assert (await wire.error("session/new"))["code"] == -32600
    assert wire.outline() == ["response", "response"]


@pytest.mark.rule("INIT-1", "INIT-4", "INIT-9", "EXT-2")
async def test_a_later_version_is_answered_in_ours(agent):
    async with wire_to(agent) as wire:
        assert (await wire.error("initialize", protocolVersion=2))["code"] == -32602
        result = await wire.call("initialize", protocolVersion=9, info="?", future={})
    assert (result["protocolVersion"], result["info"]["name"]) == (2, "tester")
    assert result["info"]["version"]
    assert result["capabilities"]["session"]["prompt"]["image"] == {}


@pytest.mark.rule("INIT-7", "INIT-8", "AUTH-3")
async def test_initialize_repeats_until_the_first_other_request(agent, tmp_path):
    agent.terminal_login("key", "Key", ["--login"])
    agent.on_auth_status(lambda context: True)
    async with wire_to(agent) as wire:
        assert (await wire.initialize(auth={"terminal": True}))["authMethods"] == []
        assert (await wire.initialize(auth={"terminal": {}}))["authMethods"]
        assert (await wire.error("initialize", protocolVersion=0))["code"] == -32022
        assert await wire.call("auth/logout") == {}
        assert (await wire.error("initialize", protocolVersion=2, info=INFO))["code"] == -32600
        assert await wire.new_session(tmp_path)
