"""Listing, replay and import through the bridge."""

import json

import pytest

import antiphon
from antiphon import RequestError
from antiphon.protocol import v2
from antiphon.protocol.codec import encode
from antiphon.relay.restoring import news
from antiphon.session.tree import SessionTree
from antiphon.store import open_store
from antiphon.store.contract import whole


async def listed(agent):
    return [info.session_id async for info in agent.list_sessions()]


def texts(session):
    return [message.text for message in session.state.messages]


async def stored_size(behind, session_id):
    store = open_store(behind.store, "")
    try:
        return sum(len(encode(entry)) for entry in whole(await store.read(session_id)))
    finally:
        await store.close()


@pytest.mark.rule("RES-3", "RES-9")
async def test_replay_comes_from_our_log_and_reloading_adds_nothing(connect, behind, tmp_path):
    async with connect(behind.bridge()) as agent:
        session = await agent.new_session(tmp_path)
        for text in ("one", "two"):
            await session.prompt(text)
    size = await stored_size(behind, session.id)
    async with connect(behind.bridge()) as agent:
        for _ in range(3):
            again = await agent.resume_session(session.id)
            assert texts(again) == ["one", "one", "two", "two"]
            assert [*again.state.agent_messages] == [*session.state.agent_messages]
            await again.close()
        assert await stored_size(behind, session.id) == size
        again = await agent.resume_session(session.id)
        assert (await again.prompt("recall")).text == "one / two / recall"


async def test_a_session_made_without_us_is_listed_and_imported_once(connect, behind, tmp_path):
    async with antiphon.connect(behind.plain(), v2=True) as agent:
        theirs = await agent.new_session(tmp_path)
        await theirs.prompt("before")
    async with connect(behind.bridge()) as agent:
        ours = await agent.new_session(tmp_path)
        await ours.prompt("hello")
        assert await listed(agent) == [ours.id, theirs.id]
        session = await agent.resume_session(theirs.id)
        assert texts(session) == ["before", "as I recall"]
        await session.prompt("after")
        with pytest.raises(RequestError, match="No such session"):
            await agent.resume_session("unknown", tmp_path)
    async with connect(behind.bridge()) as agent:
        assert await listed(agent) == [theirs.id, ours.id]
        session = await agent.resume_session(theirs.id)
        assert texts(session) == ["before", "as I recall", "after", "after"]


async def test_turns_taken_without_us_are_added_once(connect, behind, tmp_path):
    async with connect(behind.bridge()) as agent:
        session = await agent.new_session(tmp_path)
        await session.prompt("recall")  # whose answer is a part of "as I recall"
    async with antiphon.connect(behind.plain(), v2=True) as agent:
        await (await agent.resume_session(session.id, tmp_path)).prompt("direct")
    async with connect(behind.bridge()) as agent:
        for _ in range(2):
            session = await agent.resume_session(session.id)
            assert texts(session) == ["recall", "recall", "direct", "as I recall"]
            await session.close()


async def test_a_session_that_the_agent_cannot_replay_goes_on(behind, tmp_path):
    async with antiphon.connect(behind.bridge("halting"), v2=True) as agent:
        session = await agent.new_session(tmp_path)
        await session.prompt("one")
    async with antiphon.connect(behind.bridge("halting"), v2=True) as agent:
        session = await agent.resume_session(session.id)
        await session.prompt("recall")
        assert texts(session) == ["one", "one", "recall", "one / recall"]


@pytest.mark.parametrize(
    ("ours", "told", "added"),
    [
        ("?go ok ok", "?go ok ?result ok", ""),
        ("?go ok ok", "?context+go ok ?result ok ?more fine", "more fine"),
        ("?go half", "?go half ?interrupted", ""),
        ("?go half", "?go other ?result ok", ""),
        ("?go ok ?go ok", "?go ok ?go ok", ""),
        ("?go ok ?more fine ?go ok", "?go ok ?more fine", ""),
        ("?go ok", "?go ok ?go fine", "go fine"),
    ],
)
def test_an_agents_retelling_of_our_turns_is_no_news(ours, told, added):
    def tree(name, words):
        shapes = {True: v2.UserMessage, False: v2.AgentMessage}
        updates = (
            shapes[word[0] == "?"](f"{name}{at}", [v2.TextContent(word.lstrip("?"))])
            for at, word in enumerate(words.split())
        )
        return SessionTree("s", (v2.SessionNotification("s", update) for update in updates))

    found = news(tree("ours", ours), tree("told", told), v2.ResumeSessionResponse())
    assert [each.update.content[0].text for each in found] == added.split()


@pytest.mark.parametrize("behind", [1], indirect=True)
async def test_a_session_that_the_agent_never_closed_is_not_loaded_again(behind, tmp_path):
    async with antiphon.connect(behind.bridge(), v2=True) as agent:
        session = await agent.new_session(tmp_path)
        await session.prompt("one")
        await session.close()
        assert texts(await agent.resume_session(session.id)) == ["one", "one"]
    assert not behind.heard("session/load")


@pytest.mark.rule("LIST-1", "LIST-2")
async def test_pages_of_the_merged_list_hold_each_session_once(behind, tmp_path):
    theirs = {f"old-{n}": {"cwd": str(tmp_path), "prompts": ["hello"]} for n in range(110)}
    (tmp_path / "sessions.json").write_text(json.dumps(theirs))
    async with antiphon.connect(behind.bridge(), v2=True) as agent:
        await agent.resume_session("old-7", tmp_path)
        ids = await listed(agent)
    assert (ids[0], sorted(ids)) == ("old-7", sorted(theirs))
    assert len(behind.heard("session/list")) == 3  # the agent's pages, read once


