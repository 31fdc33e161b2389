"""What the soak's clients do. Each visit leaves its session behind in some way."""

import asyncio
from contextlib import asynccontextmanager, suppress

import antiphon
from tests.support.serving import SCHEMES, TOKEN, Cable, endpoint

PROMPTS = [
    "Hello 日本語 🙂",
    "/stream 200",
    "/run echo hello",
    "/run seq 2000",
    "/background sleep 600",
    "/write notes.txt some text",
    "/delegate one two three",
    "/remind 0.05 to stretch",
    "/custom some words",
]


def connect(server, draw, **options):
    options = {"v2": draw.random() < 0.6, "on_permission": antiphon.allow_all} | options
    url = endpoint(server, draw.choice(SCHEMES))
    return antiphon.connect(url, token=TOKEN, **{"reconnect": 0} | options)


@asynccontextmanager
async def dying(server, draw, **options):
    """Give a session and its cable, which is cut for good at the end."""
    with suppress(antiphon.ConnectionClosed):
        async with Cable(server) as cable, connect(cable, draw, **options) as client:
            yield await client.new_session(server.root), cable
            cable.cut(stay_down=True)


async def converse(client, server, draw):
    session = await client.new_session(server.root)
    for text in draw.sample(PROMPTS, 3):
        assert (await session.prompt(text)).stop_reason == "end_turn", text
    await draw.choice([session.close, lambda: client.delete_session(session.id)])()


async def closes(server, draw):
    async with connect(server, draw) as client:
        await converse(client, server, draw)


async def stays(server, draw):
    await converse(server.resident, server, draw)


async def joins(server, draw):
    async with connect(server, draw) as first, connect(server, draw) as second:
        session = await first.new_session(server.root)
        await session.prompt("/stream 100")
        joined = await second.resume_session(session.id, server.root)
        assert (await joined.prompt("/run echo shared")).stop_reason == "end_turn"


async def cancels(server, draw):
    async with connect(server, draw) as client:
        session = await client.new_session(server.root)
        prompt = session.prompt("/run sleep 600")
        await asyncio.sleep(draw.uniform(0, 0.3))
        await session.cancel()
        with suppress(antiphon.RequestError):  # if it was still held
            await prompt


async def dies_at_work(server, draw):
    async with dying(server, draw) as (session, _):
        session.prompt(draw.choice(["/run sleep 600", "/stream 3000", "/listen", "/sleep 0.3"]))
        session.prompt("Held behind that")
        await asyncio.sleep(draw.uniform(0, 0.2))


async def dies_when_asked(server, draw):
    asked = asyncio.Event()

    async def ponder(*_):
        asked.set()
        await asyncio.Event().wait()

    async with dying(server, draw, on_permission=ponder) as (session, _):
        session.prompt("/run echo never")
        await asked.wait()


async def stalls(server, draw):
    async with dying(server, draw) as (session, cable):
        cable.flowing.clear()
        prompt = session.prompt("stall " * 500_000)
        await asyncio.sleep(draw.uniform(0.2, 1))
        if draw.random() < 0.5:
            cable.flowing.set()
            await prompt


async def reconnects(server, draw):
    async with Cable(server) as cable, connect(cable, draw, v2=True, reconnect=30) as client:
        session = await client.new_session(server.root)
        cable.plan.append(("down", draw.randrange(20_000)))
        assert (await session.prompt("/stream 300")).text.endswith("299 300 ")


VISITS = [closes, stays, joins, cancels, dies_at_work, dies_when_asked, stalls, reconnects]
