"""When a pipe's event loop polls instead of sleeping. Time moves only as it is read or slept."""

import asyncio
import itertools
import os
import selectors
import sys
from contextlib import closing

import pytest

from antiphon.transport import wakeful
from antiphon.transport.pipe_reader import PipeReader
from antiphon.transport.pipes import PipeTransport

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux polls")

STEP = wakeful.WINDOW / 50  # what passes between two readings of the clock
QUICK, SLOW = 10 * STEP, 2 * wakeful.WINDOW


class Peer(selectors.DefaultSelector):
    """The far end of the pipes, and the clock by which it works."""

    def __init__(self, takes, needs_our_core):
        super().__init__()
        self.now = self.polled = self.slept = 0.0
        self.owed = 0  # lines
        self.takes, self.needs_our_core = takes, needs_our_core
        self.their_input, self.output = os.pipe()
        self.input, self.their_output = os.pipe()
        self._busy = 0.0

    def clock(self):
        self.now += STEP
        if self.owed:
            self.polled += STEP
            self._busy += 0 if self.needs_our_core else STEP
            if self._busy >= self.takes:
                self._answer()
        return self.now

    def select(self, timeout=None):
        if self.owed and timeout != 0:
            self.now += self.takes - self._busy
            self.slept += self.takes - self._busy
            self._answer()
        return super().select(timeout)

    def _answer(self):
        self._busy, self.owed = 0.0, self.owed - 1
        os.write(self.output, b"answer\n")


@pytest.fixture
def converse(monkeypatch):
    """Return the shares of the time that the loop spent polling in each part of a conversation."""

    def run(*parts, needs_our_core=False, asking=True):
        peer = Peer(QUICK, needs_our_core)
        monkeypatch.setattr(wakeful, "monotonic", peer.clock)

        class Receiver(asyncio.Queue):
            frames_received = input_ended = asyncio.Queue.put_nowait

        async def main():
            transport, answers = PipeTransport(peer.their_input, peer.their_output), Receiver()
            transport.start(answers, 100)
            shares = []
            for count, peer.takes in parts:
                peer.polled = peer.slept = 0.0
                for _ in range(count):
                    if asking:
                        transport.send(b"?")
                        await asyncio.sleep(0)  # in which it is written
                    peer.owed += 1
                    await answers.get()
                shares.append(peer.polled / (peer.polled + peer.slept))
            peer.now += SLOW
            await transport.close()
            return shares

        with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(peer)) as runner:
            shares = runner.run(main())
        os.close(peer.input)
        os.close(peer.output)
        return shares

    return run


def test_a_quick_peer_is_polled_for_until_it_slows_down(converse):
    _, quick, _, slow, _, again = converse(
        (20, QUICK), (100, QUICK), (1, SLOW), (100, SLOW), (20, QUICK), (100, QUICK)
    )
    assert (quick, slow, again) == (1, 0, 1)


def test_a_few_quick_answers_start_no_polling(converse):
    assert converse((10, QUICK)) == [0]


def test_a_stream_is_not_polled_for(converse):
    assert converse((200, QUICK), asking=False) == [0]


def test_polling_backs_off_if_it_keeps_the_peer_from_running(converse):
    _, later = converse((1000, QUICK), (2000, QUICK), needs_our_core=True)
    assert 0 < later < 0.02


class OtherLoop(asyncio.SelectorEventLoop):
    """Such a loop may keep its callbacks where we cannot see them."""


@pytest.mark.parametrize(
    ("loop", "busy", "looks"),
    [
        (asyncio.SelectorEventLoop, False, True),
        (asyncio.SelectorEventLoop, True, False),
        (OtherLoop, False, False),
    ],
)
def test_the_pipe_is_read_only_if_the_loop_has_no_read_queued(monkeypatch, loop, busy, looks):
    monkeypatch.setattr(wakeful, "monotonic", itertools.count(0, STEP).__next__)
    looked = []

    def start_polling():
        polling = wakeful.Wakeful(lambda: looked.append(True))
        running.call_soon(running.stop)  # at the end of the pass that first polls
        for _ in range(20):
            polling.exchanged()
        if busy:
            running.call_soon(list)

    with closing(loop()) as running:
        running.call_soon(start_polling)
        running.run_forever()
    assert bool(looked) == looks


async def test_a_paused_or_closed_reader_takes_nothing_ahead_of_the_loop():
    reading, writing = os.pipe()
    received = []
    reader = PipeReader(reading, received.append)
    assert not reader.read_if_ready()
    os.write(writing, b"first")
    reader.pause()
    assert not reader.read_if_ready()
    reader.resume()
    assert reader.read_if_ready()
    os.close(writing)
    assert [reader.read_if_ready(), reader.read_if_ready()] == [True, False]
    assert received == [b"first", b""]
