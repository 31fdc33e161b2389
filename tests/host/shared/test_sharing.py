"""Several hosts on one PostgreSQL, all in this process."""

import asyncio
import time
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

import pytest

import antiphon
from antiphon.host.shared import errands, term
from antiphon.host.shared.letters import Letter, body_of
from antiphon.protocol import v2
from antiphon.protocol.codec import encode
from antiphon.protocol.errors import RequestError
from antiphon.server.access import Access, Visitor
from antiphon.store import SessionBusy, SessionRecord, open_store
from tests.support.fleet_agent import make_agent
from tests.support.postgres import query
from tests.support.serving import eventually
from tests.support.wire import WireClient, update_in


class Fleet:
    def __init__(self, url, folder, stack):
        self.url, self.folder, self._stack = url, folder, stack
        self.servers = {}

    def server(self, name):
        if name not in self.servers:
            host = make_agent(name).host(self.url)
            self.servers[name] = Access(host, root=self.folder)
            self._stack.push_async_callback(self.servers[name].close)
        return self.servers[name]

    async def connect(self, name, visitor=None, **options):
        door = self.server(name).reach(visitor or Visitor())
        return await self._stack.enter_async_context(antiphon.connect(door, **options))

    async def sessions(self, *names, **options):
        """One session, created on the first server and resumed on the others."""
        first, *others = [await self.connect(name, **options) for name in names]
        session = await first.new_session(self.folder)
        return [session, *[await other.resume_session(session.id) for other in others]]

    async def wire(self, name, session_id=None, **capabilities):
        door = self.server(name).reach(Visitor())
        wire = WireClient(await self._stack.enter_async_context(door.open_transport()))
        await wire.initialize(**capabilities)
        if session_id:
            wire.session_id = session_id
            await wire.call("session/resume", sessionId=session_id, cwd=str(self.folder))
        else:
            await wire.new_session(self.folder)
        return wire

    @asynccontextmanager
    async def store(self):
        store = open_store(self.url, "")
        try:
            yield store
        finally:
            await store.close()

    @property
    def runs(self):
        return (self.folder / "runs").read_text().splitlines()

    def go(self):
        (self.folder / "go").touch()


@pytest.fixture
async def fleet(postgres_url, tmp_path):
    async with AsyncExitStack() as stack:
        yield Fleet(postgres_url, tmp_path, stack)


async def agree(*sessions):
    await eventually(lambda: all(each.state == sessions[0].state for each in sessions))


async def at_work(*sessions):
    await eventually(lambda: all(each.state.busy and each.state.thoughts for each in sessions))


def have_heard(text, *sessions):
    return all(text in [message.text for message in each.state.messages] for each in sessions)


async def test_a_prompt_on_any_server_runs_on_the_owner_and_all_see_it(fleet, version):
    a, b, c = await fleet.sessions("a", "b", "c", v2=version == 2)
    for session, answer in [(b, "a 1"), (a, "a 2"), (c, "a 3")]:
        assert (await session.prompt("hello")).text == answer
        await eventually(partial(have_heard, answer, a, b, c))


@pytest.mark.rule("PROMPT-6", "KEY-2")
async def test_prompts_keep_their_order_and_a_key_runs_once(fleet):
    a, b, c = await fleet.sessions("a", "b", "c")
    prompts = [b.prompt(f"number {n}", key=f"key {n}") for n in range(20)]
    twin = c.prompt("number 0", key="key 0")
    results = [await prompt for prompt in prompts]
    assert (await twin).message_id == results[0].message_id
    assert fleet.runs == [f"number {n}" for n in range(20)]
    await agree(a, b, c)


