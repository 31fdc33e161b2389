"""Fixtures for pytest. This loads in every test run, so it imports nothing until one is used.

The fixtures are not async themselves, and so work with any way of running async tests.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import pytest


@pytest.fixture(params=[2, 1], ids=["v2", "v1"])
def acp_version(request: pytest.FixtureRequest) -> Any:
    """Run the test once for each version of the Agent Client Protocol."""
    return request.param


@pytest.fixture
def acp_connect(acp_version: Any) -> Callable[..., Any]:
    """`antiphon.testing.connect` in each version: a client that holds the agent to the rules."""
    from antiphon.testing import connect

    return partial(connect, version=acp_version)
