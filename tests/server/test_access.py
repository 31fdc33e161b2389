"""Strangers get nothing, and those who are let in get no more than they should."""

import asyncio
import logging
import sys
from contextlib import nullcontext

import httpx2
import pytest
from websockets.asyncio.client import connect as open_socket
from websockets.exceptions import InvalidStatus

import antiphon
from antiphon.protocol import v2
from antiphon.server import Visitor, create_app
from tests.support.serving import TOKEN, WATCH_TOKEN, endpoint, eventually, served, wire_to_url
from tests.support.wire import INFO

GREETING = {
    "jsonrpc": "2.0",
    "id": 0,
    "method": "initialize",
    "params": {"protocolVersion": 2, "info": INFO},
}
BEARER = {"Authorization": f"Bearer {TOKEN}"}


async def status_for(url, headers):
    """Return 200 for a connection that was accepted, on either transport."""
    if url.startswith("http"):
        async with httpx2.AsyncClient(trust_env=False) as http:
            return (await http.post(url, json=GREETING, headers=headers)).status_code
    parts, headers = httpx2.URL(url), dict(headers)
    named = f"ws://{headers.pop('Host', parts.netloc.decode())}{parts.raw_path.decode()}"
    try:  # `host` and `port` say where to connect, so the name is never looked up
        async with open_socket(
            named, additional_headers=headers, host=parts.host, port=parts.port, proxy=None
        ):
            return 200
    except InvalidStatus as error:
        return error.response.status_code


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        (BEARER, 200),
        ({}, 401),
        ({"Authorization": "Bearer"}, 401),
        ({"Authorization": f"Bearer {TOKEN}x"}, 401),
        ({"Authorization": f"Basic {TOKEN}"}, 401),
        ({"Cookie": f"token={TOKEN}"}, 401),
        ({**BEARER, "Origin": "https://other.example"}, 403),
        ({**BEARER, "Origin": "http://127.0.0.1:1"}, 403),
        ({**BEARER, "Origin": "null"}, 403),
        ({**BEARER, "Host": "other.example"}, 403),
        ({**BEARER, "Host": "localhost.other.example"}, 403),
        ({**BEARER, "Host": "other.example", "Origin": "http://other.example"}, 403),
        ({**BEARER, "Host": "localhost:8000", "Origin": "http://localhost:8000"}, 200),
    ],
    ids=str,
)
async def test_the_token_the_origin_and_the_host_are_checked(url, headers, status):
    assert await status_for(url, headers) == status


async def test_a_token_in_the_query_counts_for_nothing(url):
    assert await status_for(f"{url}?token={TOKEN}", {}) == 401


@pytest.mark.parametrize(
    ("host", "origin"),
    [("Agent.example", "https://app.example/"), ("agent.example:8765", "https://app.example:443")],
)
async def test_named_hosts_and_origins_are_let_in(agent, scheme, tmp_path, host, origin):
    headers = {**BEARER, "Host": "agent.example", "Origin": "https://app.example"}
    async with served(agent, tmp_path, hosts=[host], origins=[origin]) as server:
        assert await status_for(endpoint(server, scheme), headers) == 200


@pytest.mark.parametrize("option", ["hosts", "origins"])
@pytest.mark.parametrize("value", [["*"], ["https://a.example/page"], ["a,b"], "a.example"])
def test_a_host_or_origin_that_could_never_match_is_refused(agent, option, value):
    with pytest.raises(antiphon.InvalidValue, match=f"{option}: expected .* such as"):
        create_app(agent.host(":memory:"), **{option: value})


def test_there_is_always_a_token(agent, monkeypatch):
    first, second = (create_app(agent.host(":memory:")).access.token for _ in range(2))
    monkeypatch.setenv("ANTIPHON_TOKEN", "chosen\n")

    assert len(first) >= 40
    assert first != second
    assert create_app(agent.host(":memory:")).access.token == "chosen"


