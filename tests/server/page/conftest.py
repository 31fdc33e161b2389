from contextlib import AsyncExitStack

import pytest
import pytest_asyncio

import antiphon
from antiphon.server import Server, Visitor, create_app, page
from tests.support.browser import chromium


@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def browser():
    async with chromium() as browser:
        yield browser


class Site:
    """A server, a Python client with a session on it, and a browser profile."""

    def __init__(self, agent, profile, stack, root):
        self._agent, self.profile, self._stack, self._root = agent, profile, stack, root
        self.complaints = []
        profile.on("weberror", lambda error: self.complaints.append(error.error))
        profile.on("console", lambda line: "Policy" in line.text and self.complaints.append(line))

    async def serve(self, **options):
        app = create_app(self._agent.host(":memory:"), root=self._root, **options)
        self.access = app.access
        self.server = await self._stack.enter_async_context(Server(app))
        self.url = self.server.url

    async def start(self, **client_options):
        await self.serve(watch_token="only-watching")
        client = antiphon.connect(self.access.reach(Visitor()), **client_options)
        self.client = await self._stack.enter_async_context(client)
        self.session = await self.client.new_session(self._root)
        return await self.tab(self.session.id)

    async def tab(self, session_id=None, token=None):
        link = page.address(self.url, token or self.access.token)
        return await self.visit(f"{link}&session={session_id}" if session_id else link)

    async def visit(self, url):
        tab = await self.profile.new_page()
        await tab.goto(url)
        return tab


@pytest_asyncio.fixture(loop_scope="session")
async def site(browser, agent, tmp_path):
    async with AsyncExitStack() as stack:
        site = Site(agent, await browser.new_context(), stack, tmp_path)
        yield site
        await site.profile.close()
    if site.complaints:
        pytest.fail(f"The browser complained: {site.complaints}")
