"""`antiphon serve`, and the commands that reach it by `--url`."""

import asyncio
import signal
import subprocess
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import httpx2
import pytest

import antiphon
from antiphon.protocol import v2
from tests.support import command
from tests.support.command import ANTIPHON, DEMO_AGENT
from tests.support.serving import SCHEMES, TOKEN, Cable, endpoint, eventually, served

APP = """
import os, antiphon
print("loading")
agent = antiphon.Agent("mine")

@agent.on_prompt
async def reply(turn):
    if turn.text == "ask":
        await turn.require("May I?")
    await turn.say(os.getenv("ANTIPHON_TOKEN") or os.getenv("ANTIPHON_WATCH_TOKEN") or "clean")

agent.run()  # as in the manual's examples
"""


@asynccontextmanager
async def serving(folder, *arguments):
    (folder / "mine.py").write_text(APP)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    server = await asyncio.create_subprocess_exec(
        *ANTIPHON, "serve", "--port", "0", *arguments, cwd=folder, **pipes
    )
    try:
        server.url = (await server.stdout.readline()).decode().strip()
        yield server
    finally:
        if server.returncode is None:
            server.terminate()
        server.output = b"".join(await server.communicate()).decode()


async def health(server):
    async with httpx2.AsyncClient(trust_env=False) as http:
        return (await http.get(f"http://{urlsplit(server.url).netloc}/health")).status_code


async def test_the_first_line_is_all_that_a_client_needs(tmp_path):
    async with serving(tmp_path, "--", *DEMO_AGENT) as server:
        arguments = "run", "hello", "--format", "json", "--url", server.url
        result = await asyncio.to_thread(command.antiphon_json, *arguments, cwd=tmp_path)

        assert (result["protocolVersion"], result["stopReason"]) == (2, "end_turn")
        assert server.url.startswith("http://127.0.0.1:")
        assert await health(server) == 200
    assert server.returncode == 0
    assert server.url.partition("#token=")[2] not in server.output


async def test_chosen_tokens_are_neither_printed_nor_left_for_the_agent(tmp_path, monkeypatch):
    monkeypatch.setenv("ANTIPHON_TOKEN", "SECRET-1")
    monkeypatch.setenv("ANTIPHON_WATCH_TOKEN", "SECRET-2")
    async with serving(tmp_path, "--app", "mine:agent") as server:
        async with antiphon.connect(server.url) as client:
            session = await client.new_session(tmp_path)
            assert (await session.prompt("go")).text == "clean"
            with pytest.raises(antiphon.RequestError, match="within"):
                await client.new_session(tmp_path.parent)
            with pytest.raises(antiphon.RequestError, match=r"the server has no folder .*typo"):
                await client.new_session(tmp_path / "typo")
        async with antiphon.connect(server.url, token="SECRET-2") as watcher:
            with pytest.raises(antiphon.RequestError, match="may only watch"):
                await (await watcher.resume_session(session.id)).prompt("go")
    assert "SECRET" not in server.url + server.output


@pytest.mark.breaks("PROMPT-6")  # to the monitor, "stopping" looks like being busy
@pytest.mark.parametrize(("grace", "ending"), [("60", "end_turn"), ("0.1", "cancelled")])
async def test_a_stop_lets_turns_finish_until_the_deadline(tmp_path, grace, ending):
    async def stop_first(permission):
        server.send_signal(signal.SIGTERM)
        if ending == "cancelled":
            await asyncio.Event().wait()
        while await health(server) != 503:
            pass
        with pytest.raises(antiphon.RequestError, match="stopping"):
            await permission.session.prompt("one more")
        return True

    async with (
        serving(tmp_path, "--app", "mine:agent", "--grace", grace) as server,
        antiphon.connect(server.url, on_permission=stop_first) as client,
    ):
        result = await (await client.new_session(tmp_path)).prompt("ask")

        assert result.stop_reason == ending
        assert await server.wait() == 0
    assert "Traceback" not in server.output


async def test_tls(tmp_path, monkeypatch):
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    make += " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    subprocess.run(make.split(), cwd=tmp_path, check=True, capture_output=True)
    tls = "--tls-cert", "cert.pem", "--tls-key", "key.pem"
    async with serving(tmp_path, "--app", "mine:agent", *tls) as server:
        urls = server.url, server.url.replace("https", "wss", 1)
        for url in urls:
            with pytest.raises(antiphon.ConnectionClosed, match="certificate"):
                async with antiphon.connect(url):
                    pass
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert.pem"))
        for url in urls:
            async with antiphon.connect(url) as client:
                assert (await (await client.new_session(tmp_path)).prompt("go")).text == "clean"


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ([], "Name one agent"),
        (["--app", "missing:agent"], "No module named 'missing'"),
        (["--app", "os:sep"], "os has no antiphon.Agent named 'sep'"),
        (["--app", "mine.py:agent"], "such as mine:agent"),
        (["--tls-cert", "missing.pem", "--", *DEMO_AGENT], "certificate: cannot be used"),
    ],
)
def test_a_mistake_is_named(arguments, problem):
    done = command.antiphon("serve", "--port", "0", *arguments)

    assert (done.returncode, done.stdout) == (2, "")
    assert problem in done.stderr


def test_a_failure_within_the_module_names_its_line(tmp_path):
    (tmp_path / "mine.py").write_text("\nNone.model")
    done = command.antiphon("serve", "--port", "0", "--app", "mine:agent", cwd=tmp_path)

    assert done.returncode == 1
    assert 'mine.py", line 2' in done.stderr


async def test_an_agent_that_cannot_start_is_reported_on_both_sides(tmp_path):
    async with serving(tmp_path, "--", *ANTIPHON, "no-such-command") as server:
        with pytest.raises(antiphon.AntiphonError, match="no-such-command"):
            async with antiphon.connect(server.url):
                pass
    assert "no-such-command" in server.output
    assert "Traceback" not in server.output


def test_a_missing_agent_is_named_at_once():
    done = command.antiphon("serve", "--port", "0", "--", "no-such-agent")

    assert (done.returncode, done.stdout) == (1, "")
    assert "no-such-agent" in done.stderr


@pytest.mark.parametrize("scheme", SCHEMES)
async def test_a_bridge_survives_a_cut_and_leaves_the_work_running(
    agent, connect, scheme, tmp_path
):
    go_on = asyncio.Event()

    @agent.on_prompt
    async def work(turn):
        await turn.say("Before ")
        await go_on.wait()
        await turn.require("May I?")
        await turn.say("after")

    async with served(agent, tmp_path) as server, Cable(server) as cable:
        bridge = [*ANTIPHON, "bridge", "--url", f"{endpoint(cable, scheme)}#token={TOKEN}"]
        async with connect(bridge, on_permission=antiphon.allow_all) as editor:
            session = await editor.new_session(tmp_path)
            prompt, chunks = session.prompt("go"), []
            async for update in prompt:
                if isinstance(update, v2.AgentMessageChunk):
                    chunks.append(update.content.text)
                    if not cable.cuts:
                        cable.cut()
                        go_on.set()
            assert (chunks, (await prompt).stop_reason) == (["Before ", "after"], "end_turn")

            go_on.clear()
            tree = server.app.access.host.registry.open[session.id].tree
            session.prompt("again")
            await eventually(lambda: tree.root.busy)
        await eventually(lambda: not server.app.access.connections)

        assert tree.root.busy
