"""What a client that knows only the RFD meets, and how the application mounts."""

import asyncio
import json
from contextlib import AsyncExitStack

import httpx2
import pytest
import uvicorn
from starlette.applications import Starlette
from starlette.routing import Mount
from websockets.asyncio.client import connect as open_socket

import antiphon
from antiphon.server import create_app
from tests.support.serving import TOKEN, endpoint, eventually, served, wire_to_url
from tests.support.wire import INFO, update_in

BEARER = {"Authorization": f"Bearer {TOKEN}"}
JSON = {"Content-Type": "application/json"}


def request(request_id, method, **params):
    return {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}


def prompt(request_id, session_id, text):
    blocks = [{"type": "text", "text": text}]
    return request(request_id, "session/prompt", sessionId=session_id, prompt=blocks)


GREETING = request(0, "initialize", protocolVersion=2, info=INFO)


class PlainClient:
    def __init__(self, http, url, stack):
        self.http, self.url, self._stack = http, url, stack

    async def post(self, message, session=None):
        headers = {"Acp-Session-Id": session} if session else {}
        return await self.http.post(self.url, json=message, headers=headers)

    async def get(self, session=None, accept="text/event-stream"):
        headers = {"Accept": accept} | ({"Acp-Session-Id": session} if session else {})
        stream = self.http.stream("GET", self.url, headers=headers)
        return await self._stack.enter_async_context(stream)

    async def listen(self, session=None):
        """Return a function that reads on until a message is wanted, and returns all it read."""
        lines = (await self.get(session)).aiter_lines()
        self._stack.push_async_callback(lines.aclose)

        async def until(wanted):
            messages = []
            while not (messages and wanted(messages[-1])):
                if (line := await anext(lines)).startswith("data: "):
                    messages.append(json.loads(line[6:]))
            return messages

        return until


@pytest.fixture
async def plain_to():
    async with AsyncExitStack() as stack:

        async def plain_to(server):
            http = httpx2.AsyncClient(headers=BEARER, trust_env=False, timeout=30)
            client = PlainClient(await stack.enter_async_context(http), endpoint(server), stack)
            greeted = await client.post(GREETING)
            assert greeted.json()["result"]["protocolVersion"] == 2
            http.headers["Acp-Connection-Id"] = greeted.headers["Acp-Connection-Id"]
            return client

        yield plain_to


@pytest.fixture
async def plain(server, plain_to):
    return await plain_to(server)


def answers(request_id):
    return lambda message: "method" not in message and message["id"] == request_id


def is_idle(message):
    return update_in(message).get("state") == "idle"


async def test_each_mistake_gets_its_status(plain):
    http, url = plain.http, plain.url
    for body, code in (b"{", -32700), (b"[1]", -32600), (b"[]", -32600), (b"3", -32600):
        response = await http.post(url, content=body, headers=JSON)
        assert (response.status_code, response.json()["error"]["code"]) == (400, code)
    assert (await http.post(url, content=b"{}")).status_code == 415
    assert (await http.put(url)).status_code == 405
    assert (await plain.post(GREETING)).status_code == 400
    assert (await plain.post(prompt(1, "one", "hi"), session="other")).status_code == 400
    assert (await plain.get(accept="text/html")).status_code == 406
    assert [(await plain.get("unknown")).status_code for _ in range(2)] == [200, 409]
    assert [(await http.delete(url)).status_code for _ in range(2)] == [202, 404]
    del http.headers["Acp-Connection-Id"]
    assert (await plain.post(request(1, "session/list"))).status_code == 400


async def test_a_session_keeps_to_one_stream_with_its_subagents(agent, plain, tmp_path):
    async def scout(turn):
        await turn.say("Found it")

    @agent.on_prompt
    async def delegate(turn):
        await turn.subagent("Scout", scout, "Look")

    assert (await plain.post(request(1, "session/new", cwd=str(tmp_path)))).status_code == 202
    connection = await plain.listen()  # the answer has waited for a reader
    session_id = (await connection(answers(1)))[-1]["result"]["sessionId"]
    own = await plain.listen(session_id)

    await plain.post(prompt(2, session_id, "go"), session_id)
    live = await own(lambda m: is_idle(m) and m["params"]["sessionId"] == session_id)
    resume = {"sessionId": session_id, "cwd": str(tmp_path), "replayFrom": {"type": "start"}}
    await plain.post(request(3, "session/resume", **resume), session_id)
    replayed = await own(answers(3))
    await plain.post(request(4, "session/list"))

    assert any(map(answers(2), live))
    assert "Found it" in str(live)
    assert "Found it" in str(replayed)
    assert len(await connection(answers(4))) == 1


async def test_a_session_without_a_stream_uses_the_connections(plain, tmp_path):
    connection = await plain.listen()
    await plain.post(request(1, "session/new", cwd=str(tmp_path)))
    session_id = (await connection(answers(1)))[-1]["result"]["sessionId"]
    await plain.post(prompt(2, session_id, "hello"), session_id)

    assert "agent_message_chunk" in str(await connection(is_idle))