@pytest.mark.rule("DEL-1")
async def test_delete_reaches_the_agent_for_sessions_seen_or_not(connect, behind, tmp_path):
    unseen = {"old": {"cwd": str(tmp_path), "prompts": ["hello"]}}
    (tmp_path / "sessions.json").write_text(json.dumps(unseen))
    async with connect(behind.bridge()) as agent:
        session = await agent.new_session(tmp_path)
        await session.prompt("hello")
        for session_id in (session.id, "old"):
            await agent.delete_session(session_id)
        assert await listed(agent) == []
    assert (tmp_path / "sessions.json").read_text() == "{}"


@pytest.mark.parametrize("behind", [2], indirect=True)
@pytest.mark.rule("TITLE-1", "CLOSE-1")
async def test_title_and_close_reach_the_agent(behind, tmp_path):
    async with antiphon.connect(behind.bridge(), v2=True) as agent:
        session = await agent.new_session(tmp_path)
        assert await session.set_title("my work") == session.state.title == "My Work"
        await session.close()
        assert behind.heard("session/close") == [{"sessionId": session.id}]
        assert [info.title async for info in agent.list_sessions()] == ["My Work"]
        assert (await agent.resume_session(session.id)).state.title == "My Work"


@pytest.mark.rule("RES-12")
async def test_resuming_an_open_session_passes_on_changed_servers_only(behind, tmp_path):
    servers = [v2.StdioMcpServer("tools", "/bin/true")]
    async with antiphon.connect(behind.bridge(), v2=True) as agent:
        session = await agent.new_session(tmp_path)
        await session.prompt("one")
        for wanted in ([], servers, servers):
            session = await agent.resume_session(session.id, tmp_path, mcp_servers=wanted)
            assert texts(session) == ["one", "one"]
    (resumed,) = behind.heard("session/resume", "session/load")
    assert resumed["mcpServers"][0]["name"] == "tools"


@pytest.mark.rule("CLOSE-1")
async def test_close_ends_work_that_the_agent_leaves_open(connect, behind, tmp_path):
    async with connect(behind.bridge()) as agent:
        session = await agent.new_session(tmp_path)
        lingering = session.prompt("linger")
        await listed(agent)
        await session.close()
        assert (await lingering).stop_reason == "cancelled"


@pytest.mark.parametrize("behind", [1], indirect=True)
async def test_the_barest_v1_agent_gains_list_close_and_resume(connect, behind, tmp_path):
    async with connect(behind.bridge("forgetful")) as agent:
        session = await agent.new_session(tmp_path)
        await session.prompt("one")
        await session.close()
        assert await listed(agent) == [session.id]
        session = await agent.resume_session(session.id)
        assert (await session.prompt("recall")).text == "one / recall"


@pytest.mark.rule("SESS-2")
async def test_an_id_that_the_agent_reuses_never_joins_two_sessions(connect, behind, tmp_path):
    async with connect(behind.bridge("forgetful")) as agent:
        old = await agent.new_session(tmp_path)
        await old.prompt("old")
    async with connect(behind.bridge("forgetful")) as agent:
        new = await agent.new_session(tmp_path)
        assert (await new.prompt("recall")).text == "recall"
        assert await listed(agent) == [new.id, old.id]
        old = await agent.resume_session(old.id)
        assert texts(old) == ["old", "old"]
        assert "cannot restore" in await failure_of(old.prompt("recall"))
        assert (await new.prompt("recall")).text == "recall / recall"


@pytest.mark.parametrize("resumed_first", [False, True])
async def test_an_id_from_an_earlier_process_never_reaches_a_new_session(
    behind, tmp_path, resumed_first
):
    async def converse(word):
        async with antiphon.connect(behind.bridge("forgetful"), v2=True) as agent:
            session = await agent.new_session(tmp_path)
            await session.prompt(word)
            return session.id

    first, renamed = await converse("first"), await converse("second")
    store = open_store(behind.store, "")
    await store.delete(await store.claim(first))  # so the agent's next "1" needs no other name
    await store.close()
    async with antiphon.connect(behind.bridge("forgetful"), v2=True) as agent:
        if resumed_first:
            await agent.resume_session(renamed)
        new = await agent.new_session(tmp_path)
        assert (new.id, (await new.prompt("private")).text) == (first, "private")
        await new.close()
        old = await agent.resume_session(renamed)
        assert "cannot restore" in await failure_of(old.prompt("recall"))


async def test_a_later_bridge_sets_a_mode_back(connect, behind, tmp_path):
    async with connect(behind.bridge()) as agent:
        session = await agent.new_session(tmp_path)
        await session.set_config("mode", "plan")
        await session.prompt("hello")
    async with connect(behind.bridge()) as agent:
        session = await agent.resume_session(session.id)
        assert session.state.config == {"mode": "plan"}
        assert (await session.prompt("mode")).text == "plan"


async def failure_of(prompt):
    """A v1 client cannot tell a prompt that was refused from one whose work failed."""
    try:
        return (await prompt).error.message
    except RequestError as error:
        return error.message
