"""When the agent dies, the store fails or the bridge ends."""

import asyncio
import signal

import psutil
import pytest

import antiphon
from antiphon.host.in_process import InProcess
from antiphon.protocol.errors import ConnectionClosed, StoreError
from antiphon.relay import relay_host
from antiphon.store import MemoryStore
from tests.support.agents import gone
from tests.support.wire import wire_to, wire_to_process


@pytest.mark.rule("STATE-5", "RES-11")
async def test_death_ends_the_turn_and_the_next_prompt_restores(connect, behind, tmp_path):
    async with connect(behind.bridge()) as agent:
        session = await agent.new_session(tmp_path)
        await session.set_config("mode", "plan")
        result = await session.prompt("die")
        assert result.stop_reason == "error"
        assert "exited with status 3" in result.error.message
        assert "out of cheese" in result.error.message
        assert session.state.tool_calls["t"].status == "failed"

        prompts = [session.prompt("recall"), session.prompt("mode")]
        assert [(await prompt).text for prompt in prompts] == ["die / recall", "plan"]
        assert len(session.state.messages) == 5


@pytest.mark.rule("PROMPT-3")
async def test_a_prompt_that_was_echoed_is_answered_though_the_agent_died(behind, tmp_path):
    async with antiphon.connect(behind.bridge(), v2=True) as agent:
        session = await agent.new_session(tmp_path)
        result = await session.prompt("die early")
        assert (result.stop_reason, [result.message_id]) == (
            "error",
            [*session.state.user_messages],
        )


async def test_a_session_that_cannot_be_restored_is_readable_and_says_so(behind, tmp_path):
    async with wire_to_process(*behind.bridge("forgetful")[1:]) as wire:
        await wire.initialize()
        session_id = await wire.new_session(tmp_path)
        wire.prompt("die")
        await wire.idle()
        refusal = (await wire.response(wire.prompt("recall")))["error"]
        assert "cannot restore this session" in refusal["message"]

        start = len(wire.seen)
        setup = {"cwd": str(tmp_path), "replayFrom": {"type": "start"}}
        await wire.call("session/resume", sessionId=session_id, **setup)
        assert wire.outline(start)[:2] == ["user_message", "tool_call_update"]
        assert "cannot restore this session" in (await wire.update("notice"))["description"]

        await wire.new_session(tmp_path)
        wire.prompt("recall")
        assert (await wire.update("agent_message_chunk"))["content"]["text"] == "recall"
    assert len(behind.heard("session/prompt")) == 2


async def test_an_empty_session_that_the_agent_never_saved_goes_on(connect, behind, tmp_path):
    async with connect(behind.bridge()) as agent:
        session_id = (await agent.new_session(tmp_path)).id
    for expected in ("recall", "recall / recall"):
        async with connect(behind.bridge()) as agent:
            assert [info.session_id async for info in agent.list_sessions()] == [session_id]
            session = await agent.resume_session(session_id)
            assert (await session.prompt("recall")).text == expected


async def test_an_agent_that_died_while_idle_restarts_for_any_request(behind, tmp_path):
    async with antiphon.connect(behind.bridge(), v2=True) as agent:
        session = await agent.new_session(tmp_path)
        await session.prompt("one")
        assert (await session.prompt("die")).stop_reason == "error"
        pid = (await agent.request("_example/echo"))["pid"]
        await session.set_config("mode", "plan")
        assert (await agent.request("_example/echo"))["pid"] == pid
        assert (await session.prompt("recall")).text == "one / die / recall"


@pytest.mark.parametrize("behind", [1], indirect=True)
@pytest.mark.parametrize("ending", [None, signal.SIGTERM, signal.SIGKILL])
async def test_no_process_outlives_the_bridge(behind, tmp_path, ending):
    async with wire_to_process(*behind.bridge("stubborn")[1:]) as wire:
        await wire.initialize()
        await wire.new_session(tmp_path)
        await end_bridge(wire, ending)


@pytest.mark.parametrize("behind", [1], indirect=True)
@pytest.mark.parametrize("restoring_for", ["prompt", "resume"])
async def test_the_bridge_ends_though_its_agent_hangs(behind, tmp_path, restoring_for):
    async with wire_to_process(*behind.bridge("stuck")[1:]) as wire:
        await wire.initialize()
        session_id = await wire.new_session(tmp_path)
        wire.prompt("die")
        await wire.idle()
        if restoring_for == "prompt":
            wire.prompt("hello")
        else:
            wire.ask("session/resume", sessionId=session_id, cwd=str(tmp_path))
        while not (tmp_path / "stuck").exists():
            await asyncio.sleep(0.01)
        await end_bridge(wire, None)


async def end_bridge(wire, by_signal):
    """End the bridge's input, or signal it alone, and wait until its whole tree is gone."""
    bridge = psutil.Process(wire.transport.pid)
    tree = [process.pid for process in (bridge, *bridge.children(recursive=True))]
    assert len(tree) > 1
    if by_signal:
        bridge.send_signal(by_signal)
    else:
        await wire.transport._writer.close(1)
    await gone(*tree)


class WatchedStore(MemoryStore):
    """Calls `before_append(entry)`, which may wait or fail."""

    async def append(self, claim, entry, record=None):
        await self.before_append(entry)
        return await super().append(claim, entry, record)

    async def before_append(self, entry):
        pass


@pytest.mark.parametrize("behind", [1], indirect=True)
async def test_a_key_is_stored_before_a_v1_agent_gets_the_prompt(behind, tmp_path):
    store, heard_by_then = WatchedStore(), []

    async def slowly(entry):
        if entry.keys:
            await asyncio.sleep(0.3)  # time enough for a prompt to arrive, had it been sent
            heard_by_then.append(behind.heard("session/prompt"))

    store.before_append = slowly
    async with antiphon.connect(
        InProcess(lambda: relay_host(behind.plain(), store=store))
    ) as agent:
        assert (await (await agent.new_session(tmp_path)).prompt("hello")).text == "hello"
    assert heard_by_then == [[]]


@pytest.mark.rule("PROMPT-3")
@pytest.mark.parametrize("doomed", ["the prompt", "the end"])
async def test_nothing_is_acknowledged_that_could_not_be_stored(behind, tmp_path, doomed):
    store = WatchedStore()

    async def failing(entry):
        ends = any(getattr(n.update, "stop_reason", "") == "end_turn" for n in entry.updates)
        if entry.keys if doomed == "the prompt" else ends:
            raise StoreError("The disk is full")

    store.before_append = failing
    host = relay_host(behind.plain(), store=store, offer_v2=True)
    async with wire_to(InProcess(lambda: host)) as wire:
        await wire.initialize()
        await wire.new_session(tmp_path)
        asked = wire.prompt("hello", idempotencyKey="k")
        if doomed == "the prompt":
            with pytest.raises(ConnectionClosed):
                await wire.response(asked)
        else:
            assert (await wire.idle())["error"]["message"] == "The disk is full"
