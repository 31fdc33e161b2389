import pytest


@pytest.fixture(autouse=True)
def _check_conversations():
    """Not here: the record of them would grow all the while."""
