"""What both durable stores do when real processes share them."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from antiphon.store import Entry, SessionBusy
from tests.support.stores import eventually, rival


async def test_a_killed_owner_holds_nothing_and_loses_nothing(durable, opened):
    store = opened(durable)
    async with rival(durable, lease=3600) as owner:
        await owner.create()
        assert await owner.ask("store.append(claim, Entry(data='kept'))") == "1"
        with pytest.raises(SessionBusy, match="open in another process"):
            await store.claim("s")
    # PostgreSQL needs a moment to see the connection close.
    claim = await (eventually(lambda: store.claim("s")) if store.shared else store.claim("s"))
    assert await store.append(claim, Entry()) == 2
    assert (await store.read("s")).entries == [Entry(data="kept"), Entry()]


async def test_processes_that_start_together_all_get_to_write(durable, opened):
    async with AsyncExitStack() as stack:
        rivals = [await stack.enter_async_context(rival(durable)) for _ in range(4)]
        await asyncio.gather(*(each.ask("'started'") for each in rivals))

        async def work(each, session_id):
            await each.create(session_id)
            return [await each.ask("store.append(claim, Entry())") for _ in range(20)][-1]

        assert await asyncio.gather(*map(work, rivals, "abcd")) == ["20"] * 4
    page = await opened(durable).page(user=None, cwd=None, before=None, limit=9)
    assert [record.id for record in page] == list("dcba")
