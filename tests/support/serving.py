"""Servers on loopback, and a network that can be cut."""

import asyncio
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit

from antiphon.client.targets import Remote
from antiphon.protocol.limits import Limits
from antiphon.server import Server, create_app
from tests.support.wire import WireClient

TOKEN = "the-token"
WATCH_TOKEN = "the-watch-token"
SCHEMES = ["ws", "http"]


def served(agent, root, *, store=":memory:", port=0, **options):
    options = {"token": TOKEN, "watch_token": WATCH_TOKEN, **options}
    return Server(create_app(agent.host(store), root=root, **options), port=port)


def endpoint(server, scheme="http"):
    return f"{scheme}://{urlsplit(server.url).netloc}/acp"


@asynccontextmanager
async def wire_to_url(url, token=TOKEN, **capabilities):
    """Connect an initialized `WireClient`."""
    async with Remote(url, token, Limits()).open_transport() as transport:
        wire = WireClient(transport)
        wire.agent = await wire.initialize(**capabilities)
        yield wire


async def eventually(happened):
    """Wait for something on the server's side, of which no client is told."""
    async with asyncio.timeout(20):
        while not happened():
            await asyncio.sleep(0.005)


class Cable:
    """A TCP proxy to a server, with a `url` of its own."""

    def __init__(self, server):
        self.cuts = 0
        self.plan = []
        """For each coming cut, the way ("up" or "down") and how many more bytes get through."""
        self.up = asyncio.Event()
        """Cleared, new connections wait."""
        self.flowing = asyncio.Event()
        """Cleared, nothing more is read from the server."""
        self._port = urlsplit(server.url).port
        self._writers = set()
        self._tasks = set()

    async def __aenter__(self):
        self.up.set()
        self.flowing.set()
        self._server = await asyncio.start_server(self._join, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}/"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.cut()
        self.up.set()
        self.flowing.set()
        await asyncio.gather(*self._tasks)

    def cut(self, *, stay_down=False):
        self.cuts += 1
        if stay_down:
            self.up.clear()
        for writer in self._writers:
            writer.transport.abort()

    async def cut_until_noticed(self):
        """Cut and stay down. Return once the client dials again, which shows that it knows."""
        dialled = len(self._tasks)
        self.cut(stay_down=True)
        await eventually(lambda: len(self._tasks) > dialled)

    async def _join(self, from_client, to_client):
        self._tasks.add(asyncio.current_task())
        self._writers.add(to_client)
        await self.up.wait()
        try:
            from_server, to_server = await asyncio.open_connection("127.0.0.1", self._port)
        except OSError:
            to_client.transport.abort()
            return
        self._writers.add(to_server)
        await asyncio.gather(
            self._carry("up", from_client, to_server), self._carry("down", from_server, to_client)
        )

    async def _carry(self, way, reader, writer):
        with suppress(OSError):
            while (data := await reader.read(65536)) and not writer.is_closing():
                if self.plan and self.plan[0][0] == way:
                    left = self.plan.pop(0)[1]
                    if left <= len(data):
                        writer.write(data[:left])
                        self.cut()
                        return
                    self.plan.insert(0, (way, left - len(data)))
                writer.write(data)
                await writer.drain()
                if way == "down":
                    await self.flowing.wait()
        writer.close()
