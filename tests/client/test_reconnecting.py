"""A client of a URL goes on across cuts. `make cuts` tries 200 seeds."""

import asyncio
import os
import random
from contextlib import AsyncExitStack
from urllib.parse import urlsplit

import pytest

import antiphon
from antiphon.protocol import v2
from tests.support.conversations import Conversation
from tests.support.serving import SCHEMES, TOKEN, WATCH_TOKEN, Cable, endpoint, eventually, served

SEEDS = range(int(os.environ.get("CUT_SEEDS", "8")))
WORDS = [f"w{number} " for number in range(20)]


@pytest.fixture(params=SCHEMES)
def scheme(request):
    return request.param


@pytest.fixture
async def server(agent, tmp_path):
    async with served(agent, tmp_path) as server:
        yield server


@pytest.fixture
async def cable(server):
    async with Cable(server) as cable:
        yield cable


@pytest.fixture
async def client(cable, scheme):
    async with antiphon.connect(endpoint(cable, scheme), token=TOKEN) as client:
        yield client


def hosted(server, session):
    return server.app.access.host.registry.open[session.id]


def said(updates):
    """Return the agent's text as a reader who only ever appends would show it."""
    blocks = []
    for update in updates:
        if isinstance(update, v2.AgentMessageChunk):
            blocks.append(update.content)
        elif isinstance(update, v2.AgentMessage):
            blocks += update.content or ()
    return "".join(block.text for block in blocks)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.rule("KEY-2", "RES-9")
async def test_cuts_at_seeded_points_lose_and_repeat_nothing(agent, server, tmp_path, seed):
    rng = random.Random(seed)
    scheme, pause = SCHEMES[seed % 2], rng.choice([0, 0.001, 0.004])

    async def scout(turn):
        await turn.say("Found it")

    @agent.on_prompt
    async def work(turn):
        plan = await turn.plan(["Talk", "Run"], plan_id=turn.text)
        for word in WORDS:
            await turn.say(word)
            await asyncio.sleep(pause)
        async with turn.tool("Run", kind="execute") as tool:
            await tool.require("May I?")
            await tool.show("done")
        await turn.subagent("Scout", scout, "Look")
        await plan.mark(0, "completed")

    async with AsyncExitStack() as stack:
        cables = [await stack.enter_async_context(Cable(server)) for _ in range(2)]
        urls = [endpoint(cable, scheme) for cable in cables]
        driver = antiphon.connect(urls[0], token=TOKEN, on_permission=antiphon.allow_all)
        session = await (await stack.enter_async_context(driver)).new_session(tmp_path)
        watcher = antiphon.connect(urls[1], token=WATCH_TOKEN)
        watched = await (await stack.enter_async_context(watcher)).resume_session(session.id)
        state = session.state
        way = rng.choice(["up", "down", "down"])
        cables[0].plan = [(way, rng.randrange(800 if way == "up" else 18_000))]
        cables[0].plan += [(rng.choice(["up", "down"]), rng.randrange(3000)) for _ in range(2)]
        cables[1].plan = [("down", rng.randrange(18_000)), ("down", rng.randrange(3000))]

        for text in "one", "two", "three":
            prompt = session.prompt(text)
            assert said([update async for update in prompt]) == "".join(WORDS)
            result = await prompt
            assert (result.stop_reason, result.text) == ("end_turn", "".join(WORDS))

        truth = hosted(server, session).tree
        await eventually(lambda: watched.state == truth.root)
        assert all(cable.cuts for cable in cables)
        assert session.state is state
        assert state == truth.root
        assert [m.text for m in state.user_messages.values()] == ["one", "two", "three"]
        assert {call.status for call in state.tool_calls.values()} == {"completed"}
        for view in session, watched:
            children = {child.id: child.state for child in view.children.values()}
            assert children == {key: truth.states[key] for key in truth.root.subagents}


async def test_a_turn_that_ends_during_the_cut_ends_its_prompt(
    agent, server, cable, client, tmp_path
):
    @agent.on_prompt
    async def work(turn):
        cable.cut(stay_down=True)
        await turn.say("All ")
        await turn.say("done")

    session = await client.new_session(tmp_path)
    prompt = session.prompt("go")
    await eventually(lambda: hosted(server, session).tree.root.status.stop_reason)
    cable.up.set()

    assert said([update async for update in prompt]) == "All done"
    assert (await prompt).stop_reason == "end_turn"


