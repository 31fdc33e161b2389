import pytest

from tests.support.serving import SCHEMES, endpoint, served


@pytest.fixture(params=SCHEMES)
def scheme(request):
    return request.param


@pytest.fixture
async def server(agent, tmp_path):
    async with served(agent, tmp_path) as server:
        yield server


@pytest.fixture
def url(server, scheme):
    return endpoint(server, scheme)
