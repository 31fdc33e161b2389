import asyncio
import os
import threading
from types import SimpleNamespace

from antiphon.transport import pipe_writer


class JustTooLate(threading.Event):
    """Each `set` seems to come just after the wait has timed out."""

    def wait(self, timeout=None):
        super().wait(timeout)
        return False


async def test_the_rest_of_a_long_line_is_written_even_if_the_thread_misses_its_call(monkeypatch):
    racing = SimpleNamespace(**vars(threading) | {"Event": JustTooLate})
    monkeypatch.setattr(pipe_writer, "threading", racing)
    reading, writing = os.pipe()
    line = b"x" * 4 * pipe_writer.PIPE_SIZE
    writer = pipe_writer.PipeWriter(writing, lambda: None)
    with open(reading, "rb") as pipe:
        writer.send(line)
        try:
            assert await asyncio.wait_for(asyncio.to_thread(pipe.readline), 10) == line + b"\n"
        finally:
            await writer.close(10)