async def test_what_is_sent_during_a_cut_waits_in_order(agent, cable, client, tmp_path):
    @agent.on_prompt
    async def work(turn):
        await turn.say(turn.text)
        if turn.text == "forever":
            await asyncio.Event().wait()

    session = await client.new_session(tmp_path)
    first = session.prompt("forever")
    await eventually(lambda: session.state.agent_messages)
    await cable.cut_until_noticed()
    session.cancel()
    second = session.prompt("next")
    cable.up.set()

    assert (await first).stop_reason == "cancelled"
    assert ((await second).stop_reason, (await second).text) == ("end_turn", "next")


@pytest.mark.rule("ERR-5")
async def test_a_cancel_that_was_heard_is_not_repeated(agent, cable, client, tmp_path):
    go_on = asyncio.Event()

    @agent.on_prompt
    async def work(turn):
        await turn.say("Working")
        await go_on.wait()

    session = await client.new_session(tmp_path)
    await session.prompt("first").cancel()
    second = session.prompt("second")
    await eventually(lambda: second.message_id and session.state.busy)
    cable.cut()
    await session.set_title("After the cut")
    go_on.set()

    assert (await second).stop_reason == "end_turn"


@pytest.mark.parametrize("scheme", ["ws"])  # over HTTP, a client that hears nothing stops sending
@pytest.mark.rule("ERR-5")
async def test_a_cancel_in_doubt_spares_newer_work_and_revives_no_prompt(
    agent, server, cable, client, tmp_path
):
    go_on = asyncio.Event()

    @agent.on_prompt
    async def work(turn):
        await turn.say(turn.text)
        try:
            await go_on.wait()
        except asyncio.CancelledError:
            cable.cut(stay_down=True)  # the cancel was heard, but its sender cannot know
            raise

    session = await client.new_session(tmp_path)
    session.prompt("first")
    await eventually(lambda: session.state.agent_messages)
    cable.flowing.clear()
    await session.set_title("The last that is heard")
    held = session.prompt("held")
    session.cancel()
    await eventually(lambda: hosted(server, session).tree.root.status.stop_reason)
    async with antiphon.connect(endpoint(server), token=TOKEN) as rival:
        theirs = await rival.resume_session(session.id)
        newer = theirs.prompt("newer")
        await eventually(lambda: newer.message_id)
        cable.flowing.set()
        cable.up.set()
        with pytest.raises(antiphon.ConnectionClosed, match="cancel"):
            await held
        await session.set_title("After the cut")
        go_on.set()
        assert (await newer).stop_reason == "end_turn"
    assert [message.text for message in theirs.state.user_messages.values()] == ["first", "newer"]


async def test_an_open_question_is_withdrawn_and_asked_again(agent, cable, scheme, tmp_path):
    asked, withdrawn = [], asyncio.Event()

    @agent.on_prompt
    async def work(turn):
        await turn.require("May I?")
        await turn.say("Allowed")

    async def decide(permission):
        asked.append(permission)
        if len(asked) == 1:
            cable.cut()
            try:
                await asyncio.Event().wait()
            finally:
                withdrawn.set()
        return True

    url = endpoint(cable, scheme)
    async with antiphon.connect(url, token=TOKEN, on_permission=decide) as client:
        result = await (await client.new_session(tmp_path)).prompt("go")

    assert (result.text, len(asked), withdrawn.is_set()) == ("Allowed", 2, True)


async def test_history_that_was_not_asked_for_stays_away(server, cable, client, tmp_path):
    async with antiphon.connect(endpoint(server), token=TOKEN) as earlier:
        old = await earlier.new_session(tmp_path)
        await old.prompt("old")
    session = await client.resume_session(old.id, replay=False)
    await session.prompt("new")
    cable.cut()
    await session.prompt("newer")

    assert [message.text for message in session.state.messages] == ["new", "new", "newer", "newer"]


async def test_a_replay_that_is_cut_arrives_once(server, cable, scheme, tmp_path):
    async with antiphon.connect(endpoint(server), token=TOKEN) as earlier:
        old = await earlier.new_session(tmp_path)
        for word in WORDS:
            await old.prompt(word)
    seen = []
    url = endpoint(cable, scheme)
    async with antiphon.connect(url, token=TOKEN, on_update=lambda _, u: seen.append(u)) as client:
        cable.plan = [("down", 3000)]
        session = await client.resume_session(old.id, tmp_path)
        await session.prompt("end")

    assert cable.cuts == 1
    assert said(seen) == "".join(WORDS) + "end"


@pytest.mark.rule("ERR-5")
async def test_an_extension_is_not_repeated(agent, cable, client):
    calls = []

    @agent.on("_acme/pay")
    async def pay(params, context):
        calls.append(params)
        cable.cut()

    with pytest.raises(antiphon.ConnectionClosed):
        await client.request("_acme/pay")

    assert [info async for info in client.list_sessions()] == []
    assert len(calls) == 1


