"""Bad input gets the right error, and the next request is answered."""

import pytest

import antiphon
from tests.support.agents import forever, wire_session

pytestmark = pytest.mark.faulty_peer

TEXT = [{"type": "text", "text": "hello"}]
STDIO = {"type": "stdio", "name": "a", "command": "/bin/a"}


def nested(levels):
    return b"[" * levels + b"]" * levels


@pytest.mark.rule("FRAME-2", "FRAME-3", "FRAME-4", "FRAME-5")
@pytest.mark.parametrize(
    ("line", "code", "request_id"),
    [
        (b"\xc3\x28", -32700, None),
        (
            b'{"jsonrpc":"2.0","id":1,"method":"session/list","params":{"cwd":"/\xff"}}',
            -32700,
            None,
        ),
        (b'{"jsonrpc":', -32700, None),
        (b"[INFO] ready", -32700, None),
        (b"[]", -32600, None),
        (b'[{"jsonrpc":"2.0","id":1,"method":"session/list"}]', -32600, None),
        (b'"ready"', -32600, None),
        (b"{}", -32600, None),
        (b'{"id":1,"method":"session/list"}', -32600, 1),
        (b'{"jsonrpc":"2.0","id":"a","method":7}', -32600, "a"),
        (b'{"jsonrpc":"2.0","id":null,"method":"session/list"}', -32600, None),
        (b'{"jsonrpc":"2.0","id":1.5,"method":"session/list"}', -32600, None),
        (b'{"jsonrpc":"2.0","id":true,"method":"session/list"}', -32600, None),
        (b'{"jsonrpc":"2.0","id":1,"method":"session/list","params":[]}', -32602, 1),
        (b'{"jsonrpc":"2.0","id":1,"method":"session/list","params":{"cwd":1e999}}', -32602, 1),
        (b'{"jsonrpc":"2.0","id":"\xc3\xa9","method":"session/fork"}', -32601, "é"),
        (b'{"jsonrpc":"2.0","id":1,"method":"_x","params":%b}' % nested(128), -32600, 1),
        (b'{"jsonrpc":"2.0","id":1,"method":"_x","params":%b}' % nested(127), -32601, 1),
        (b'{"jsonrpc":"2.0","id":1,"method":"_x","params":%b}' % nested(10**6), -32600, 1),
    ],
    ids=lambda value: repr(value)[:70],
)
async def test_a_bad_line(agent, tmp_path, line, code, request_id):
    async with wire_session(agent, tmp_path) as wire:
        wire.transport.send(line)
        assert await wire.call("session/list")
    assert [(m["id"], m["error"]["code"]) for m in wire.seen[:-1]] == [(request_id, code)]


@pytest.mark.rule("FRAME-4", "FRAME-5", "ERR-1")
async def test_what_gets_no_answer(agent, tmp_path):
    async with wire_session(agent, tmp_path) as wire:
        wire.transport.send(b"")
        wire.transport.send(b" \r")
        wire.send(id=7, result={})
        wire.send(id=None, error={"code": -32602, "message": "?"})
        wire.notify("session/cancel", sessionId=5)
        wire.notify("session/cancel", sessionId="unknown")
        wire.notify("session/prompt", sessionId=wire.session_id, prompt=TEXT)
        wire.notify("$/cancel_request")
        wire.notify("weather")
        wire.transport.send(b'\xef\xbb\xbf{"jsonrpc":"2.0","id":0,"method":"session/list"}\r')
        assert (await wire.response(0))["result"]["sessions"]
    assert len(wire.seen) == 1