@pytest.mark.rule("CANCEL-2", "CANCEL-3")
async def test_a_follower_withdraws_a_held_prompt_and_cancels(fleet):
    owner = await fleet.wire("a")
    wire = await fleet.wire("b", owner.session_id)
    await wire.response(wire.prompt("hang"))
    withdrawn, held = wire.prompt("withdrawn"), wire.prompt("held")
    await wire.call("session/set_title", sessionId=wire.session_id, title="Behind both prompts")
    wire.notify("$/cancel_request", requestId=withdrawn)
    assert (await wire.response(withdrawn))["error"]["code"] == -32800
    wire.notify("session/cancel", sessionId=wire.session_id)
    assert (await owner.idle())["stopReason"] == "cancelled"
    assert (await wire.response(held))["error"]["code"] == -32800
    assert fleet.runs == ["hang"]


async def test_the_first_answer_to_a_question_wins_and_the_rest_are_withdrawn(fleet):
    owner = await fleet.wire("a")
    early = await fleet.wire("b", owner.session_id)
    owner.prompt("permission")
    asked = [await each.expect("session/request_permission") for each in (owner, early)]
    late = await fleet.wire("c", owner.session_id)
    request = await late.expect("session/request_permission")
    allow = next(o for o in request["params"]["options"] if o["kind"] == "allow_once")
    late.reply(request, outcome={"outcome": "selected", "optionId": allow["optionId"]})
    for wire, copy in zip((owner, early), asked, strict=True):
        assert (await wire.expect("$/cancel_request"))["params"]["requestId"] == copy["id"]
        assert (await wire.update("agent_message_chunk"))["content"]["text"] == "allowed"


async def test_a_form_waits_for_the_one_server_whose_client_can_show_it(fleet):
    owner = await fleet.wire("a")
    owner.prompt("form")
    assert (await owner.update("agent_message_chunk"))["content"]["text"] == "nobody can answer"
    able = await fleet.wire("b", owner.session_id, elicitation={"form": {}})
    owner.prompt("form")
    request = await able.expect("elicitation/create")
    await asyncio.sleep(1.2)  # past the time after which the owner's own refusal would count
    able.reply(request, action="accept", content={"colour": "teal"})
    assert (await owner.update("agent_message_chunk"))["content"]["text"] == "teal"


@pytest.mark.rule("ELI-7")
async def test_the_end_of_a_visit_reaches_the_client_that_agreed_to_it(fleet):
    owner = await fleet.wire("a")
    wire = await fleet.wire("b", owner.session_id, elicitation={"url": {}})
    wire.prompt("visit")
    request = await wire.expect("elicitation/create")
    wire.reply(request, action="accept")
    complete = await wire.expect("elicitation/complete")
    assert complete["params"]["elicitationId"] == request["params"]["elicitationId"]


@pytest.mark.rule("CANCEL-9")
async def test_a_follower_cancels_a_background_job(fleet):
    a, b = await fleet.sessions("a", "b")
    await b.prompt("job")
    [job] = b.state.tool_calls.values()
    await b.cancel_tool_call(job.id)
    await eventually(lambda: job.status == "cancelled" and not b.state.status.background)
    await agree(a, b)


async def test_a_follower_sets_options_and_the_title(fleet):
    a, b = await fleet.sessions("a", "b")
    await b.set_config("mode", "auto")
    assert a.state.config == b.state.config == {"mode": "auto"}
    with pytest.raises(RequestError, match="Invalid params"):
        await b.set_config("mode", "no such mode")
    stranger = await fleet.connect("c")
    await stranger.set_title(a.id, "Named from afar")
    assert a.state.title == "Named from afar"
    assert [info.title async for info in stranger.list_sessions()] == ["Named from afar"]


@pytest.mark.rule("CLOSE-1")
async def test_a_follower_closes_the_work_for_everybody(fleet):
    a, b = await fleet.sessions("a", "b")
    prompt = a.prompt("hang")
    await at_work(a, b)
    await b.close()
    assert (await prompt).stop_reason == b.state.status.stop_reason == "cancelled"
    assert (await a.prompt("again")).text == "a 2"