async def test_the_token_is_in_no_log_and_no_error(url, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    async with antiphon.connect(url, token=TOKEN) as client:
        await (await client.new_session(tmp_path)).prompt("hello")
    errors = []
    for target, token in (f"{url}?key=SECRET#token=SECRET", None), (url, "SECRET\r\nX: y"):
        with pytest.raises(antiphon.AntiphonError, match="token") as caught:
            async with antiphon.connect(target, token=token):
                pass
        errors.append(str(caught.value))

    assert TOKEN not in caplog.text
    assert "SECRET" not in "".join(errors)


async def test_a_redirect_is_not_followed(scheme):
    requests, closed = [], asyncio.Event()

    async def redirect(reader, writer):
        requests.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 307 Moved\r\nLocation: /other\r\nContent-Length: 0\r\n\r\n")
        await reader.read()
        writer.close()
        await writer.wait_closed()
        closed.set()

    async with await asyncio.start_server(redirect, "127.0.0.1", 0) as mock:
        url = f"{scheme}://127.0.0.1:{mock.sockets[0].getsockname()[1]}/acp"
        with pytest.raises(antiphon.ConnectionClosed, match="redirects"):
            async with antiphon.connect(url, token=TOKEN):
                pass
        await closed.wait()

    assert len(requests) == 1


def use_proxy(monkeypatch, variable, value, *, loopback=False):
    monkeypatch.setattr("antiphon.transport.network.address.is_loopback", lambda host: loopback)
    for name in "http_proxy", "all_proxy", "no_proxy":
        monkeypatch.setenv(name, "")
    monkeypatch.setenv(variable, value)


@pytest.mark.parametrize(
    ("variable", "form", "loopback"),
    [
        ("http_proxy", "http://{}", True),
        ("http_proxy", "http://{}/", False),
        ("http_proxy", "ada:secret@{}", False),
        ("all_proxy", "http://{}", False),
    ],
)
async def test_a_proxy_is_used_except_for_loopback(url, monkeypatch, variable, form, loopback):
    requests = []

    async def refuse(reader, writer):
        requests.append(await reader.readuntil(b"\r\n\r\n"))
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as proxy:
        value = form.format(f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        use_proxy(monkeypatch, variable, value, loopback=loopback)
        with nullcontext() if loopback else pytest.raises(antiphon.ConnectionClosed):
            async with antiphon.connect(url, token=TOKEN):
                pass

    assert bool(requests) != loopback


@pytest.mark.parametrize("form", ["socks5://ada:secret@{}", "http://ada:secret/more@{}"])
async def test_an_unusable_proxy_is_named_without_its_password(url, monkeypatch, form):
    use_proxy(monkeypatch, "http_proxy", form.format(url.split("/")[2]))

    with pytest.raises(antiphon.InvalidValue, match="HTTP_PROXY") as raised:
        async with antiphon.connect(url, token=TOKEN):
            pass

    assert "secret" not in str(raised.value)


async def test_a_urls_query_is_in_no_log_or_error(scheme, caplog):
    async def babble(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"SSH-2.0\r\n\r\n")
        writer.close()

    caplog.set_level("DEBUG")
    async with await asyncio.start_server(babble, "127.0.0.1", 0) as mock:
        url = f"{scheme}://127.0.0.1:{mock.sockets[0].getsockname()[1]}/acp?key={TOKEN}"
        with pytest.raises(antiphon.ConnectionClosed) as raised:
            await antiphon.connect(url, token=TOKEN).__aenter__()

    assert TOKEN not in f"{raised.value}{caplog.text}"


@pytest.fixture
async def shared(agent, tmp_path):
    async def authenticate(token, request):
        return {"ada": "Ada", "bob": "Bob", "nameless": "", "yes": True}.get(token)

    async with served(agent, tmp_path, token=None, authenticate=authenticate) as server:
        yield server


@pytest.mark.parametrize("token", ["eve", "nameless", "yes"])
async def test_only_a_name_from_the_hook_lets_in(shared, scheme, token):
    assert await status_for(endpoint(shared, scheme), {"Authorization": f"Bearer {token}"}) == 401


async def test_another_users_session_does_not_exist(shared, scheme, tmp_path):
    url = endpoint(shared, scheme)
    async with wire_to_url(url, "ada") as ada, wire_to_url(url, "bob") as bob:
        secret = bob.session_id = await ada.new_session(tmp_path)

        assert (await bob.call("session/list"))["sessions"] == []
        errors = [
            await bob.error("session/resume", sessionId=secret, cwd=str(tmp_path)),
            await bob.error("session/set_title", sessionId=secret, title="Mine"),
            (await bob.response(bob.prompt("hello")))["error"],
        ]
        assert {error["code"] for error in errors} == {-32002}
        await bob.call("session/close", sessionId=secret)
        await bob.call("session/delete", sessionId=secret)

        ada.prompt("still mine")
        await ada.idle()
        await bob.call("session/list")
        assert set(bob.outline()) == {"response"}


async def test_another_users_http_connection_does_not_exist(shared):
    async with httpx2.AsyncClient(trust_env=False) as http:
        url = endpoint(shared)
        opened = await http.post(url, json=GREETING, headers={"Authorization": "Bearer ada"})
        headers = {"Acp-Connection-Id": opened.headers["Acp-Connection-Id"]}
        for method in "GET", "POST", "DELETE":
            for token, status in ("bob", 404), ("eve", 401):
                headers["Authorization"] = f"Bearer {token}"
                response = await http.request(method, url, json={"id": 1}, headers=headers)
                assert response.status_code == status


@pytest.mark.parametrize("outside", ["..", "../root-twin", "out", "deep/../..", "/"])
async def test_folders_outside_the_root_are_refused(agent, scheme, tmp_path, connect, outside):
    root = tmp_path / "root"
    (root / "a/b").mkdir(parents=True)
    (root / "out").symlink_to(tmp_path)
    (root / "deep").symlink_to(root / "a/b")
    folder = str(root / outside)
    async with (
        served(agent, root) as server,
        connect(endpoint(server, scheme), token=TOKEN) as client,
    ):
        session = await client.new_session(root / "a")
        for method, request in [
            (v2.SESSION_NEW, v2.NewSessionRequest(folder)),
            (v2.SESSION_NEW, v2.NewSessionRequest(str(root), [folder])),
            (v2.SESSION_RESUME, v2.ResumeSessionRequest(session.id, session.cwd, [folder])),
        ]:
            with pytest.raises(antiphon.RequestError, match="within"):
                await client.request(method, request)

        assert [info.session_id async for info in client.list_sessions()] == [session.id]


async def test_stored_sessions_that_reach_outside_the_root_do_not_exist(agent, tmp_path):
    root, store = tmp_path / "root", tmp_path / "sessions.db"
    root.mkdir()
    async with (
        served(agent, tmp_path, store=store) as wide,
        antiphon.connect(endpoint(wide), token=TOKEN) as client,
    ):
        outside = await client.new_session(tmp_path)
        reaching = await client.new_session(root, additional_directories=[tmp_path])
        inside = await client.new_session(root)
    async with served(agent, root, store=store) as narrow, wire_to_url(endpoint(narrow)) as wire:
        assert [s["sessionId"] for s in (await wire.call("session/list"))["sessions"]] == [
            inside.id
        ]
        for hidden in outside, reaching:
            error = await wire.error("session/resume", sessionId=hidden.id, cwd=str(root))
            assert error["code"] == -32002


@pytest.mark.parametrize("allowed", [False, True])
async def test_stdio_mcp_servers_need_to_be_allowed(agent, scheme, tmp_path, connect, allowed):

    servers = [v2.StdioMcpServer("files", sys.executable)]
    async with (
        served(agent, tmp_path, allow_stdio_mcp=allowed) as server,
        connect(endpoint(server, scheme), token=TOKEN) as client,
    ):
        if allowed:
            assert await client.new_session(tmp_path, mcp_servers=servers)
        else:
            with pytest.raises(antiphon.RequestError, match="starts no stdio servers"):
                await client.new_session(tmp_path, mcp_servers=servers)


@pytest.mark.faulty_peer
@pytest.mark.parametrize("kind", [{}, {"type": "stdio", "args": 1}, {"type": "__class__"}], ids=str)
async def test_a_command_is_refused_under_any_type(server, tmp_path, kind):
    servers = [{"name": "files", "command": sys.executable, **kind}]
    async with wire_to_url(endpoint(server, "ws")) as wire:
        response = await wire.response(
            wire.ask("session/new", cwd=str(tmp_path), mcpServers=servers)
        )

    opened = server.app.access.host.registry.open.values()
    assert "error" in response or [s.worker.session.mcp_servers for s in opened] == [[]]


async def test_a_remote_client_gets_no_terminal_login_and_lends_no_files(agent, scheme, tmp_path):
    (tmp_path / "notes").write_text("on the server")
    agent.terminal_login("setup", "Set up", args=["--setup"])
    agent.on_auth_status(lambda context: True)

    @agent.on_prompt
    async def read(turn):
        await turn.say(await turn.read_text("notes"))

    offer = {"auth": {"terminal": {}}, "_meta": {"antiphon/fs": {"readTextFile": True}}}
    async with (
        served(agent, tmp_path) as server,
        wire_to_url(endpoint(server, scheme), **offer) as wire,
    ):
        await wire.new_session(tmp_path)
        wire.prompt("go")

        assert (await wire.update("agent_message_chunk"))["content"]["text"] == "on the server"
        assert not wire.agent.get("authMethods")


@pytest.mark.breaks("CLOSE-1")  # a watcher's close stops no work
async def test_a_watcher_lists_resumes_and_leaves_and_nothing_else(agent, server, url, tmp_path):
    @agent.on_prompt
    async def work(turn):
        await turn.require("May I?")
        await turn.say("Allowed")

    async with wire_to_url(url, WATCH_TOKEN) as watcher:
        async with wire_to_url(url) as owner:
            session = {"sessionId": await owner.new_session(tmp_path)}
            assert len((await watcher.call("session/list"))["sessions"]) == 1
            await watcher.call("session/resume", **session, cwd=str(tmp_path))
            owner.prompt("go")
            await owner.expect("session/request_permission")
        for method, params in {
            "session/new": {"cwd": str(tmp_path)},
            "session/prompt": {**session, "prompt": [{"type": "text", "text": "go"}]},
            "session/delete": session,
            "session/set_title": {**session, "title": "Mine"},
            "session/set_config_option": {**session, "configId": "a", "type": "id", "value": "b"},
            "tool_call/cancel": {**session, "toolCallId": "a"},
            "_acme/anything": {},
        }.items():
            assert "may only watch" in (await watcher.error(method, **params))["message"]
        watcher.notify("session/cancel", **session)
        await watcher.call("session/close", **session)

        assert "requires_action" in watcher.outline()
        assert "session/request_permission" not in watcher.outline()

    async with antiphon.connect(url, token=TOKEN, on_permission=antiphon.allow_all) as client:
        resumed = await client.resume_session(session["sessionId"])
        await eventually(lambda: not resumed.state.busy)
        assert resumed.state.messages[-1].text == "Allowed"


async def test_a_watcher_sets_nothing_up(server, url, tmp_path):
    async with antiphon.connect(url, token=TOKEN) as owner:
        session = await owner.new_session(tmp_path, additional_directories=[tmp_path / "docs"])
        await session.close()
    async with antiphon.connect(url, token=WATCH_TOKEN) as watcher:
        await watcher.resume_session(session.id, additional_directories=[tmp_path / "other"])

        record = server.app.access.host.registry.open[session.id].journal.record
        assert record.additional_directories == [str(tmp_path / "docs")]


async def test_a_client_in_this_process_is_guarded_too(server, tmp_path):
    async with antiphon.connect(server.app.access.reach(Visitor())) as client:
        with pytest.raises(antiphon.RequestError, match="within"):
            await client.new_session(tmp_path.parent)


async def test_connections_and_sessions_have_limits(agent, scheme, tmp_path):
    async with served(agent, tmp_path, max_connections=1, max_sessions=2) as server:
        url = endpoint(server, scheme)
        async with antiphon.connect(url, token=TOKEN) as client:
            assert await status_for(url, BEARER) == 503

            attempts = (client.new_session(tmp_path) for _ in range(3))
            first, _, refused = await asyncio.gather(*attempts, return_exceptions=True)
            assert "limit of 2 open sessions" in str(refused)
            await first.close()
            assert await client.new_session(tmp_path)
