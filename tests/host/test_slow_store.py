"""Orderings that need a commit which really waits, or fails, as one over a network does."""

import asyncio

import pytest

import antiphon
from antiphon.protocol import v2
from antiphon.store import MemoryStore
from tests.support.agents import first, forever, wire_session


class GatedStore(MemoryStore):
    """Stops the next append or claim of which `hold` was told, until `go` says how it ends."""

    def __init__(self):
        super().__init__()
        self._wanted = None
        self.compactions = []  # errors for the next compactions to raise

    def hold(self, wanted=lambda updates: True):
        self._wanted = wanted
        self.reached, self._verdict = asyncio.Event(), asyncio.Queue()

    def go(self, error=None):
        self._verdict.put_nowait(error)

    async def _gate(self, updates):
        if self._wanted and self._wanted(updates):
            self._wanted = None
            self.reached.set()
            if error := await self._verdict.get():
                raise error

    async def append(self, claim, entry, record=None):
        await self._gate([each.update for each in entry.updates])
        return await super().append(claim, entry, record)

    async def claim(self, session_id):
        claim = await super().claim(session_id)
        await self._gate([claim])
        return claim

    async def compact(self, claim, parts, *, wipe):
        if self.compactions:
            raise self.compactions.pop()
        await super().compact(claim, parts, wipe=wipe)


def having(kind, **fields):
    return lambda updates: any(
        type(update) is kind and all(getattr(update, k) == v for k, v in fields.items())
        for update in updates
    )


@pytest.fixture
def store():
    return GatedStore()


@pytest.fixture
def agent(store):
    return antiphon.Agent("gated", store=store)


@pytest.mark.rule("CFG-3")
async def test_options_set_together_all_hold(agent, store):
    agent.on_prompt(lambda turn: forever())
    for name in "abcd":
        agent.toggle(name, name)
    async with antiphon.connect(agent) as client:
        session = await client.new_session()
        store.hold(having(v2.ConfigOptionUpdate))
        setting = [asyncio.create_task(session.set_config("a", True))]
        await store.reached.wait()
        setting += [asyncio.create_task(session.set_config(name, True)) for name in "bcd"]
        for _ in range(2):  # the second follows those requests
            await client.request(v2.SESSION_LIST, v2.ListSessionsRequest())
        store.go()
        await asyncio.gather(*setting)
        assert session.state.config == dict.fromkeys("abcd", True)


async def test_an_option_set_during_a_turn_does_not_store_half_its_data(agent, store):
    agent.toggle("brief", "Brief")

    @agent.on_prompt
    async def reply(turn):
        turn.session.data["messages"] = ["a question without its answer"]
        await turn.say("Working")
        await forever()

    async with antiphon.connect(agent) as client:
        session = await client.new_session()
        await first(session.prompt("go"), v2.AgentMessageChunk)
        await session.set_config("brief", True)
        assert not any(entry.data for entry in (await store.read(session.id)).entries)


@pytest.mark.rule("STATE-1")
async def test_a_prompt_that_is_not_stored_leaves_the_session_idle(agent, store):
    sessions = []
    agent.on_open(sessions.append)
    agent.on_prompt(lambda turn: forever())
    async with antiphon.connect(agent) as client:
        session = await client.new_session()
        store.hold(having(v2.UserMessage))
        refused = session.prompt("go")
        await store.reached.wait()
        sessions[0].background("Watch", lambda tool: forever())
        store.go(antiphon.StoreError("down"))
        with pytest.raises(antiphon.RequestError, match="down"):
            await refused
        await client.request(v2.SESSION_LIST, v2.ListSessionsRequest())
        assert (session.state.busy, len(session.state.status.background)) == (False, 1)


@pytest.mark.rule("CANCEL-4")
async def test_a_cancelled_turn_ends_as_cancelled_though_that_cannot_be_stored(agent, store):
    agent.on_prompt(lambda turn: forever())
    async with antiphon.connect(agent) as client:
        prompt = (await client.new_session()).prompt("go")
        await first(prompt, v2.StateUpdate, state="running")
        store.hold(having(v2.StateUpdate, state="idle"))
        store.go(antiphon.StoreError("down"))
        prompt.cancel()
        assert (await first(prompt, v2.Notice)).description == "down"
        assert (await prompt).stop_reason == "cancelled"


@pytest.mark.rule("CLOSE-1")
async def test_close_waits_for_last_updates_behind_a_commit(agent, store, tmp_path):
    sessions = []
    agent.on_open(sessions.append)
    agent.on_prompt(lambda turn: forever())
    async with wire_session(agent, tmp_path) as wire:
        store.hold()
        sessions[0].data["saved"] = True
        last = asyncio.gather(sessions[0].save(), sessions[0].say("Goodbye"))
        await store.reached.wait()
        closing = wire.ask("session/close", sessionId=wire.session_id)
        await wire.call("session/list")
        store.go()
        await wire.response(closing)
        await last
        assert wire.outline() == ["response", "agent_message_chunk", "response"]