async def test_an_abandoned_connection_expires(agent, plain_to, tmp_path):
    async with served(agent, tmp_path, abandon_after=1) as server:
        reading = await plain_to(server)
        await reading.listen()
        abandoned = await plain_to(server)
        await eventually(lambda: server.app.access.connections == 1)

        assert (await abandoned.post(request(1, "session/list"))).status_code == 404
        assert (await reading.post(request(1, "session/list"))).status_code == 202


class TestSizeLimit:
    @pytest.fixture
    def agent(self):
        agent = antiphon.Agent("small", limits=antiphon.Limits(message_bytes=10_000))

        @agent.on_prompt
        async def echo(turn):
            await turn.say(turn.text)

        return agent

    @pytest.mark.faulty_peer
    async def test_too_long_a_message_costs_only_itself(self, url, tmp_path):
        async with antiphon.connect(url, token=TOKEN) as client:
            session = await client.new_session(tmp_path)
            with pytest.raises(antiphon.RequestError, match="limit"):
                await session.prompt("x" * 15_000)
            assert (await session.prompt("short")).text == "short"

    async def test_a_body_of_unstated_length_is_cut_off(self, plain):
        async def body():
            for _ in range(3):
                yield b" " * 5000

        assert (await plain.http.post(plain.url, content=body(), headers=JSON)).status_code == 413


@pytest.mark.faulty_peer
async def test_a_plain_websocket_has_one_message_to_a_frame(server, tmp_path):
    async with open_socket(endpoint(server, "ws"), additional_headers=BEARER, proxy=None) as socket:

        async def exchange(text, wanted=lambda message: True):
            await socket.send(text)
            messages = [json.loads(await socket.recv())]
            while not wanted(messages[-1]):
                messages.append(json.loads(await socket.recv()))
            return messages

        assert socket.response.headers["Acp-Connection-Id"]
        await socket.send(b"binary frames are ignored")
        assert (await exchange('{"a": "line\nbreak"}'))[0]["error"]["code"] == -32700
        assert "result" in (await exchange(json.dumps(GREETING, indent=2)))[0]
        (created,) = await exchange(json.dumps(request(1, "session/new", cwd=str(tmp_path))))
        for text in "é", "x" * 70_000:  # with the answers, frames of each length class
            message = prompt(text[0], created["result"]["sessionId"], text)
            updates = map(update_in, await exchange(json.dumps(message), is_idle))
            assert {"type": "text", "text": text} in [update.get("content") for update in updates]


async def test_a_whole_frame_does_not_overtake_a_message_in_fragments(server):
    async with open_socket(endpoint(server, "ws"), additional_headers=BEARER, proxy=None) as socket:
        await socket.send(json.dumps(GREETING))
        await socket.recv()
        first, second = (json.dumps(request(number, "_unknown")) for number in (1, 2))
        await socket.send([first[:9], first[9:]])
        await socket.send(second)

        assert [json.loads(await socket.recv())["id"] for _ in range(2)] == [1, 2]


async def test_headers_without_end_are_refused(server):
    reader, writer = await asyncio.open_connection("127.0.0.1", httpx2.URL(server.url).port)
    writer.write(b"GET /health HTTP/1.1\r\nLong: " + b"x" * 30_000)

    assert b" 400 " in await reader.readline()
    writer.close()


async def test_a_socket_that_never_speaks_is_closed(server, monkeypatch):
    monkeypatch.setattr("antiphon.server.protocols.SILENCE_TIMEOUT", 0)
    reader, writer = await asyncio.open_connection("127.0.0.1", httpx2.URL(server.url).port)

    assert await reader.read() == b""
    writer.close()


async def test_a_prompt_of_megabytes_arrives(url, tmp_path):
    async with antiphon.connect(url, token=TOKEN) as client:
        result = await (await client.new_session(tmp_path)).prompt("é" * 1_000_000)

    assert len(result.text) == 1_000_000


async def test_it_mounts_under_a_prefix_without_lifespan_events(agent, scheme, tmp_path):
    inner = create_app(agent.host(":memory:"), token=TOKEN, root=tmp_path)
    outer = Starlette(routes=[Mount("/team/agent", inner)])
    server = uvicorn.Server(uvicorn.Config(outer, port=0, log_config=None))
    serving = asyncio.create_task(server.serve())
    try:
        await eventually(lambda: server.started)
        port = server.servers[0].sockets[0].getsockname()[1]
        async with wire_to_url(f"{scheme}://127.0.0.1:{port}/team/agent/") as wire:
            await wire.new_session(tmp_path)
            wire.prompt("mounted")
            assert (await wire.update("agent_message_chunk"))["content"]["text"] == "mounted"
    finally:
        await inner.access.close()
        server.should_exit = True
        await serving
