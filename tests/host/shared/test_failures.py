"""Three server processes on one PostgreSQL, which are killed, stopped and cut off at work."""

import asyncio
import os
import random
import signal
import sys
from collections import Counter
from contextlib import AsyncExitStack
from itertools import count
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import antiphon
from antiphon.protocol.errors import RequestError
from tests.support import fleet_agent
from tests.support.command import ANTIPHON
from tests.support.postgres import PASSWORD
from tests.support.serving import TOKEN, eventually

pytestmark = [
    pytest.mark.skipif(sys.platform == "win32", reason="It has no SIGSTOP"),
    pytest.mark.breaks("PROMPT-6"),  # to the monitor, a store's outage looks like being busy
]

SEEDS = range(int(os.environ.get("FAILOVER_SEEDS", 1)))
APP = ["--app", "tests.support.fleet_agent:agent"]
RELAYED = ["--", sys.executable, fleet_agent.__file__]


class Server:
    def __init__(self, name, url, folder, agent):
        self.name, self.port = name, 0
        self.log = folder / f"{name}.log"
        self._arguments = ["--store", f"{url}&lease=1", "--root", folder, *agent]

    async def start(self):
        with self.log.open("a") as log:
            self.process = await asyncio.create_subprocess_exec(
                *ANTIPHON,
                *("serve", "--port", str(self.port), *self._arguments),
                stdout=asyncio.subprocess.PIPE,
                stderr=log,
                cwd=Path(__file__).parents[3],
                env=os.environ | {"ANTIPHON_TOKEN": TOKEN, "SERVER_NAME": self.name},
            )
        self.port = urlsplit((await self.process.stdout.readline()).decode()).port
        assert self.port, self.log.read_text()

    async def end(self, how=signal.SIGKILL):
        if self.process.returncode is None:
            self.process.send_signal(how)
        await self.process.communicate()


@pytest.fixture
async def fleet(postgres_url, tmp_path):
    """Starts servers, and returns them by name with a connection to each."""
    servers = {}

    async def start(names, agent=APP):
        servers.update({name: Server(name, postgres_url, tmp_path, agent) for name in names})
        for server in servers.values():
            stack.push_async_callback(server.end)
        await asyncio.gather(*(server.start() for server in servers.values()))
        urls = [f"ws://127.0.0.1:{server.port}/acp" for server in servers.values()]
        dialling = (antiphon.connect(url, token=TOKEN) for url in urls)
        return servers, [await stack.enter_async_context(each) for each in dialling]

    async with AsyncExitStack() as stack:
        yield start
    for server in servers.values():
        assert "Traceback" not in server.log.read_text(), server.log.read_text()
        assert PASSWORD not in server.log.read_text()


async def shared_session(clients, folder):
    session = await clients[0].new_session(folder)
    return [session, *[await client.resume_session(session.id) for client in clients[1:]]]


async def all_say(sessions, stop_reason):
    await eventually(lambda: all(s.state.status.stop_reason == stop_reason for s in sessions))


async def agree(sessions):
    try:
        await eventually(lambda: all(each.state == sessions[0].state for each in sessions))
    finally:
        for each in sessions:
            assert each.state.timeline == sessions[0].state.timeline
            assert each.state.status == sessions[0].state.status


async def test_an_owner_that_is_stopped_and_then_one_that_is_killed(fleet, tmp_path):
    servers, clients = await fleet("abc")
    a, b, c = sessions = await shared_session(clients, tmp_path)
    assert (await c.prompt("hello")).text == "a 1"

    hanging = a.prompt("hang")
    await eventually(lambda: len(c.state.thoughts) > 3)
    servers["a"].process.send_signal(signal.SIGSTOP)
    await all_say([b, c], "error")  # though nobody prompts
    assert (await b.prompt("hello")).text == "b 2"
    servers["a"].process.send_signal(signal.SIGCONT)
    assert (await hanging).stop_reason == "error"
    await agree(sessions)

    hanging = a.prompt("hang")
    await eventually(lambda: all(each.state.busy for each in sessions))
    await servers["b"].end()
    assert (await hanging).stop_reason == "error"
    assert (await c.prompt("hello")).text == "c 3"
    await servers["b"].start()
    await agree(sessions)
    assert (tmp_path / "runs").read_text().split() == ["hello", "hang", "hello", "hang", "hello"]


