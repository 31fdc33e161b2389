"""Several clients share a session, over both transports and in both versions."""

import asyncio
from contextlib import AsyncExitStack
from functools import partial

import pytest

import antiphon
from antiphon.protocol import v2
from tests.support.serving import TOKEN, WATCH_TOKEN, Cable, endpoint, eventually, served

MIB = 1024 * 1024


@pytest.fixture
async def join(server, scheme):
    async with AsyncExitStack() as stack:

        async def join(via=server, token=TOKEN, **options):
            connection = antiphon.connect(endpoint(via, scheme), token=token, **options)
            return await stack.enter_async_context(connection)

        yield join


def texts(session):
    return [message.text for message in session.state.messages]


async def test_clients_of_both_versions_see_each_others_turns(join, tmp_path):
    new, old = await join(), await join(v2=False)
    first = await new.new_session(tmp_path)
    second = await old.resume_session(first.id, tmp_path)
    await first.prompt("from v2")
    await eventually(lambda: len(texts(second)) == 2)
    await second.prompt("from v1")

    assert (new.protocol_version, old.protocol_version) == (2, 1)
    await eventually(lambda: texts(first) == ["from v2", "from v2", "from v1", "from v1"])
    assert texts(second) == texts(first)


@pytest.mark.rule("RES-3", "RES-5")
async def test_a_late_joiner_has_no_gap_and_no_repeat(agent, join, version, tmp_path):
    joined, words = asyncio.Event(), []

    @agent.on_prompt
    async def count(turn):
        while not joined.is_set():
            words.append(f"{len(words)} ")
            await turn.say(words[-1])
            await asyncio.sleep(0.002)
        await turn.say("end")

    session = await (await join()).new_session(tmp_path)
    prompt = session.prompt("count")
    await eventually(lambda: len(words) > 20)
    late = await (await join(v2=version == 2)).resume_session(session.id, tmp_path)
    joined.set()

    assert (await prompt).text == "".join(words) + "end"
    await eventually(lambda: texts(late)[-1].endswith("end"))
    assert texts(late) == texts(session)


@pytest.fixture
def asking(agent):
    @agent.on_prompt
    async def ask(turn):
        async with turn.tool("Deploy") as tool:
            await tool.require("May I?")
        await turn.say("Allowed")


async def test_the_first_answer_wins_and_the_rest_are_withdrawn(asking, join, version, tmp_path):
    asked, withdrawn = asyncio.Event(), asyncio.Event()

    async def hesitate(permission):
        asked.set()
        try:
            await asyncio.Event().wait()
        finally:
            withdrawn.set()

    session = await (await join(on_permission=hesitate)).new_session(tmp_path)
    other = await join(v2=version == 2, on_permission=lambda permission: asked.wait())
    await other.resume_session(session.id, tmp_path)

    assert (await session.prompt("go")).text == "Allowed"
    await withdrawn.wait()


async def test_a_question_with_nobody_attached_waits(asking, url, join, version, tmp_path):
    asked = asyncio.Event()

    async def hesitate(permission):
        asked.set()
        await asyncio.Event().wait()

    async with antiphon.connect(url, token=TOKEN, on_permission=hesitate) as leaver:
        left = await leaver.new_session(tmp_path)
        left.prompt("go")
        await asked.wait()
    client = await join(v2=version == 2, on_permission=antiphon.allow_all)
    session = await client.resume_session(left.id, tmp_path)

    await eventually(lambda: texts(session) == ["go", "Allowed"])


async def test_a_stalled_joiner_holds_no_other_up(agent, server, join, tmp_path):
    @agent.on_prompt
    async def flood(turn):
        for _ in range(12):
            await turn.say("x" * MIB)

    session = await (await join()).new_session(tmp_path)
    await session.prompt("go")
    audience = server.app.access.host.registry.open[session.id].audience
    async with Cable(server) as cable:
        stalled = await join(cable, WATCH_TOKEN)
        cable.flowing.clear()
        resuming = asyncio.create_task(stalled.resume_session(session.id, tmp_path))
        await eventually(lambda: len(audience.callers) == 2)

        assert await session.set_title("Not locked") == "Not locked"
        cable.flowing.set()
        assert (await resuming).state.timeline == session.state.timeline


class TestPace:
    @pytest.fixture
    def agent(self):
        agent = antiphon.Agent("flood", limits=antiphon.Limits(backlog_bytes=4 * MIB))
        agent.sent, agent.may_start = 0, asyncio.Event()

        @agent.on_prompt
        async def flood(turn):
            await agent.may_start.wait()
            for agent.sent in range(1, 33):
                await turn.say("x" * MIB)

        return agent

    @pytest.fixture
    async def cable(self, server):
        async with Cable(server) as cable:
            yield cable

    async def test_the_only_client_slows_the_agent(self, agent, server, cable, join, tmp_path):
        session = await (await join(cable, reconnect=0)).new_session(tmp_path)
        (caller,) = server.app.access.host.registry.open[session.id].audience.callers
        cable.flowing.clear()
        prompt = session.prompt("go")
        agent.may_start.set()
        await eventually(lambda: agent.sent > 2)
        other = await join()
        for _ in range(20):  # round trips, in each of which a free agent would go on
            await other.request(v2.SESSION_LIST, v2.ListSessionsRequest())

        assert agent.sent < 32
        assert caller.peer.transport.backlog < 3 * MIB
        cable.flowing.set()
        assert len((await prompt).text) == 32 * MIB

    async def test_a_stalled_client_is_dropped_and_catches_up(
        self, agent, server, cable, join, tmp_path
    ):
        session = await (await join()).new_session(tmp_path)
        stalled = await (await join(cable)).resume_session(session.id)
        audience = server.app.access.host.registry.open[session.id].audience
        cable.flowing.clear()
        agent.may_start.set()

        assert len((await session.prompt("go")).text) == 32 * MIB
        assert len(audience.callers) == 1
        cable.flowing.set()
        await eventually(lambda: stalled.state.status.stop_reason)
        assert stalled.state == session.state

    async def test_the_only_client_is_dropped_if_it_never_reads(
        self, agent, cable, join, tmp_path, monkeypatch
    ):
        monkeypatch.setattr("antiphon.transport.network.base.SILENCE_TIMEOUT", 0.5)
        session = await (await join(cable)).new_session(tmp_path)
        cable.flowing.clear()
        session.prompt("go")
        agent.may_start.set()

        await eventually(lambda: agent.sent == 32)
        cable.flowing.set()

    async def test_a_stalled_watcher_holds_no_work_up(
        self, agent, server, cable, url, join, tmp_path
    ):
        async with antiphon.connect(url, token=TOKEN) as owner:
            session = await owner.new_session(tmp_path)
            await (await join(cable, WATCH_TOKEN)).resume_session(session.id)
            session.prompt("go")
            await eventually(lambda: session.state.busy)
        cable.flowing.clear()
        agent.may_start.set()

        await eventually(lambda: agent.sent == 32)


async def test_an_idle_session_leaves_memory_and_comes_back(agent, scheme, tmp_path):
    async with served(agent, tmp_path) as server:
        registry = server.app.access.host.registry
        registry._linger = 0.01
        connect = partial(antiphon.connect, endpoint(server, scheme), token=TOKEN)
        async with connect() as client:
            session = await client.new_session(tmp_path)
            await session.prompt("hello")
        await eventually(lambda: not registry.open)
        async with connect() as client:
            assert texts(await client.resume_session(session.id)) == ["hello", "hello"]
