"""The blocking client, from a script's thread and from one whose event loop is running."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import antiphon.sync
from antiphon.protocol import v2
from tests.support.agents import agent_script

HANDLER = """
await turn.say(turn.text)
if turn.text == "ask":
    await turn.require("Go on?")
    turn.session.start_turn(lambda turn: turn.usage(1, 2))
elif turn.text == "wait":
    await asyncio.Event().wait()
"""


@pytest.fixture(params=["script", "notebook"])
def run(request):
    async def cell(code):
        code()

    if request.param == "script":
        yield lambda code: code()
    else:
        loop = asyncio.new_event_loop()
        yield lambda code: loop.run_until_complete(cell(code))
        loop.close()


@pytest.fixture
def command(tmp_path):
    return [sys.executable, agent_script(tmp_path, HANDLER, "agent.toggle('brief', 'Brief')")]


def test_a_conversation(run, command, version, tmp_path):
    @run
    def converse():
        options = {"v2": version == 2, "on_permission": antiphon.allow_all}
        with antiphon.sync.connect(command, **options) as agent:
            session = agent.new_session(tmp_path)
            assert (session.parent, session.additional_directories) == (None, [])
            chunks = [u for u in session.prompt("one") if isinstance(u, v2.AgentMessageChunk)]
            assert [chunk.content.text for chunk in chunks] == ["one"]
            assert session.prompt("ask").result().text == "ask"
            assert v2.UsageUpdate(1, 2) in session.updates()
            waiting = session.prompt("wait")
            assert any(isinstance(update, v2.AgentMessageChunk) for update in waiting)
            assert not waiting.done
            assert waiting.cancel().stop_reason == "cancelled"
            assert waiting.done
            assert waiting.message_id in session.state.user_messages
            session.set_config("brief", True)
            session.close()
            [info] = agent.list_sessions()
            state = agent.resume_session(info.session_id).state
            assert (len(state.messages), state.config) == (6, {"brief": True})
            assert (agent.protocol_version, agent.info.name) == (version, "script")
        with pytest.raises(antiphon.ConnectionClosed):
            session.prompt("too late")


def test_an_interrupt_leaves_the_connection_usable(run, command):
    def interrupt(session, update):
        if isinstance(update, v2.AgentMessageChunk) and update.content.text == "wait":
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    @run
    def converse():
        with antiphon.sync.connect(command, v2=True, on_update=interrupt) as agent:
            session = agent.new_session()
            with pytest.raises(KeyboardInterrupt):
                session.prompt("wait").result()
            session.cancel()
            assert session.prompt("again").result().text == "again"


@pytest.mark.parametrize("name", ["Connection", "Session", "Prompt"])
def test_it_has_every_method_and_property_of_the_async_client(name, command):
    with antiphon.sync.connect(command) as agent:
        session = agent.new_session()
        ours = {"Connection": agent, "Session": session, "Prompt": session.prompt("one")}[name]
        public = [each for each in dir(getattr(antiphon, name)) if not each.startswith("_")]
        assert [each for each in public if not hasattr(ours, each)] == []


def test_a_failure_to_connect_leaves_nothing_open(run):
    @run
    def converse():
        with pytest.raises(antiphon.ConnectionClosed, match="Cannot start"):
            antiphon.sync.connect([os.devnull])


def test_a_call_inside_another_is_refused_and_does_no_harm(agent):
    refusals = []

    def intrude(session, update):
        if isinstance(update, v2.AgentMessageChunk):
            with ThreadPoolExecutor() as threads:
                refusals.append(threads.submit(client.new_session).exception())
            with pytest.raises(RuntimeError) as raised:
                client.close()
            refusals.append(raised.value)

    with antiphon.sync.connect(agent, on_update=intrude) as client:
        assert client.new_session().prompt("one").result().text == "one"
        assert len(client.list_sessions()) == 1
    assert ["inside another call" in str(refusal) for refusal in refusals] == [True, True]


def test_a_connection_that_is_left_open_is_closed_at_exit():
    program = """
import antiphon.sync
agent = antiphon.Agent("a")
@agent.on_prompt
async def reply(turn):
    try:
        await turn.say("working")
        await turn.take_prompt(wait=True)
    finally:
        print("ended")
prompt = antiphon.sync.connect(agent).new_session().prompt("go")
any(type(update).__name__ == "AgentMessageChunk" for update in prompt)
"""
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (ran.stdout, ran.stderr) == ("ended\n", "")