async def test_a_session_deleted_during_the_cut_ends_alone(agent, server, cable, client, tmp_path):
    @agent.on_prompt
    async def work(turn):
        await turn.say(turn.text)
        if turn.text == "forever":
            await asyncio.Event().wait()

    doomed, other = await client.new_session(tmp_path), await client.new_session(tmp_path)
    prompt = doomed.prompt("forever")
    await eventually(lambda: prompt.message_id and doomed.state.agent_messages)
    cable.cut(stay_down=True)
    async with antiphon.connect(endpoint(server), token=TOKEN) as rival:
        await rival.delete_session(doomed.id)
    cable.up.set()

    assert "not found" in (await prompt).error.message
    assert (await other.prompt("still here")).text == "still here"


async def test_a_restarted_server_is_rejoined_and_logged_in_to(agent, scheme, tmp_path):
    agent.on_login("badge", "Show a badge")(lambda context: True)
    store = tmp_path / "sessions.db"
    async with AsyncExitStack() as stack:
        async with served(agent, tmp_path, store=store) as first:
            connection = antiphon.connect(endpoint(first, scheme), token=TOKEN)
            await (await stack.enter_async_context(connection)).login("badge")
            session = await connection.new_session(tmp_path)
            await session.prompt("before")
        prompt = session.prompt("after")
        async with served(agent, tmp_path, store=store, port=urlsplit(first.url).port):
            await prompt

    assert [m.text for m in session.state.messages] == ["before", "before", "after", "after"]


@pytest.mark.rule("SYS-1")
async def test_the_system_prompt_is_sent_again(tmp_path):
    agent = antiphon.Agent("instructed", system_prompt=True)
    agent.on_prompt(lambda turn: turn.say(turn.text))
    async with (
        served(agent, tmp_path) as server,
        Cable(server) as cable,
        antiphon.connect(endpoint(cable, "ws"), token=TOKEN) as client,
    ):
        session = await client.new_session(tmp_path, system_prompt="Be brief")
        cable.cut()
        await session.prompt("after")

    *_, rejoined = Conversation.of_this_test
    assert "Be brief" in str(rejoined.frames)


async def test_a_login_is_repeated_even_before_the_first_session(agent, scheme, tmp_path):
    agent.on_login("badge", "Show a badge")(lambda context: True)
    async with AsyncExitStack() as stack:
        async with served(agent, tmp_path) as first:
            connection = antiphon.connect(endpoint(first, scheme), token=TOKEN)
            await (await stack.enter_async_context(connection)).login("badge")
        async with served(agent, tmp_path, port=urlsplit(first.url).port):
            session = await connection.new_session(tmp_path)
            assert (await session.prompt("in")).text == "in"


async def test_it_gives_up_on_a_server_that_says_nothing(cable):
    async with antiphon.connect(endpoint(cable, "ws"), token=TOKEN, reconnect=0.2) as client:
        cable.cut(stay_down=True)
        assert "did not answer. Gave up reconnecting" in str(await client.wait_closed())


async def test_it_gives_up_on_a_server_that_stays_away(agent, scheme, tmp_path):
    async with AsyncExitStack() as stack:
        async with served(agent, tmp_path) as server:
            connection = antiphon.connect(endpoint(server, scheme), token=TOKEN, reconnect=0.2)
            session = await (await stack.enter_async_context(connection)).new_session(tmp_path)
        with pytest.raises(antiphon.ConnectionClosed, match=r"Gave up reconnecting after 0\.2 s"):
            await session.prompt("anybody?")


@pytest.mark.faulty_peer
async def test_it_gives_up_on_a_prompt_that_cuts_each_connection(tmp_path):
    agent = antiphon.Agent("small", limits=antiphon.Limits(message_bytes=10_000))
    agent.on_prompt(lambda turn: turn.say(turn.text))
    async with (
        served(agent, tmp_path) as server,
        antiphon.connect(endpoint(server, "ws"), token=TOKEN, reconnect=0.5) as client,
    ):
        session = await client.new_session(tmp_path)
        with pytest.raises(antiphon.ConnectionClosed, match="each time session/prompt was sent"):
            await session.prompt("x" * 30_000)
        assert (await session.prompt("short")).text == "short"


async def test_it_stops_at_once_when_the_token_is_no_longer_good(server, cable, client):
    server.app.access.token = "another"
    cable.cut()

    assert "refused the token" in str(await client.wait_closed())


async def test_in_v1_a_cut_ends_the_connection(cable, scheme, tmp_path):
    async with antiphon.connect(endpoint(cable, scheme), token=TOKEN, v2=False) as client:
        await client.new_session(tmp_path)
        cable.cut()
        assert isinstance(await client.wait_closed(), antiphon.ConnectionClosed)
