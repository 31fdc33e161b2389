import pytest


@pytest.fixture(autouse=True)
def _check_conversations():
    """Not here: each example checks its own, so that a failure can be shrunk."""
