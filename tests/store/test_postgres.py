import asyncio
import logging
import signal
import time
import traceback
from contextlib import suppress

import pytest

from antiphon.protocol.errors import RequestError, StoreError
from antiphon.store import ClaimLost, Entry, SessionBusy, SessionRecord, postgres_link
from antiphon.store.postgres import PostgresStore
from tests.support.postgres import PASSWORD, query
from tests.support.stores import RECORD, eventually, rival


class Wire:
    """A proxy in front of the database, which can lose an answer or fall silent."""

    def __init__(self, port):
        self.silent = False
        self.lose_answer_to = None
        self._port = port
        self.tasks = set()

    async def serve(self, from_client, to_client):
        self.tasks.add(asyncio.current_task())
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self._port)
        doomed = False

        async def send():
            nonlocal doomed
            while data := await from_client.read(65536):
                if self.lose_answer_to and self.lose_answer_to in data:
                    doomed, self.lose_answer_to = True, None
                if not self.silent:
                    to_server.write(data)

        async def answer():
            while (data := await from_server.read(65536)) and not doomed:
                if not self.silent:
                    to_client.write(data)

        pumps = [asyncio.create_task(send()), asyncio.create_task(answer())]
        with suppress(asyncio.CancelledError):
            await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
        for pump in pumps:
            pump.cancel()
        to_client.close()
        to_server.close()
        await asyncio.gather(*pumps, return_exceptions=True)


