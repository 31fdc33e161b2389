import asyncio
import os
import sys

import pytest

from antiphon.transport.pipe_writer import PIPE_SIZE, PipeWriter


@pytest.fixture
async def ends():
    reading, writing = os.pipe()
    writer = PipeWriter(writing, lambda: None)
    with open(reading, "rb") as pipe:
        yield writer, pipe
        await writer.close(10)


async def test_lines_keep_their_order_however_they_are_written(ends):
    writer, pipe = ends
    lines = [b"at once", b"x" * 4 * PIPE_SIZE, b"behind a full pipe", b"joined"]
    for line in lines:
        writer.hurry_next()
        writer.send(line)
    assert [await asyncio.to_thread(pipe.readline) for _ in lines] == [x + b"\n" for x in lines]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can widen a pipe")
async def test_only_a_pipe_that_fills_up_takes_from_the_users_quota(ends, monkeypatch):
    monkeypatch.delattr("fcntl.F_SETPIPE_SZ", raising=False)  # as in conda's Python
    writer, pipe = ends
    import fcntl

    sizes = []
    for line in b"short", b"x" * PIPE_SIZE:
        writer.send(line)
        await asyncio.to_thread(pipe.readline)
        sizes.append(fcntl.fcntl(pipe, 1032))  # F_GETPIPE_SZ
    assert sizes[0] < sizes[1] == PIPE_SIZE
