"""Real agent processes, on files that are shared, full, read-only or damaged."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from antiphon.protocol import v2
from antiphon.protocol.errors import RequestError
from antiphon.store import Entry
from antiphon.store.sqlite import SqliteStore
from tests.support.stores import bytes_on_disk, eventually


@pytest.fixture
def path(tmp_path):
    (tmp_path / "state").mkdir()
    return tmp_path / "state" / "a.db"


def refused(path, cause):
    return pytest.raises(RequestError, match=f"{re.escape(str(path))}: .*{cause}")


def texts(session):
    return [message.text for message in session.state.messages]


async def stored_session(start, path):
    async with start(path) as agent:
        session = await agent.new_session(".")
        await session.prompt("echo kept")
    return session.id


@pytest.mark.breaks("CLOSE-3")  # to the monitor, the session to delete looks inactive
async def test_two_processes_share_a_file_but_not_a_session(start, path):
    async with start(path) as one, start(path) as two:
        first, second = await one.new_session("."), await two.new_session(".")
        await first.prompt("echo one")
        await second.prompt("echo two")
        assert [info.title async for info in one.list_sessions()] == ["echo two", "echo one"]
        for take in (two.resume_session, two.delete_session):
            with pytest.raises(RequestError, match="open in another process"):
                await take(first.id)
        await first.close()
        assert texts(await two.resume_session(first.id)) == ["echo one", "one"]


@pytest.mark.rule("PROMPT-3")
async def test_a_full_disk_refuses_prompts_until_there_is_room(
    start,
    path,
):
    mount = 'mount -t tmpfs -o size=2m tmpfs "$0" && exec "$@"'
    small_disk = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, str(path.parent)]
    if not shutil.which("unshare") or subprocess.run([*small_disk, "true"]).returncode:
        pytest.skip("a small disk needs `unshare` and user namespaces")
    async with start(path, *small_disk) as agent:
        session = await agent.new_session(".")
        pid = (await session.prompt("pid")).text
        disk = Path(f"/proc/{pid}/root{path.parent}")
        (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - 100_000))

        with refused(path, "the disk is full"):
            await session.prompt("echo refused" + " " * 300_000)
        result = await session.prompt("large unsaved")
        assert result.stop_reason == "error"
        assert "the disk is full" in result.error.message
        (disk / "filler").unlink()

        async def stored_without_another_prompt():
            return b'"text":"unsaved"' in bytes_on_disk(disk / path.name)

        await eventually(stored_without_another_prompt)
        await session.prompt("echo after")
        await session.close()
        assert texts(await agent.resume_session(session.id))[2:] == [
            *["large unsaved", "unsaved"],
            *["echo after", "after"],
        ]


@pytest.mark.parametrize("exists", [True, False])
async def test_a_read_only_folder_is_named_and_left_alone(start, path, exists):
    if exists:
        await stored_session(start, path)
    before = bytes_on_disk(path) if exists else None
    path.parent.chmod(0o500)
    as_a_user = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    async with start(path, *as_a_user) as agent:
        with refused(path, "read-only" if exists else "Permission denied"):
            await agent.new_session(".")
        assert (path.read_bytes() if path.exists() else None) == before
        path.parent.chmod(0o700)
        await agent.new_session(".")


@pytest.mark.parametrize("spoil", [lambda data: data[::-1], lambda data: data[: len(data) // 2]])
async def test_a_damaged_file_is_named_and_left_alone(start, path, spoil):
    session_id = await stored_session(start, path)
    path.write_bytes(damaged := spoil(path.read_bytes()))
    async with start(path) as agent:
        with refused(path, "damaged"):
            await agent.resume_session(session_id, ".")
        with refused(path, "damaged"):
            await agent.new_session(".")
    assert path.read_bytes() == damaged


async def test_redacted_and_deleted_text_leaves_the_file_while_the_agent_runs(start, path):
    async with start(path) as agent:
        session = await agent.new_session(".")
        await session.prompt("redact drowssap")
        await session.prompt("echo")  # the wipe follows the turn's end
        assert b"drowssap" in bytes_on_disk(path)
        assert b"password" not in bytes_on_disk(path)
        await agent.delete_session(session.id)
        assert b"drowssap" not in bytes_on_disk(path)


async def test_a_resume_wipes_what_the_last_owner_redacted_but_left_in_the_log(start, path):
    updates = [
        v2.UserMessage("u", [v2.TextContent("Hello")]),
        v2.AgentMessageChunk("m", v2.TextContent("hunter2")),
        v2.AgentMessage("m", []),
    ]
    session_id = await stored_session(start, path)
    store = SqliteStore(path)
    entry = Entry([v2.SessionNotification(session_id, update) for update in updates])
    await store.append(await store.claim(session_id), entry)
    await store.close()
    async with start(path) as agent:
        await agent.resume_session(session_id)
        assert b"hunter2" not in bytes_on_disk(path)


async def test_mcp_secrets_are_neither_stored_nor_logged(start, path, tmp_path):
    servers = [
        v2.StdioMcpServer("local", "/bin/true", env=[v2.EnvVariable("TOKEN", "hunter2")]),
        v2.HttpMcpServer("remote", "http://127.0.0.1/mcp", [v2.HttpHeader("Token", "hunter2")]),
    ]
    log = tmp_path / "stderr"
    async with start(path, "sh", "-c", 'exec "$@" 2>"$0"', str(log)) as agent:
        session = await agent.new_session(".", mcp_servers=servers)
        await session.prompt("echo first")
        await session.close()
        session = await agent.resume_session(session.id, mcp_servers=servers)
        await session.prompt("fail")
        with pytest.raises(RequestError):
            await agent.resume_session("unknown", ".", mcp_servers=servers)
        assert b"hunter2" not in bytes_on_disk(path)
    assert "RuntimeError" in log.read_text()
    assert "hunter2" not in log.read_text()
