import pytest

from antiphon.store import MemoryStore
from antiphon.testing.store_contract import CHECKS


@pytest.mark.parametrize("check", CHECKS)
async def test_memory_store(check):
    store = MemoryStore()
    await check(store, store)


@pytest.mark.parametrize("check", CHECKS)
async def test_durable_store(check, durable, opened):
    await check(opened(durable), opened(durable))


async def test_the_checks_catch_a_store_that_ignores_fences():
    class Trusting(MemoryStore):
        def _held(self, claim):
            return self._find(claim.session_id)

        async def receive(self, claim):
            return []

    [check] = [check for check in CHECKS if "one_owner" in check.__name__]
    with pytest.raises(AssertionError, match="expected ClaimLost"):
        await check(*[Trusting()] * 2)
