import pytest

from antiphon.store import MemoryStore, open_store
from antiphon.testing.store_contract import CHECKS


@pytest.fixture(params=["memory", "sqlite"])
async def stores(request, tmp_path):
    if request.param == "memory":
        pair = [MemoryStore()] * 2
    else:
        pair = [open_store(tmp_path / "a.db", "agent") for _ in range(2)]
    yield pair
    for store in pair:
        await store.close()


@pytest.mark.parametrize("check", CHECKS)
async def test_store_keeps_the_contract(check, stores):
    await check(*stores)