@pytest.mark.rule("DEL-1")
@pytest.mark.parametrize("server", ["a", "b", "c"], ids=["owner", "follower", "stranger"])
async def test_any_server_deletes_a_session_at_work(fleet, server):
    a, b = await fleet.sessions("a", "b")
    prompt = b.prompt("hang")
    await at_work(a, b)
    client = await fleet.connect(server)
    await client.delete_session(a.id)
    assert (await prompt).stop_reason in ("cancelled", "error")
    assert [info async for info in client.list_sessions()] == []
    for session in (a, b):
        with pytest.raises(RequestError, match="not found"):
            await session.prompt("anybody there?")
    await eventually(lambda: not any(s.host.registry.open for s in fleet.servers.values()))


async def test_other_users_and_watchers_get_no_further_on_another_server(fleet):
    [mine] = await fleet.sessions("a", visitor=Visitor("ann"))
    other = await fleet.connect("b", Visitor("bob"))
    with pytest.raises(RequestError, match="not found"):
        await other.resume_session(mine.id, fleet.folder)
    await other.delete_session(mine.id)
    watcher = await (await fleet.connect("b", Visitor("ann", True))).resume_session(mine.id)
    with pytest.raises(RequestError, match="may only watch"):
        await watcher.prompt("hello")
    assert (await mine.prompt("hello")).text == "a 1"
    await agree(mine, watcher)


async def test_an_idle_owner_hands_over_in_silence(fleet):
    [a] = await fleet.sessions("a")
    await a.set_config("mode", "auto")
    await a.prompt("hello")
    wire = await fleet.wire("b", a.id)
    await wire.call("session/list")
    seen = len(wire.seen)
    await fleet.servers["a"].close()
    wire.prompt("hello")
    await wire.idle()
    assert wire.outline(seen) == [
        "user_message",
        "running",
        "response",
        "agent_message_chunk",
        "idle",
    ]
    assert update_in(wire.seen[-2])["content"]["text"] == "b 2"


async def test_a_stopping_owner_ends_its_turn_and_leaves_new_prompts_to_the_next(fleet):
    a, b = await fleet.sessions("a", "b")
    running = a.prompt("hang")
    await at_work(a, b)
    await fleet.server("c").host.finish_turns()  # it has no turn of its own
    finishing = asyncio.create_task(fleet.servers["a"].host.finish_turns())
    waiting = b.prompt("hello")
    await b.set_title("Behind the prompt")
    fleet.go()
    await finishing
    assert (await running).stop_reason == "end_turn"
    assert (await waiting).text == "b 2"
    await agree(a, b)


async def test_a_turn_that_outlasts_its_server_fails_and_held_prompts_go_on(fleet):
    a, b = await fleet.sessions("a", "b")
    running = b.prompt("hang")
    await at_work(a, b)
    held = b.prompt("hello")
    await b.set_title("Behind the prompt")
    await fleet.servers["a"].close()
    assert (await running).error.message == "The server stopped during this work"
    assert (await held).text == "b 2"


@pytest.mark.rule("RES-12")
async def test_a_server_takes_over_with_its_own_clients_setup_and_stores_no_secret(fleet):
    def http(name):
        return v2.HttpMcpServer(name, "http://127.0.0.1:1/", [v2.HttpHeader("Key", "s3cret")])

    query(
        fleet.url,
        """CREATE TABLE posted (body bytea);
        CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN INSERT INTO posted VALUES (NEW.body); RETURN NEW; END'""",
    )
    async with antiphon.connect(fleet.server("a").reach(Visitor())) as first:
        a = await first.new_session(fleet.folder, mcp_servers=[http("first")])
        for table in ("letters", "entries", "parts"):
            when = f"AFTER INSERT ON antiphon_{table} FOR EACH ROW"
            query(fleet.url, f"CREATE TRIGGER keep {when} EXECUTE FUNCTION keep()")
        b = await (await fleet.connect("b")).resume_session(
            a.id, mcp_servers=[http("second")], additional_directories=[fleet.folder]
        )
        assert (await b.prompt("setup")).text == "a ['first'] 0"
    assert (await b.prompt("setup")).text == "b ['second'] 1"
    stored = query(fleet.url, "SELECT body FROM posted UNION SELECT record FROM antiphon_sessions")
    assert b"session/prompt" in b"".join(body for (body,) in stored)
    assert b"s3cret" not in b"".join(body for (body,) in stored)