async def test_relayed_agents_that_share_their_own_storage_hand_over(fleet, tmp_path):
    servers, clients = await fleet("ab", RELAYED)  # both agents keep their sessions in one file
    a, b = await shared_session(clients, tmp_path)
    assert (await b.prompt("hello")).text == "a 1"
    assert (await b.prompt("permission")).stop_reason == "end_turn"
    await b.set_config("mode", "auto")
    await b.set_title("From afar")
    await agree([a, b])
    hanging = b.prompt("hang")
    await eventually(lambda: b.state.thoughts)
    await servers["a"].end()
    assert (await hanging).stop_reason == "error"
    async with asyncio.timeout(20):
        assert (await keep_trying(b, "hello")).text.startswith("b ")  # once a's agent has ended
    assert b.state.config == {"mode": "auto"}


async def test_a_relayed_agent_that_never_saw_the_session_says_so(fleet, tmp_path):
    servers, clients = await fleet("ab", ["--", "env", "ANTIPHON_STORE=:memory:", *RELAYED[1:]])
    _, b = await shared_session(clients, tmp_path)
    assert (await b.prompt("hello")).text == "a 1"
    await servers["a"].end(signal.SIGTERM)
    with pytest.raises(RequestError, match="cannot restore this session"):
        await b.prompt("hello")
    assert [message.text for message in b.state.messages] == ["hello", "a 1"]


async def keep_trying(session, text, on_retry=lambda text: None):
    while True:
        try:
            return await session.prompt(text, key=text)
        except RequestError:
            on_retry(text)
            await asyncio.sleep(0.1)


@pytest.mark.rule("KEY-2", "PROMPT-3", "RES-11")
@pytest.mark.parametrize("seed", SEEDS)
async def test_no_acknowledged_prompt_is_lost_or_run_twice(fleet, postgres, tmp_path, seed):
    chance = random.Random(seed)
    servers, clients = await fleet("abc")
    groups = [await shared_session(order, tmp_path) for order in (clients, clients[::-1])]
    acknowledged, numbers, calm = {}, count(), asyncio.Event()
    retried = set()  # their results have the stop reason of whatever work was last

    async def use(session):
        while not calm.is_set():
            text = f"work {next(numbers)}"
            acknowledged[text] = await keep_trying(session, text, retried.add)

    async def progress():
        before = len(acknowledged)
        await eventually(lambda: len(acknowledged) >= before + 10)
        await asyncio.sleep(chance.uniform(0, 0.1))

    def owner():
        longest = max(groups[0], key=lambda session: len(session.state.timeline)).state
        return servers[[*longest.agent_messages.values()][-1].text[0]]

    async def restart(how):
        server = owner()
        await server.end(how)
        await server.start()

    async def pause():
        server = owner()
        server.process.send_signal(signal.SIGSTOP)
        await asyncio.sleep(chance.uniform(0.5, 3))  # either side of its lease
        server.process.send_signal(signal.SIGCONT)

    async def restart_database():
        await asyncio.to_thread(postgres.stop, chance.choice(["immediate", "fast"]))
        await asyncio.to_thread(postgres.start)

    faults = [lambda: restart(signal.SIGKILL), lambda: restart(signal.SIGTERM)]
    async with asyncio.TaskGroup() as users:
        for session in (session for group in groups for session in group):
            users.create_task(use(session))
        for fault in chance.sample([*faults, pause, restart_database], 4):
            await progress()
            await fault()
        await progress()
        calm.set()

    stored = {}
    async with antiphon.connect(f"ws://127.0.0.1:{servers['a'].port}/acp", token=TOKEN) as late:
        for group in groups:
            await agree([await late.resume_session(group[0].id), *group])
            stored |= {key: message.text for key, message in group[0].state.user_messages.items()}
    assert stored == {result.message_id: text for text, result in acknowledged.items()}
    runs = Counter((tmp_path / "runs").read_text().splitlines())
    assert set(runs.values()) == {1}
    for text, result in acknowledged.items():
        assert text in runs or text in retried or result.stop_reason == "error"


async def test_a_server_says_at_its_start_that_it_cannot_use_the_database(postgres_url, caplog):
    async with fleet_agent.agent.host(postgres_url.replace(PASSWORD, "mistyped")):
        assert "authentication failed" in caplog.text
