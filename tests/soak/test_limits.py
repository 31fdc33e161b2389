"""Each stated limit at its real size, passed by a client of a process that has little memory."""

import asyncio
import json
import resource
import sys
from contextlib import closing, suppress
from http.client import HTTPConnection
from urllib.parse import urlsplit

import psutil
import pytest
from websockets.exceptions import ConnectionClosedError
from websockets.sync.client import connect

import antiphon
from antiphon.protocol.limits import MIB, Limits
from antiphon.transport.child import ChildTransport
from antiphon.transport.process import environment
from tests.soak.serving import serving
from tests.support.command import DEMO_AGENT
from tests.support.serving import TOKEN, endpoint, wire_to_url
from tests.support.wire import INFO, WireClient

LIMITS = Limits()
HEADERS = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
HEAD = b'{"jsonrpc":"2.0","id":1,"method":"session/list","params":{"_meta":{"a":'
SPARE = 320 * MIB  # beyond the address space that the process has once it is up


def cap(pid):
    most = psutil.Process(pid).memory_info().vms + SPARE
    resource.prlimit(pid, resource.RLIMIT_AS, (most, most))


@pytest.fixture(params=["agent", "bridge"])
async def wire(request, tmp_path):
    bridge = [sys.executable, "-m", "antiphon", "bridge", "--"] * (request.param == "bridge")
    transport = ChildTransport([*bridge, *DEMO_AGENT], cwd=None, env=environment())
    wire = WireClient(transport)
    try:
        await wire.initialize()
        await wire.new_session(tmp_path)
        cap(transport.pid)
        yield wire
        assert await wire.call("session/list")
    finally:
        await transport.close()


@pytest.fixture
async def server(tmp_path):
    async with serving("app", tmp_path) as server, wire_to_url(endpoint(server, "ws")) as wire:
        await wire.new_session(tmp_path)
        cap(server.process.pid)
        yield server
        assert await wire.call("session/list")


async def test_a_line_longer_than_memory(wire):
    wire.transport.send(HEAD + b" " * SPARE)
    assert str(LIMITS.message_bytes) in (await wire.response(1))["error"]["message"]


async def test_a_message_within_the_limit_whose_values_are_too_many_for_memory(wire):
    wire.transport.send(HEAD + b"[" + b"{}," * (SPARE // 64) + b"0]}}}")
    assert "memory" in (await wire.response(1))["error"]["message"]


@pytest.mark.parametrize("depth", [LIMITS.nesting, 10_000_000])
async def test_nesting(wire, depth):
    wire.transport.send(HEAD + b"[" * depth + b"]" * depth + b"}}}")
    assert "128 levels" in (await wire.response(1))["error"]["message"]


async def test_held_prompts(wire):
    wire.prompt("/sleep 600")
    await wire.update("tool_call_update")
    for _ in range(257):
        last = wire.prompt("x" * 10_000)
    assert "256 prompts" in (await wire.response(last))["error"]["message"]


async def test_pending_requests(wire, tmp_path):
    sessions = [await wire.new_session(tmp_path) for _ in range(17)]
    for wire.session_id in sessions:
        await wire.response(wire.prompt("/sleep 600"))
    for wire.session_id in sessions:
        for _ in range(250):
            last = wire.prompt("held")
    assert "4096 pending requests" in (await wire.response(last))["error"]["message"]
    for session_id in sessions:
        wire.notify("session/cancel", sessionId=session_id)
    await wire.response(last - 250)


def http(server):
    return closing(HTTPConnection(urlsplit(server.url).netloc))


async def test_a_body_is_refused_by_its_declared_length_or_once_it_is_that_long(server):
    with http(server) as connection:
        connection.request("POST", "/acp", None, HEADERS | {"Content-Length": str(1 << 40)})
        assert connection.getresponse().status == 413
    with http(server) as connection:
        connection.request("POST", "/acp", (b" " * MIB for _ in range(SPARE // MIB)), HEADERS)
        response = connection.getresponse()
        assert (response.status, str(LIMITS.message_bytes) in response.read().decode()) == (
            413,
            True,
        )


async def test_a_websocket_message(server):
    with connect(endpoint(server, "ws"), additional_headers=HEADERS, proxy=None) as socket:
        socket.send(HEAD + b" " * LIMITS.message_bytes, text=True)
        assert str(LIMITS.message_bytes) in socket.recv()
        with pytest.raises(ConnectionClosedError):  # noqa: PT012
            socket.send((b" " * MIB for _ in range(SPARE // MIB)), text=True)
            socket.recv()


async def test_a_client_refuses_an_endless_answer_to_its_post():
    async def answer(reader, writer):
        if (await reader.read(6)) != b"DELETE":
            writer.write(b'HTTP/1.1 200 OK\r\nAcp-Connection-Id: a\r\n\r\n{"id":0,"result":')
            with suppress(OSError):
                while True:
                    writer.write(b" " * 65536)
                    await writer.drain()
                    await asyncio.sleep(0)
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as endless:
        url = f"http://127.0.0.1:{endless.sockets[0].getsockname()[1]}"
        with pytest.raises(antiphon.RequestError, match=f"limit of {MIB} bytes"):
            async with antiphon.connect(url, v2=False, limits=Limits(message_bytes=MIB)):
                pass


async def test_connections(server):
    offer = {"protocolVersion": 2, "info": INFO}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": offer})
    with http(server) as connection:
        for _ in range(2048):  # and the fixture has one
            connection.request("POST", "/acp", body, HEADERS)
            text = (response := connection.getresponse()).read()
        assert (response.status, text) == (503, b"Over the limit of 2048 connections")
