import sys
from pathlib import Path

import pytest

import antiphon
from antiphon.store import open_store
from tests.support.postgres import postgres, postgres_installation, postgres_url  # noqa: F401


@pytest.fixture
async def opened():
    """Opens stores, and closes them after the test."""
    stores = []

    def open_one(setting):
        stores.append(open_store(setting, "agent"))
        return stores[-1]

    yield open_one
    for store in stores:
        await store.close()


@pytest.fixture(params=["sqlite", "postgres"])
def durable(request, tmp_path):
    """The setting for an empty store of each durable kind."""
    is_file = request.param == "sqlite"
    return str(tmp_path / "a.db") if is_file else request.getfixturevalue("postgres_url")


@pytest.fixture
def start():
    """Connects to a new process of `busy_agent.py`, run through the command `wrapper` if any."""

    def connect(store, *wrapper):
        script = Path(__file__).with_name("busy_agent.py")
        return antiphon.connect([*wrapper, sys.executable, str(script), str(store)], v2=True)

    return connect
