"""Each test here runs with both official SDKs, on every route between the two ends.

Each run starts an SDK, so only those marked `network` take all routes unless `make interop` asks.
"""

import os
from contextlib import asynccontextmanager
from functools import partial

import pytest

import antiphon
from benchmarks.sides import python, running, url_of
from tests.support.puppets.control import SDKS, official_agent, official_client

SHOWCASE = python("tests.support.puppets.showcase")


@pytest.fixture(params=SDKS)
def sdk(request):
    return request.param


@asynccontextmanager
async def directly(command, env):
    yield command


@asynccontextmanager
async def served(scheme, command, env):
    async with running([*command, "--listen"], env, server=True) as server:
        yield [await url_of(server, scheme)]


# Each takes an agent's command and environment, and yields a list of its URL or of a command.
ROUTES_TO_OUR_AGENT = {
    "stdio": directly,
    "ws": partial(served, "ws"),
    "http": partial(served, "http"),
}
# Each is "" for a child process, or the scheme on which the official agent listens.
ROUTES_TO_THEIR_AGENT = {"stdio": "", "ws": "ws", "http": "http"}


def pytest_generate_tests(metafunc):
    marks = {mark.name for mark in metafunc.definition.iter_markers()}
    everywhere = "network" in marks or (os.environ.get("ALL_ROUTES") and "stdio" not in marks)
    for fixture, routes in [
        ("client_of_showcase", ROUTES_TO_OUR_AGENT),
        ("connect_to_official", ROUTES_TO_THEIR_AGENT),
    ]:
        if fixture in metafunc.fixturenames:
            metafunc.parametrize(fixture, routes if everywhere else ["stdio"], indirect=True)


@pytest.fixture
def client_of_showcase(request, sdk, tmp_path):
    """Return a context in which an official client, not yet initialized, faces our agent."""
    route = ROUTES_TO_OUR_AGENT[request.param]
    env = {"ANTIPHON_STORE": str(tmp_path / "sessions.db"), "ANTIPHON_TOKEN": "secret"}

    @asynccontextmanager
    async def connected(version, *arguments):
        async with (
            route([*SHOWCASE, *arguments], env) as target,
            official_client(sdk, version, target, **env) as puppet,
        ):
            yield puppet

    return connected


@pytest.fixture
def connect_to_official(request, sdk):
    """Return a context with our connection and the official agent, which gave this `answer`."""

    @asynccontextmanager
    async def connected(answer, **options):
        version, scheme = answer["protocolVersion"], ROUTES_TO_THEIR_AGENT[request.param]
        async with official_agent(sdk, version, scheme) as (puppet, target):
            puppet.always("initialize", **answer)
            async with antiphon.connect(target, v2=True, **options) as connection:
                yield connection, puppet

    return connected
