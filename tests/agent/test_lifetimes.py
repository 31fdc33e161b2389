"""What hooks, jobs and requests leave behind, however they end."""

import asyncio
from contextlib import asynccontextmanager, contextmanager

import pytest

import antiphon
from antiphon.protocol import v2
from tests.support.agents import first, forever, wire_to
from tests.support.stores import eventually


async def test_a_hook_that_yields_in_any_style_is_resumed_though_another_fails(agent):
    log = []

    def plain(session):
        log.append("enter")
        yield
        log.append("leave")

    async def awaiting(session):
        log.append("enter")
        yield
        log.append("leave")

    for hook in plain, contextmanager(plain), awaiting, asynccontextmanager(awaiting):
        agent.on_open(hook)
    agent.on_open(lambda session: 1 / 0)
    async with antiphon.connect(agent) as client:
        with pytest.raises(antiphon.RequestError, match="ZeroDivisionError"):
            await client.new_session()
        assert log == ["enter"] * 4 + ["leave"] * 4


async def test_a_close_hook_runs_though_an_earlier_one_fails(agent, caplog):
    closed = []
    agent.on_close(lambda session: 1 / 0)
    agent.on_close(closed.append)
    async with antiphon.connect(agent) as client:
        await (await client.new_session()).close()
    assert len(closed) == 1
    assert "ZeroDivisionError" in caplog.text


async def test_a_task_that_fails_in_an_open_hook_is_logged_at_once(agent, caplog):
    opened, closed = asyncio.Event(), []
    agent.on_close(closed.append)

    async def crash():
        await opened.wait()
        raise LookupError("the server died")

    @agent.on_open
    async def serve(session):
        async with asyncio.TaskGroup() as group:
            group.create_task(crash())
            yield

    async def logged():
        return "the server died" in caplog.text

    async with antiphon.connect(agent) as client:
        await client.new_session()
        opened.set()
        await eventually(logged)
        assert not closed
    assert len(closed) == 1


@pytest.mark.rule("RES-12")
async def test_a_session_that_fails_to_reopen_says_so_and_can_be_resumed(agent, tmp_path):
    failures = []

    @agent.on_open
    def connect_servers(session):
        if failures:
            raise failures.pop()

    async with antiphon.connect(agent) as client:
        session = await client.new_session()
        setup = {"replay": False, "additional_directories": [tmp_path]}
        failures.append(OSError())
        with pytest.raises(antiphon.RequestError, match="OSError"):
            await client.resume_session(session.id, **setup)
        with pytest.raises(antiphon.RequestError, match="resume it"):
            await session.prompt("one")
        await client.resume_session(session.id, **setup)
        assert (await session.prompt("two")).text == "two"


@pytest.mark.parametrize("closed", [False, True])
async def test_the_list_shows_the_roots_of_the_last_resume(agent, tmp_path, closed):
    async with antiphon.connect(agent) as client:
        session = await client.new_session()
        if closed:
            await session.close()
        await client.resume_session(session.id, additional_directories=[tmp_path])
        listed = [info.additional_directories async for info in client.list_sessions()]
        assert listed == [[str(tmp_path)]]


async def test_a_closed_session_refuses_to_speak(agent):
    sessions = []
    agent.on_open(sessions.append)
    async with antiphon.connect(agent) as client:
        await (await client.new_session()).close()
        with pytest.raises(antiphon.NotSupported, match="closed"):
            await sessions[0].say("Anybody there?")
        with pytest.raises(antiphon.NotSupported, match="closed"):
            sessions[0].background("Watch", lambda tool: forever())


@pytest.mark.rule("BG-3")
@pytest.mark.parametrize("background", [False, True])
async def test_a_child_is_listed_while_it_has_background_work(agent, background):
    jobs = []

    async def child(turn):
        jobs.append(turn.background("Watch", lambda tool: forever()))

    @agent.on_prompt
    async def reply(turn):
        await turn.subagent("Watcher", child, background=background)

    async with antiphon.connect(agent) as client:
        session = await client.new_session()
        result = await session.prompt("go")
        assert result.status.background == [v2.BackgroundSubagent(*session.children)]
        jobs[0].cancel()
        await first(session.updates(), v2.StateUpdate, background=[])


async def test_a_login_ends_with_its_client(agent):
    started, ended = asyncio.Event(), asyncio.Event()

    @agent.on_login("browser", "Browser")
    async def login(context):
        try:
            started.set()
            await forever()
        finally:
            ended.set()

    async with antiphon.connect(agent):
        async with wire_to(agent) as wire:
            await wire.initialize()
            wire.ask("auth/login", methodId="browser")
            await started.wait()
        await ended.wait()


async def test_a_turn_ends_whatever_its_handler_raises(agent):
    class Abort(BaseException):
        pass

    errors = [Abort("secret"), antiphon.ConnectionClosed("Its stderr ended with: secret")]

    @agent.on_prompt
    async def reply(turn):
        raise errors[int(turn.text)]

    async with antiphon.connect(agent) as client:
        session = await client.new_session()
        for index, error in enumerate(errors):
            result = await session.prompt(str(index))
            assert result.error.message == f"Internal error: {type(error).__name__}"


@pytest.mark.parametrize("hook", ["on_open", "on_config", "extension"])
async def test_why_a_hooks_own_connection_ended_stays_in_the_log(agent, hook, caplog):
    def fail(*_):
        raise antiphon.ConnectionClosed("The helper exited: token=secret")

    agent.toggle("fast", "Fast")
    (agent.on("_ask") if hook == "extension" else getattr(agent, hook))(fail)

    async def meet_each_hook(client):
        await (await client.new_session()).set_config("fast", True)
        await client.request("_ask")

    async with antiphon.connect(agent) as client:
        with pytest.raises(antiphon.RequestError) as raised:
            await meet_each_hook(client)
    assert raised.value.message == "Internal error: ConnectionClosed"
    assert "token=secret" in caplog.text


async def test_a_job_that_cannot_be_announced_does_not_hold_up_the_close():
    agent = antiphon.Agent("small", store=":memory:", limits=antiphon.Limits(message_bytes=4096))

    @agent.on_prompt
    async def reply(turn):
        with pytest.raises(antiphon.InvalidValue, match="longer than the limit"):
            turn.background("Too long" * 1000, lambda tool: forever())

    async with antiphon.connect(agent) as client:
        session = await client.new_session()
        assert (await session.prompt("go")).stop_reason == "end_turn"
        await session.close()