@pytest.fixture
async def wire(postgres, postgres_url):
    wire = Wire(postgres.port)
    async with await asyncio.start_server(wire.serve, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        wire.url = postgres_url.replace(f":{postgres.port}/", f":{port}/")
        yield wire
        for task in wire.tasks:
            task.cancel()
        await asyncio.gather(*wire.tasks, return_exceptions=True)


async def test_a_stopped_owner_loses_its_session_and_cannot_append(postgres_url, opened):
    store = opened(postgres_url)
    async with rival(postgres_url, lease=0.5) as owner:
        await owner.create()
        owner.process.send_signal(signal.SIGSTOP)
        claim = await eventually(lambda: store.claim("s"))
        owner.process.send_signal(signal.SIGCONT)

        async def append_as_the_old_owner():
            answer = await owner.ask("store.append(claim, Entry())")
            return answer != "Unavailable" and answer

        assert await eventually(append_as_the_old_owner) == "ClaimLost"
    assert await store.append(claim, Entry()) == 1


async def test_an_owner_that_is_cut_off_is_told_and_replaced(
    wire, postgres_url, opened, monkeypatch
):
    monkeypatch.setattr(postgres_link, "_REACH_PATIENCE", 2)
    owner, heir = opened(PostgresStore(wire.url, lease=1)), opened(postgres_url)
    claim = await owner.create(RECORD)
    wire.silent = True
    with pytest.raises(StoreError, match="did not answer"):
        await owner.append(claim, Entry())
    await eventually(lambda: heir.claim("s"))
    wire.silent = False
    await eventually(lambda: owner.get("s"))
    with pytest.raises(ClaimLost):
        await owner.append(claim, Entry())


async def test_a_blocked_event_loop_keeps_its_sessions(postgres_url, opened):
    other = opened(postgres_url)
    await opened(PostgresStore(postgres_url, lease=1)).create(RECORD)
    time.sleep(1.5)
    with pytest.raises(SessionBusy):
        await other.claim("s")


@pytest.mark.parametrize("more", ["", " and more"])
async def test_an_append_whose_answer_was_lost_is_not_applied_twice(wire, opened, more):
    store = opened(wire.url)
    claim = await store.create(RECORD)
    wire.lose_answer_to = b"only once"
    with pytest.raises(StoreError):
        await store.append(claim, Entry(data="only once"))
    await store.follow("s", 0)
    again = store.append(claim, Entry(data="only once" + more))
    if more:
        with pytest.raises(ClaimLost):
            await again
        await store.claim("s")
    else:
        assert await again == 1
    assert (await store.read("s")).entries == [Entry(data="only once")]


async def test_a_claim_whose_answer_was_lost_is_given_back(wire, postgres_url, opened):
    store, other = opened(wire.url), opened(postgres_url)
    await other.release(await other.create(SessionRecord("unanswered", "/", 1)))
    wire.lose_answer_to = b"unanswered"
    with pytest.raises(StoreError):
        await store.claim("unanswered")
    assert (await eventually(lambda: other.claim("unanswered"))).fence == 3


async def test_letters_survive_a_lost_answer_to_taking_them(wire, opened):
    store = opened(wire.url)
    claim = await store.create(RECORD)
    await store.post("s", b"letter")
    wire.lose_answer_to = b"DELETE FROM antiphon_letters"
    assert await store.receive(claim) == [b"letter"]
    assert wire.lose_answer_to is None


async def test_service_returns_after_a_restart_and_nobody_misses_anything(
    postgres, postgres_url, opened, caplog
):
    caplog.set_level(logging.DEBUG)
    owner, other = opened(postgres_url), opened(postgres_url)
    claim = await owner.create(RECORD)
    given_up = await owner.create(SessionRecord("t", "/", 1))
    following = asyncio.create_task(other.follow("s", 0))
    receiving = asyncio.create_task(owner.receive(claim))
    await asyncio.gather(*(store.get("s") for store in [owner, other] * 8))  # fill the pools

    await asyncio.to_thread(postgres.stop)
    with pytest.raises(
        StoreError, match=f"postgresql://127.0.0.1:{postgres.port}/postgres"
    ) as down:
        await owner.append(claim, Entry(data="refused"))
    await owner.release(given_up)
    await asyncio.to_thread(postgres.start)

    assert await eventually(lambda: owner.append(claim, Entry(data="after"))) == 1
    assert (await following).entries == [Entry(data="after")]
    await other.post("s", b"letter")
    assert await receiving == [b"letter"]
    await eventually(lambda: other.claim("t"))
    with pytest.raises(SessionBusy):
        await other.claim("s")
    assert PASSWORD not in caplog.text + "".join(traceback.format_exception(down.value))


@pytest.mark.rule("PROMPT-3")
async def test_an_agent_refuses_prompts_during_an_outage_and_then_goes_on(
    postgres, postgres_url, start, tmp_path
):
    log = tmp_path / "stderr"
    async with start(postgres_url, "sh", "-c", 'exec "$@" 2>"$0"', str(log)) as agent:
        session = await agent.new_session(".")
        await session.prompt("echo before")
        await asyncio.to_thread(postgres.stop)
        with pytest.raises(RequestError, match="Cannot use the session store postgresql://"):
            await session.prompt("echo during")
        await asyncio.to_thread(postgres.start)

        async def prompt_again():
            with suppress(RequestError):
                return await session.prompt("echo after", key="after")

        assert (await eventually(prompt_again)).text == "after"
    async with start(postgres_url) as agent:
        stored = (await agent.resume_session(session.id)).state.user_messages
    assert [message.text for message in stored.values()] == ["echo before", "echo after"]
    assert PASSWORD not in log.read_text()
    assert "Traceback" not in log.read_text()


async def test_connections_do_not_grow_with_sessions(postgres_url, opened):
    store = opened(PostgresStore(f"{postgres_url}&application_name=many", pool_size=3))
    ids = [str(n) for n in range(100)]
    claims = await asyncio.gather(*(store.create(SessionRecord(id, "/", 1)) for id in ids))
    waiting = asyncio.gather(*(store.follow(id, 0) for id in ids), *map(store.receive, claims))
    await asyncio.gather(*(store.append(claim, Entry()) for claim in claims))
    await asyncio.gather(*(store.post(id, b"") for id in ids))
    ours = "application_name = 'many'"
    await waiting
    [(connections,)] = query(postgres_url, f"SELECT count(*) FROM pg_stat_activity WHERE {ours}")
    assert 2 <= connections <= 3 + 2


async def test_a_newer_format_is_refused(postgres_url, opened):
    await opened(postgres_url).create(RECORD)
    query(postgres_url, "UPDATE antiphon_format SET version = 2")
    with pytest.raises(StoreError, match=r"format 2 .* upgrade"):
        await opened(postgres_url).get("s")


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://antiphon:hunter2@{place}/postgres",
        "postgresql://{place}/postgres?user=antiphon&password=hunter2",
        "postgresql://antiphon:hunter2%zz@{place}/postgres",
        "postgresql://antiphon:a@hunter2@{place}/postgres",
        "postgresql://antiphon:hunter2/a@{place}/postgres",
        "postgresql://antiphon:1/hunter2@{place}/postgres",
        "postgresql://antiphon:hunter2@{place}/postgres?colour=red",
    ],
)
async def test_a_wrong_password_or_url_is_not_repeated(postgres, opened, caplog, url):
    caplog.set_level(logging.DEBUG)

    async def use():
        store = opened(url.format(place=f"127.0.0.1:{postgres.port}"))
        logging.info("%r", store)
        await store.get("s")

    with pytest.raises(StoreError, match=r"authentication failed|URL is not valid") as refusal:
        await use()
    assert "hunter2" not in caplog.text + "".join(traceback.format_exception(refusal.value))