async def test_a_follower_that_compaction_overtook_catches_up(fleet, monkeypatch):
    a, b = await fleet.sessions("a", "b")
    store, released = fleet.servers["b"].host.registry.store, asyncio.Event()
    read = store.read

    async def slow_read(*arguments):
        await released.wait()
        return await read(*arguments)

    monkeypatch.setattr(store, "read", slow_read)
    prompt, option = b.prompt("work"), asyncio.create_task(b.set_config("mode", "auto"))
    await eventually(lambda: a.state.plans and not a.state.busy)
    await eventually(lambda: not query(fleet.url, "SELECT 1 FROM antiphon_entries"))
    released.set()
    await option
    assert (await prompt).stop_reason == "end_turn"
    await agree(a, b)


async def test_a_letter_that_is_old_or_for_an_earlier_owner_starts_nothing(fleet):
    a, b = await fleet.sessions("a", "b")
    async with fleet.store() as store:
        with pytest.raises(SessionBusy) as busy:
            await store.claim(a.id)
        fence, now = busy.value.fence, time.time()
        cases = [("old", fence, now - 1), ("astray", fence - 1, now + 60)]
        for text, to, expires in [*cases, *[("twice", fence, now + 60)] * 2]:
            body = body_of(v2.PromptRequest(a.id, [v2.TextContent(text)], text))
            await store.post(a.id, encode(Letter(text, "session/prompt", body, to, "x", expires)))
    await b.prompt("last")
    assert fleet.runs == ["twice", "last"]


async def test_a_silent_owner_gives_a_clear_error(fleet, monkeypatch):
    monkeypatch.setattr(errands, "PATIENCE", 0.3)
    async with fleet.store() as store:
        await store.create(SessionRecord("s", str(fleet.folder), time.time()))
        session = await (await fleet.connect("b")).resume_session("s")
        with pytest.raises(RequestError, match="runs this session did not answer"):
            await session.prompt("unheard")
    assert (await session.prompt("hello")).text == "b 1"
    assert fleet.runs == ["hello"]


@pytest.mark.rule("PROMPT-3")
async def test_prompts_are_refused_in_an_outage_and_served_after_it(fleet, postgres, caplog):
    a, b = await fleet.sessions("a", "b")
    await asyncio.to_thread(postgres.stop)
    for session in (a, b):
        with pytest.raises(RequestError, match="Cannot use the session store"):
            await session.prompt("refused")
    with pytest.raises(RequestError, match="Cannot use the session store"):
        await (await fleet.connect("c")).resume_session(a.id, fleet.folder)
    assert not any(record.exc_info for record in caplog.records)
    await asyncio.to_thread(postgres.start)
    for session in (a, b):
        await until_served(session)
    assert fleet.runs == ["served", "served"]
    await agree(a, b)


async def test_a_turn_fails_once_an_outage_has_lasted_too_long(fleet, postgres, monkeypatch):
    monkeypatch.setattr(term, "PATIENCE", 0.3)
    a, b = await fleet.sessions("a", "b")
    prompt = a.prompt("hang")
    await at_work(a, b)
    await asyncio.to_thread(postgres.stop)
    assert "Cannot use the session store" in (await prompt).error.message
    await asyncio.to_thread(postgres.start)
    await eventually(lambda: b.state.status.stop_reason == "error")
    await agree(a, b)


async def until_served(session):
    async with asyncio.timeout(20):
        while True:
            try:
                return await session.prompt("served", key=str(id(session)))
            except RequestError:
                await asyncio.sleep(0.05)
