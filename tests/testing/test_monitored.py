import os
import subprocess
import sys

import pytest

from antiphon import testing
from tests.support.command import DEMO_AGENT
from tests.support.wire import Scripted


async def answers_twice(wire):
    await wire.open()
    request = await wire.expect("session/prompt")
    wire.reply(request, messageId="u")
    wire.reply(request, messageId="u")
    wire.update("user_message", messageId="u", content=request["params"]["prompt"])
    wire.state("running")
    wire.end()


async def converse(agent, **options):
    async with testing.connect(agent, **options) as connection:
        return await (await connection.new_session()).prompt("hi")


async def test_an_agent_in_either_version_with_its_messages(agent, version):
    seen = testing.Conversation()
    assert (await converse(agent, version=version, conversation=seen)).text == "hi"
    assert seen.sent_by("agent")[0]["result"]["protocolVersion"] == version


async def test_a_command_gets_its_environment_and_must_speak_the_version():
    with pytest.raises(AssertionError, match="speaks v1, not v2"):
        await converse(DEMO_AGENT, env={"ANTIPHON_V2": "0"})


async def test_a_broken_rule_fails_the_test_unless_it_is_ignored():
    with pytest.raises(testing.RulesBroken, match=r"FRAME-4 \(MUST, agent\) at line 7"):
        await converse(Scripted(answers_twice))
    await converse(Scripted(answers_twice), ignore=["FRAME-4"])


async def test_a_test_that_fails_by_itself_is_told_of_the_breaches():
    async def fail():
        async with testing.connect(Scripted(answers_twice)) as connection:
            await (await connection.new_session()).prompt("hi")
            raise KeyError

    with pytest.raises(KeyError, match="FRAME-4"):
        await fail()


USERS_TESTS = """
import asyncio, sys

def test_nothing_is_loaded_unasked():
    assert {m for m in sys.modules if m.startswith(("antiphon.", "msgspec"))} == {
        "antiphon.pytest_plugin"
    }

def test_versions(acp_connect, acp_version):
    from antiphon.demo.agent import agent

    async def version():
        async with acp_connect(agent) as connection:
            return connection.protocol_version

    assert asyncio.run(version()) == acp_version
"""


def test_the_plugin_needs_no_other_and_costs_nothing_unused(tmp_path):
    (tmp_path / "test_mine.py").write_text(USERS_TESTS)
    command = [sys.executable, "-m", "pytest", "-p", "antiphon.pytest_plugin", "-W", "error"]
    env = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert "3 passed" in done.stdout, done.stdout
