"""Orders of messages that v2 allows an agent, and races with its death."""

import asyncio

import pytest

from antiphon.host.in_process import InProcess
from antiphon.relay import relay_host
from antiphon.session.tree import SessionTree
from antiphon.store import MemoryStore
from antiphon.store.contract import whole
from tests.support.wire import Scripted, wire_to

OPTIONS = [{"optionId": "yes", "name": "Yes", "kind": "allow_once"}]


def relayed(script, store=":memory:"):
    return wire_to(InProcess(lambda: relay_host(Scripted(script), store=store)))


async def see_out(agent):
    agent.reply(await agent.expect("session/close"))


@pytest.mark.rule("SESS-5")
async def test_what_comes_around_the_agents_answers_follows_ours(tmp_path):
    async def script(agent):
        await agent.greet()
        agent.notify("_example/ready")
        request = await agent.expect("session/new")
        agent.update("session_info_update", title="Early")
        agent.reply(request, sessionId="s")
        agent.state("requires_action")
        asked = agent.ask("session/request_permission", sessionId="s", title="?", options=OPTIONS)
        await agent.response(asked)
        agent.end()
        await see_out(agent)

    async with relayed(script) as wire:
        await wire.initialize()
        await wire.new_session(tmp_path)
        question = await wire.expect("session/request_permission")
        assert wire.outline()[:-1] == [
            *("response", "_example/ready"),
            *("response", "session_info_update", "requires_action"),
        ]
        wire.reply(question, outcome={"outcome": "cancelled"})
        await wire.idle()


@pytest.mark.rule("PROMPT-5")
async def test_an_answer_waits_until_its_trailing_echo_is_stored(tmp_path):
    async def script(agent):
        await agent.open()
        request = await agent.expect("session/prompt")
        agent.reply(request, messageId="m")
        await agent.response(agent.ask("_example/ping"))
        agent.update("user_message", messageId="m", content=request["params"]["prompt"])
        agent.state("running")
        await see_out(agent)

    store = MemoryStore()
    async with relayed(script, store) as wire:
        await wire.initialize()
        await wire.new_session(tmp_path)
        asked = wire.prompt("hello", idempotencyKey="k")
        wire.reply(await wire.expect("_example/ping"))
        await wire.response(asked)
        (entry,) = (entry for entry in whole(await store.read("s")) if entry.keys)
        assert (entry.keys, entry.updates[0].update.message_id) == ({"k": "m"}, "m")


@pytest.mark.rule("CANCEL-5")
async def test_a_dead_agents_question_is_withdrawn(tmp_path):
    async def script(agent):
        await agent.open()
        await agent.accept()
        agent.ask("session/request_permission", sessionId="s", title="?", options=OPTIONS)
        await agent.expect("_example/die")
        await agent.transport.close()

    async with relayed(script) as wire:
        await wire.initialize()
        await wire.new_session(tmp_path)
        wire.prompt("hello")
        question = await wire.expect("session/request_permission")
        wire.notify("_example/die")
        assert (await wire.expect("$/cancel_request"))["params"] == {"requestId": question["id"]}
        assert (await wire.idle())["stopReason"] == "error"


async def test_a_session_whose_agent_died_as_it_was_made_still_works(tmp_path):
    async def short_life(agent):
        await agent.open()
        await agent.transport.close()

    async def second_life(agent):
        await agent.greet()
        agent.reply(await agent.expect("session/resume"))
        await agent.accept()
        agent.end()
        await see_out(agent)

    class SlowStore(MemoryStore):
        async def create(self, record):
            await asyncio.sleep(0.05)
            return await super().create(record)

    lives = [second_life, short_life]
    async with relayed(lambda agent: lives.pop()(agent), SlowStore()) as wire:
        await wire.initialize()
        await wire.new_session(tmp_path)
        assert "result" in await wire.response(wire.prompt("hello"))
        assert (await wire.idle())["stopReason"] == "end_turn"


@pytest.mark.faulty_peer
@pytest.mark.rule("READ-2", "CFG-1")
async def test_what_reading_has_emptied_is_neither_passed_on_nor_replayed(tmp_path):
    def select(*groups):
        listed = [{"groupId": str(n), "name": "G", "options": g} for n, g in enumerate(groups)]
        named = {"type": "select", "configId": "c", "name": "C", "currentValue": "a"}
        return [named | {"options": listed}]

    choice, diff = {"value": "a", "name": "a"}, {"type": "diff", "changes": [0]}

    async def script(agent):
        await agent.greet()
        agent.reply(await agent.expect("session/new"), sessionId="s", configOptions=select([0]))
        await agent.accept()
        agent.update("config_option_update", configOptions=select([choice], [0]))
        agent.update(
            "tool_call_update", toolCallId="t", title="Edit", status="completed", content=[diff]
        )
        agent.update("tool_call_content_chunk", toolCallId="t", content=diff)
        agent.end()
        await see_out(agent)

    async with relayed(script) as wire:
        await wire.initialize()
        created = await wire.call("session/new", cwd=str(tmp_path))
        wire.ask("session/prompt", sessionId="s", prompt=[{"type": "text", "text": "hello"}])
        await wire.idle()
        replay = {"sessionId": "s", "cwd": str(tmp_path), "replayFrom": {"type": "start"}}
        resumed = await wire.call("session/resume", **replay)

    assert created["configOptions"][0]["options"] == [choice]
    assert resumed["configOptions"] == select([choice])
    assert "tool_call_content_chunk" not in wire.outline()


@pytest.mark.rule("KEY-2")
async def test_a_prompt_that_is_not_echoed_in_time_is_stored_all_the_same(tmp_path, monkeypatch):
    async def script(agent):
        await agent.open()
        request = await agent.expect("session/prompt")
        agent.reply(request, messageId="m")
        await agent.expect("_example/go_on")
        agent.update("user_message_chunk", messageId="m", content=request["params"]["prompt"][0])
        agent.state("running")
        agent.end()
        await see_out(agent)

    async def stored():
        updates = (update for entry in whole(await store.read("s")) for update in entry.updates)
        return [message.text for message in SessionTree("s", updates).root.messages]

    monkeypatch.setattr("antiphon.relay.prompts._ECHO_WAIT", 0)
    store = MemoryStore()
    async with relayed(script, store) as wire:
        await wire.initialize()
        await wire.new_session(tmp_path)
        await wire.response(wire.prompt("hello"))
        assert await stored() == ["hello"]
        wire.notify("_example/go_on")
        await wire.idle()
        assert await stored() == ["hello"]


@pytest.mark.rule("KEY-2")
async def test_a_prompt_that_the_agent_takes_for_a_retry_ends(tmp_path, monkeypatch):
    async def script(agent):
        await agent.open()
        agent.reply(await agent.expect("session/prompt"), messageId="m")
        await see_out(agent)

    monkeypatch.setattr("antiphon.relay.prompts._ECHO_WAIT", 0)
    monkeypatch.setattr("antiphon.relay.worker._START_TIMEOUT", 0)
    async with relayed(script) as wire:
        await wire.initialize()
        await wire.new_session(tmp_path)
        wire.prompt("hello", idempotencyKey="k")
        assert "had this prompt before" in (await wire.idle())["error"]["message"]
        assert wire.outline()[-4:] == ["user_message", "response", "running", "idle"]
