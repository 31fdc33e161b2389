import asyncio
import os
import random
import re
import signal
import sqlite3
import sys
from contextlib import closing, suppress

import pytest

from antiphon.protocol.errors import StoreError
from antiphon.store import ClaimLost, Entry, SessionBusy, SessionRecord, sqlite_file
from antiphon.store.sqlite import SqliteStore
from tests.support.stores import RECORD, bytes_on_disk, eventually, rival


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a ?#%.db"


def execute(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


async def test_everything_is_private_to_the_user(tmp_path, opened):
    await opened(tmp_path / "state" / "deep" / "a.db").create(RECORD)
    made = list(tmp_path.rglob("*"))
    assert {"a.db", "a.db-wal", "a.db-shm", "a.db-owners"} < {each.name for each in made}
    modes = {(each.is_dir(), each.stat().st_mode & 0o777) for each in made}
    assert modes == {(True, 0o700), (False, 0o600)}


@pytest.mark.parametrize(("power_safe", "level"), [(False, 1), (True, 2)])
async def test_power_safe_syncs_every_commit(path, opened, power_safe, level):
    store = opened(SqliteStore(path, power_safe=power_safe))
    ask = lambda db: db.execute("PRAGMA synchronous").fetchone()  # noqa: E731
    assert await store._file.run(ask, write=False) == (level,)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: execute(path, "PRAGMA user_version = 2"), "format 2 .* upgrade"),
        (lambda path: (path.unlink(), execute(path, "CREATE TABLE t (a)")), "another program"),
        (lambda path: path.write_text("\n"), "another program"),
        (lambda path: path.write_text("My notes\n" * 99), "damaged"),
        (lambda path: os.truncate(path, 5000), "damaged"),
    ],
)
async def test_a_file_that_cannot_be_used_is_named_and_left_alone(path, opened, spoil, cause):
    store = opened(path)
    await store.create(RECORD)
    await store.close()
    spoil(path)
    before = path.read_bytes()
    with pytest.raises(StoreError, match=f"{re.escape(str(path))}: .*{cause}"):
        await store.claim("s")
    await store.close()
    assert path.read_bytes() == before


async def test_a_path_that_cannot_be_a_file_is_named(tmp_path, opened):
    (tmp_path / "file").touch()
    for place, cause in [
        (tmp_path, "it is a folder"),
        (tmp_path / "file" / "a", "Not a directory"),
    ]:
        with pytest.raises(StoreError, match=f"{place}: {cause}"):
            await opened(place).get("s")


async def test_damage_anywhere_raises_nothing_but_a_store_error(path, opened):
    store = opened(path)
    claim = await store.create(RECORD)
    await store.compact(claim, {"part": Entry(data="p")}, wipe=False)
    await store.append(claim, Entry(data="e"))
    await store.close()
    healthy, chance, failures = path.read_bytes(), random.Random(1), 0
    in_use = [at for at, byte in enumerate(healthy) if byte not in b"\0 "]
    for _ in range(200):
        damaged = bytearray(healthy)
        damaged[chance.choice(in_use)] = chance.randrange(256)
        path.write_bytes(damaged)
        try:
            await store.page(user="", cwd=None, before=None, limit=9)
            await store.read("s")
            await store.append(await store.claim("s"), Entry())
        except StoreError:
            failures += 1
        await store.close()
    assert failures > 50


async def test_a_log_with_a_gap_is_not_passed_off_as_whole(path, opened):
    store = opened(path)
    claim = await store.create(RECORD)
    for _ in range(3):
        await store.append(claim, Entry(data="too long to share a row" * 200))
    execute(path, "DELETE FROM entries WHERE id % 8 = 2")
    with pytest.raises(StoreError, match="damaged"):
        await store.read("s")


async def test_entries_of_any_size_read_back_from_any_position_under_any_owner(path, opened):
    chance, written = random.Random(1), []
    store = opened(path)
    claim = await store.create(RECORD)
    for _ in range(200):
        if chance.random() < 0.1:
            await store.close()
            store = opened(path)
            claim = await store.claim("s")
        written.append(Entry(data="a\n" * chance.choice([0, 100, 670, 1355, 1360, 3000])))
        assert await store.append(claim, written[-1]) == len(written)
        after = chance.randrange(len(written))
        assert (await store.follow("s", after)).entries == written[after:]


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's open file description locks")
async def test_a_tool_that_reads_the_files_loses_no_later_commit(path, opened, monkeypatch):
    monkeypatch.delattr("fcntl.F_OFD_SETLK", raising=False)  # as in conda's Python

    async def position_for_another_process():
        async with rival(path) as other:
            position = await other.ask("store.read('s')")
            await other.ask("store.close()")
        return int(re.search(r"position=(\d+)", position)[1])

    store = opened(path)
    claim = await store.create(RECORD)
    for position in 1, 2, 3:
        await store.append(claim, Entry())
        for file in path, path.with_name(f"{path.name}-shm"):
            file.read_bytes()
        assert await position_for_another_process() == position
    await store.close()
    assert [file.name for file in path.parent.iterdir() if file.is_file()] == [path.name]