@pytest.mark.rule(
    *("ERR-2", "PROMPT-1", "KEY-1", "SESS-2", "SESS-6", "SESS-7", "SYS-2", "RES-1", "RES-2"),
    *("LIST-1", "TITLE-1", "CANCEL-9", "FRAME-8", "READ-4"),
)
@pytest.mark.parametrize(
    ("method", "params", "named"),
    [
        ("session/prompt", {}, "prompt"),
        ("session/prompt", {"prompt": []}, "prompt"),
        ("session/prompt", {"prompt": [{"type": "text"}]}, "prompt[0].text"),
        ("session/prompt", {"prompt": [{"type": "_video"}]}, "_video"),
        ("session/prompt", {"prompt": [{"type": "audio", "data": "", "mimeType": "a/b"}]}, "audio"),
        ("session/prompt", {"prompt": TEXT, "idempotencyKey": ""}, "idempotencyKey"),
        ("session/prompt", {"prompt": TEXT, "idempotencyKey": "k" * 256}, "idempotencyKey"),
        ("session/prompt", {"prompt": TEXT, "idempotencyKey": 1}, "idempotencyKey"),
        ("session/new", {"cwd": "project"}, "cwd"),
        ("session/new", {"additionalDirectories": ["a"]}, "additionalDirectories"),
        ("session/new", {"mcpServers": [{"type": "sse", "name": "a", "url": "http://a"}]}, "sse"),
        ("session/new", {"mcpServers": [STDIO, STDIO]}, "same name"),
        ("session/new", {"mcpServers": [STDIO | {"command": "a"}]}, "command"),
        ("session/new", {"systemPrompt": {"mode": "_merge", "content": TEXT}}, "_merge"),
        ("session/new", {"systemPrompt": {"mode": "append", "content": [{"type": "_a"}]}}, "text"),
        ("session/resume", {"cwd": "/elsewhere"}, "cwd"),
        ("session/resume", {"replayFrom": {}}, "replayFrom"),
        ("session/resume", {"replayFrom": {"type": "cursor"}}, "replayFrom"),
        ("session/list", {"cwd": "project"}, "cwd"),
        ("session/list", {"cursor": ""}, "cursor"),
        ("session/list", {"cursor": "é"}, "cursor"),
        ("session/set_title", {"title": " \n"}, "title"),
        ("tool_call/cancel", {"toolCallId": "none"}, "unknown"),
    ],
)
async def test_bad_params(tmp_path, method, params, named):
    agent = antiphon.Agent("picky", accepts=["image"], system_prompt=True)
    agent.on_prompt(lambda turn: forever())
    async with wire_session(agent, tmp_path) as wire:
        defaults = {"sessionId": wire.session_id, "cwd": str(tmp_path)}
        error = await wire.error(method, **defaults | params)
        assert len((await wire.call("session/list"))["sessions"]) == 1
    assert (error["code"], named in error["message"]) == (-32602, True), error
    assert wire.outline() == ["response", "response"]


@pytest.mark.rule("ERR-1", "ERR-3", "CLOSE-3", "AUTH-1")
async def test_unknown_sessions_and_methods_that_were_not_advertised(agent, tmp_path):
    async with wire_session(agent, tmp_path) as wire:
        params = {"sessionId": "x", "cwd": "/", "prompt": TEXT, "title": "t", "terminalId": "t"}
        for method in ("session/prompt", "session/resume", "session/set_title", "terminal/cancel"):
            error = await wire.error(method, **params)
            assert (error["code"], error["data"]) == (-32002, {"sessionId": "x"})
        for method in ("session/close", "session/delete"):
            assert await wire.call(method, sessionId="x") == {}
        for method in ("auth/login", "auth/logout", "auth/status"):
            assert (await wire.error(method, methodId="a"))["code"] == -32601


async def test_pending_requests_have_a_limit(tmp_path):
    agent = antiphon.Agent("busy", limits=antiphon.Limits(pending_requests=2))
    agent.on_prompt(lambda turn: forever())
    agent.on("_wait")(lambda params, context: forever())
    async with wire_session(agent, tmp_path) as wire:
        waiting = [wire.ask("_wait"), wire.ask("_wait")]
        assert "limit of 2" in (await wire.error("session/list"))["message"]
        wire.notify("$/cancel_request", requestId=waiting[0])
        assert (await wire.response(waiting[0]))["error"]["code"] == -32800
        assert await wire.call("session/list")