@pytest.mark.rule("PROMPT-6")
async def test_a_prompt_survives_a_take_that_is_given_up(agent, store):
    @agent.on_prompt
    async def reply(turn):
        if turn.text == "one":
            taking = asyncio.create_task(turn.take_prompt(wait=True))
            await store.reached.wait()
            taking.cancel()
            store.go()
        await turn.say(f"Heard {turn.text}")

    async with antiphon.connect(agent) as client:
        session = await client.new_session()
        store.hold(having(v2.UserMessage, content=[v2.TextContent("two")]))
        session.prompt("one")
        assert (await session.prompt("two")).text.endswith("Heard two")


@pytest.mark.rule("STATE-1")
async def test_a_turn_that_is_ending_takes_no_prompt(agent, store):
    takers = []

    @agent.on_prompt
    async def reply(turn):
        takers.append(asyncio.create_task(turn.take_prompt(wait=True)))
        await turn.say(f"Heard {turn.text}")

    async with antiphon.connect(agent) as client:
        session = await client.new_session()
        store.hold(having(v2.StateUpdate, state="idle"))
        session.prompt("one")
        await store.reached.wait()
        second = session.prompt("two")
        async for _ in client.list_sessions():
            store.go()
        assert (await second).text == "Heard two"
        assert await asyncio.gather(*takers) == [None, None]


async def test_a_compaction_that_fails_in_any_way_loses_nothing(agent, store):
    @agent.on_prompt
    async def reply(turn):
        await (await turn.say("Draft")).replace(turn.text.upper())

    store.compactions.append(OSError("not a StoreError"))
    async with antiphon.connect(agent) as client:
        session = await client.new_session()
        reasons = [(await session.prompt(text)).stop_reason for text in ("one", "two")]
        await session.close()
        session = await client.resume_session(session.id)
        assert [each.text for each in session.state.messages] == ["one", "ONE", "two", "TWO"]
        assert reasons == ["end_turn"] * 2


@pytest.mark.rule("CANCEL-1")
async def test_a_withdrawn_resume_leaves_no_claim_behind(agent, store, tmp_path):
    agent.on_prompt(lambda turn: forever())
    async with wire_session(agent, tmp_path) as wire:
        await wire.call("session/close", sessionId=wire.session_id)
        resume = {"sessionId": wire.session_id, "cwd": str(tmp_path)}
        store.hold()
        withdrawn = wire.ask("session/resume", **resume)
        await store.reached.wait()
        wire.notify("$/cancel_request", requestId=withdrawn)
        await wire.call("session/list")
        store.go()
        assert (await wire.response(withdrawn))["error"]["code"] == -32800
        await wire.call("session/resume", **resume)


@pytest.mark.rule("SUB-11", "SESS-1")
async def test_a_replay_covers_a_child_born_during_it_and_keeps_its_session(agent, tmp_path):
    sessions = []
    agent.on_open(sessions.append)
    agent.on_prompt(lambda turn: forever())
    async with wire_session(agent, tmp_path) as wire:
        for _ in range(1000):  # enough for the replay to let the loop run, time and again
            await sessions[0].message().append("History")
        await wire.call("session/list")
        named = {"sessionId": wire.session_id, "cwd": str(tmp_path)}
        resume = wire.ask("session/resume", **named, replayFrom={"type": "start"})
        await wire.update("agent_message")
        sessions[0].subagent("Late", lambda turn: forever())
        wire.notify("$/cancel_request", requestId=resume)
        assert "result" in await wire.response(resume)
        assert wire.outline().count("replay_complete") == 2


async def test_a_store_that_never_answers_does_not_keep_the_agent_alive(agent, store, monkeypatch):
    monkeypatch.setattr("antiphon.host.registry.CLOSE_PATIENCE", 0.01)
    agent.on_prompt(lambda turn: turn.say("lost"))
    async with antiphon.connect(agent) as client:
        session = await client.new_session()
        store.hold(having(v2.UserMessage))
        prompt = session.prompt("go")
        await store.reached.wait()
    with pytest.raises(antiphon.ConnectionClosed):
        await prompt


async def test_a_job_that_begins_while_its_session_closes_ends_with_it(agent, store):
    sessions = []
    agent.on_open(sessions.append)
    agent.on_prompt(lambda turn: forever())
    async with antiphon.connect(agent) as client:
        session = await client.new_session()
        sessions[0].data["to be"] = "saved"
        store.hold()
        closing = asyncio.create_task(session.close())
        await store.reached.wait()
        job = sessions[0].background("Late", lambda tool: forever())
        store.go()
        await closing
        assert job.done


async def test_a_notification_past_a_limit_is_refused_though_it_would_wait_for_a_commit(store):
    agent = antiphon.Agent("small", store=store, limits=antiphon.Limits(message_bytes=4096))

    @agent.on_prompt
    async def reply(turn):
        turn.session.data["to be"] = "saved"
        store.hold()
        saving = asyncio.create_task(turn.session.save())
        await store.reached.wait()
        store.go()
        with pytest.raises(antiphon.InvalidValue, match="longer than the limit"):
            await turn.notify("_acme/large", {"text": "x" * 4096})
        await saving

    async with antiphon.connect(agent) as client:
        assert (await (await client.new_session()).prompt("go")).stop_reason == "end_turn"