async def test_commits_in_a_burst_are_seen_by_others_and_see_theirs(path, opened, monkeypatch):
    monkeypatch.setattr(sqlite_file, "_BURST_GAP", float("inf"))
    ours, theirs, chance = opened(path), opened(path), random.Random(3)
    logs = {"ours": [], "theirs": []}
    writers = [
        (store, await store.create(SessionRecord(name, "/", 1)))
        for store, name in zip((ours, theirs), logs, strict=True)
    ]
    for number in range(300):
        store, claim = chance.choice(writers)
        logs[claim.session_id].append(Entry(data=f"<{number}>"))
        await store.append(claim, logs[claim.session_id][-1])
        if chance.random() < 0.2:
            name = chance.choice(list(logs))
            assert (await chance.choice((ours, theirs)).read(name)).entries == logs[name]
    for _ in range(2):
        await ours.append(writers[0][1], Entry())
    await theirs.delete(writers[1][1])
    assert logs["theirs"][-1].data.encode() not in bytes_on_disk(path)


async def test_a_burst_that_never_yields_leaves_the_wal_bounded(path, opened, monkeypatch):
    monkeypatch.setattr(sqlite_file, "_BURST_GAP", 0.002)
    monkeypatch.setattr(sqlite_file, "_BURST_LENGTH", 0.002)
    store = opened(path)
    claim = await store.create(RECORD)
    for _ in range(3000):
        await store.append(claim, Entry(data="x" * 12_000))
    assert os.path.getsize(f"{path}-wal") < 20 << 20


async def test_wiped_text_leaves_no_copy_however_rows_were_moved(path, opened):
    """Without padding, `secure_delete` fails this."""
    store, chance = opened(path), random.Random(2)
    claims = [await store.create(SessionRecord(str(n), "/", 1, title=f"<{n}>")) for n in range(40)]
    for _ in range(4000):
        n = chance.randrange(40)
        entry = Entry(data=f"<{n}>" * chance.randrange(1, 120))
        if chance.random() < 0.8:
            await store.append(claims[n], entry)
        else:
            await store.compact(claims[n], {str(chance.randrange(9)): entry}, wipe=False)
    for claim in claims[::2]:
        await store.delete(claim)
    assert set(map(int, re.findall(rb"<(\d+)>", bytes_on_disk(path)))) == set(range(1, 40, 2))


@pytest.mark.parametrize("closes_first", [False, True])
async def test_a_wipe_outlasts_another_process_s_read(path, opened, monkeypatch, closes_first):
    monkeypatch.setattr(sqlite_file, "WIPE_PATIENCE", 0)
    store = opened(path)
    claim = await store.create(RECORD)
    await store.append(claim, Entry(data="secret"))
    async with rival(path) as reader:
        await reader.ask(f"(db := __import__('sqlite3').connect({str(path)!r})).execute('BEGIN')")
        assert await reader.ask("db.execute('SELECT count(*) FROM entries').fetchall()") == "[(1,)]"
        await store.compact(claim, {"part": Entry(data="redacted")}, wipe=True)
        assert b"secret" in bytes_on_disk(path)
        if closes_first:
            await store.close()
        await reader.ask("db.rollback()")
        if closes_first:
            await opened(path).claim("s")
        await eventually(lambda: asyncio.to_thread(lambda: b"secret" not in bytes_on_disk(path)))


async def test_a_locked_file_blocks_no_other_task_and_is_given_up_on(path, opened, monkeypatch):
    store = opened(path)
    claim = await store.create(RECORD)
    with closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN IMMEDIATE")
        asyncio.get_running_loop().call_soon(other.rollback)
        assert await store.append(claim, Entry()) == 1
        other.execute("BEGIN IMMEDIATE")
        monkeypatch.setattr(sqlite_file, "LOCK_PATIENCE", 0)
        with pytest.raises(StoreError, match="another process has kept it locked"):
            await store.append(claim, Entry())


async def test_a_link_to_the_file_meets_the_same_owner(path, tmp_path, opened):
    await opened(path).create(RECORD)
    (tmp_path / "link.db").symlink_to(path)
    with pytest.raises(SessionBusy):
        await opened(tmp_path / "link.db").claim("s")


async def test_a_forked_child_does_not_keep_a_dead_owner_s_sessions(path, opened):
    async with rival(path) as owner:
        await owner.create()
        child = int(await owner.ask("os.fork() or (os.closerange(0, 3), time.sleep(60))"))
    try:
        await opened(path).claim("s")
        assert len(os.listdir(f"{path}-owners")) == 1  # the dead one's file was swept
    finally:
        with suppress(ProcessLookupError):
            os.kill(child, signal.SIGKILL)


async def test_an_owner_whose_lock_file_was_removed_is_fenced_off(path, opened):
    store = opened(path)
    claim = await store.create(RECORD)
    [lock] = path.parent.glob("*-owners/*")
    lock.unlink()
    await opened(path).claim("s")
    with pytest.raises(ClaimLost):
        await store.append(claim, Entry())


async def test_listing_and_appending_do_no_more_work_in_a_larger_store(path, opened):
    store = opened(path)

    async def steps_with(ids):
        """Count the instructions that SQLite runs. The sessions that match are the oldest."""
        for n in ids:
            user, cwd = ("ann" if n < 9 or n % 2 else ""), ("/a" if n < 9 or not n % 2 else "/")
            claim = await store.create(SessionRecord(str(n), cwd, n, user))
            await store.append(claim, Entry())
        steps = []
        store._file._db.set_progress_handler(lambda: steps.append(1), 1)
        for user in (None, "ann"):
            for cwd in (None, "/a"):
                for before in (None, (8, "8")):
                    assert len(await store.page(user=user, cwd=cwd, before=before, limit=5)) == 5
        await store.append(claim, Entry(), SessionRecord(claim.session_id, "/", n))
        return len(steps)

    assert await steps_with(range(20)) * 1.1 > await steps_with(range(20, 1000))
