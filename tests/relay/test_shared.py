"""The relay as a server uses it: many clients, and an agent for each user."""

import asyncio
import json
from contextlib import AsyncExitStack
from pathlib import Path

import pytest

from antiphon.host.guard import LOCAL, Guard
from antiphon.protocol.errors import ConnectionClosed
from antiphon.protocol.limits import Limits
from antiphon.relay import relay_host
from antiphon.server import Server, create_app
from antiphon.transport.memory import MemoryTransport
from tests.support.serving import endpoint, eventually, wire_to_url
from tests.support.wire import WireClient

FORM = {"mode": "form", "message": "Name?", "requestedSchema": {"type": "object", "properties": {}}}


@pytest.fixture
async def join(behind):
    """Return a function that adds an initialized client to one shared relay."""
    limits = Limits(backlog_bytes=2_000_000)
    host = relay_host(behind.plain(), store=":memory:", shared=True, offer_v2=True, limits=limits)

    async def joined(user="", guard=LOCAL, **capabilities):
        ours, theirs = MemoryTransport.pair()
        serving.append(asyncio.create_task(host.serve(theirs, user=user, guard=guard)))
        stack.push_async_callback(ours.close)
        wire = WireClient(ours)
        await wire.initialize(**capabilities)
        return wire

    async with host, AsyncExitStack() as stack:
        serving = []
        stack.push_async_callback(lambda: asyncio.gather(*serving))
        yield joined


async def resume(wire, session_id, cwd):
    wire.session_id = session_id
    await wire.call(
        "session/resume", sessionId=session_id, cwd=str(cwd), replayFrom={"type": "start"}
    )


async def turn(wire, text):
    wire.prompt(text)
    said = await wire.update("agent_message_chunk")
    await wire.idle()
    return said["content"]["text"]


async def ids(wire):
    return [info["sessionId"] for info in (await wire.call("session/list"))["sessions"]]


@pytest.mark.rule("SESS-9")
async def test_a_watcher_sees_no_repeat_when_a_session_is_reloaded(join, tmp_path):
    driver, watcher = await join(), await join()
    session_id = await driver.new_session(tmp_path)
    await turn(driver, "one")
    await resume(watcher, session_id, tmp_path)
    start = len(watcher.seen)
    for _ in range(3):
        await driver.call("session/close", sessionId=session_id)
        await resume(driver, session_id, tmp_path)
    assert await turn(driver, "recall") == "one / recall"
    await watcher.idle()
    assert watcher.outline(start) == ["user_message", "running", "agent_message_chunk", "idle"]


async def test_an_agent_ends_once_it_has_no_client_and_no_session(behind, tmp_path, monkeypatch):
    monkeypatch.setattr("antiphon.relay.upstream._LINGER", 0.05)
    host = relay_host(behind.plain(), store=":memory:", shared=True, offer_v2=True)
    app = create_app(host, root=tmp_path, authenticate=lambda token, request: token)

    async def visit(user, opening=False):
        async with wire_to_url(endpoint(server, "ws"), user) as wire:
            if opening:
                await wire.new_session(tmp_path)
            return (await wire.call("_example/echo"))["pid"]

    async with Server(app) as server:
        with_session, without = await visit("ann", opening=True), await visit("bob")
        await eventually(lambda: not Path(f"/proc/{without}").exists())
        assert await visit("bob") != without
        assert await visit("ann") == with_session


async def test_each_user_has_an_agent_and_no_way_to_other_sessions(join, behind, tmp_path):
    unseen = {"old": {"cwd": str(tmp_path), "prompts": ["private"]}}
    (tmp_path / "sessions.json").write_text(json.dumps(unseen))
    ann = await join("ann", auth={"terminal": {}})
    session_id = await ann.new_session(tmp_path)
    await turn(ann, "secret")
    ann_again, bob = await join("ann"), await join("bob")
    pids = [(await wire.call("_example/echo"))["pid"] for wire in (ann, ann_again, bob)]
    assert pids[0] == pids[1] != pids[2]
    assert (await ids(ann_again), await ids(bob)) == ([session_id], [])
    for other in (session_id, "old"):
        for method in ("session/resume", "_example/echo"):
            assert (await bob.error(method, sessionId=other, cwd=str(tmp_path)))["code"] == -32002
        await bob.call("session/delete", sessionId=other)
    assert behind.heard("session/delete", "session/resume", "session/load") == []
    first, second = behind.heard("initialize")
    assert first == second
    assert "auth" not in first["capabilities"]


async def test_a_confined_client_imports_only_sessions_within_its_root(join, tmp_path):
    root = tmp_path / "root"
    root.mkdir()
    folders = {"inside": root, "outside": tmp_path}
    unseen = {key: {"cwd": str(cwd), "prompts": ["hello"]} for key, cwd in folders.items()}
    (tmp_path / "sessions.json").write_text(json.dumps(unseen))
    wire = await join(guard=Guard(str(root)))
    assert await ids(wire) == ["inside"]
    assert (await wire.error("session/resume", sessionId="outside", cwd=str(root)))[
        "code"
    ] == -32002
    await resume(wire, "inside", root)


@pytest.mark.rule("ELI-1")
async def test_a_form_goes_to_who_can_show_it_or_is_cancelled(join, tmp_path):
    plain, able = await join(), await join(elicitation={"form": {}})
    session_id = await plain.new_session(tmp_path)
    question = f"ask {json.dumps(['elicitation/create', FORM])}"
    assert json.loads(await turn(plain, question)) == {"action": "cancel"}
    await resume(able, session_id, tmp_path)
    answering = asyncio.ensure_future(turn(plain, question))
    able.reply(await able.expect("elicitation/create"), action="decline")
    assert json.loads(await answering) == {"action": "decline"}


async def test_a_stalled_client_holds_up_no_other_session(join, tmp_path):
    stalled, other = await join(), await join()
    await stalled.new_session(tmp_path)
    await other.new_session(tmp_path)
    await stalled.response(stalled.prompt("flood 80"))
    stalled.transport.pause_reading()
    assert await turn(other, "hello") == "hello"
    stalled.transport.resume_reading()
    with pytest.raises(ConnectionClosed):
        await stalled.idle()
