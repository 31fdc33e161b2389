import pytest

from antiphon.store import Entry, MemoryStore, SessionRecord
from antiphon.store.contract import whole
from antiphon.store.copy import copy_sessions
from tests.support.command import antiphon


async def copied(source, target):
    return {id: outcome async for id, outcome in copy_sessions(source, target)}


async def filled(*ids):
    store = MemoryStore()
    for id in ids:
        claim = await store.create(SessionRecord(id, "/project", 7, "ann", "Title"))
        await store.compact(claim, {"part": Entry(keys={"key": id})}, wipe=False)
        await store.append(claim, Entry(data=id))
        await store.release(claim)
    return store


async def test_sessions_arrive_whole_and_free(durable, opened):
    source, target = await filled("a", "b"), opened(durable)
    in_use = await source.claim("b")
    assert await copied(source, target) == {"a": "copied", "b": "busy"}
    await source.release(in_use)
    assert await copied(source, target) == {"a": "exists", "b": "copied"}
    for id in "ab":
        assert await target.get(id) == await source.get(id)
        assert whole(await target.read(id)) == [*whole(await source.read(id)), Entry()]
        await target.claim(id)
        await source.claim(id)


async def test_every_page_is_copied():
    assert len(await copied(await filled(*map(str, range(450))), MemoryStore())) == 450


async def test_an_interrupted_copy_is_done_again(monkeypatch):
    source, target = await filled("a"), MemoryStore()
    with monkeypatch.context() as patch:
        patch.setattr(target, "append", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            await copied(source, target)
    assert await copied(source, target) == {"a": "copied"}
    assert (await target.read("a")).entries[0] == Entry(data="a")


async def test_the_command_fails_until_every_session_is_across(postgres_url, opened, tmp_path):
    source = opened(tmp_path / "a.db")
    await copied(await filled("a", "b"), source)
    in_use = await source.claim("b")
    done = antiphon("sessions", "copy", source.path, postgres_url)
    assert (done.returncode, done.stdout) == (1, "Copied 1, already there 0, open 1\n")
    assert "'b' is open in another process" in done.stderr
    await source.release(in_use)
    done = antiphon("sessions", "copy", source.path, postgres_url)
    assert (done.returncode, done.stdout) == (0, "Copied 1, already there 1, open 0\n")
