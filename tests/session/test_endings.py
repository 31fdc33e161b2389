import pytest
from hypothesis import given
from hypothesis import strategies as st

from antiphon.protocol import v2
from antiphon.session import SessionState
from antiphon.session.endings import Endings
from tests.support.strategies import seeded

RUNNING = v2.StateUpdate("running")


def idle(reason="end_turn"):
    return v2.StateUpdate("idle", stop_reason=reason)


class Watcher:
    """A client's view of a session. `ended` lists each prompt's name and stop reason."""

    def __init__(self):
        self.endings = Endings(SessionState())
        self.prompts, self.ended = {}, []

    def send(self, name):
        self.prompts[name] = self.endings.open(
            lambda ending: self.ended.append((name, ending.status.stop_reason))
        )

    def answer(self, name, message_id=None):
        self.endings.answered(self.prompts[name], message_id or name)

    def receive(self, *updates):
        for update in updates:
            self.endings.state.apply(update)
            self.endings.observe(update)


@pytest.mark.rule("PROMPT-5", "PROMPT-7")
@seeded(200)
@given(st.lists(st.integers(1, 3), min_size=1, max_size=4), st.randoms(use_true_random=False))
def test_a_prompt_ends_once_with_the_work_that_took_it_wherever_its_response_falls(sizes, random):
    watcher, stream, expected = Watcher(), [], []
    for work, size in enumerate(sizes):
        names = [f"{work}.{number}" for number in range(size)]
        start = [v2.UserMessage(name) for name in names]
        start.insert(random.randint(0, size), RUNNING)
        stream += [*start, *[idle(f"_{work}")] * random.randint(1, 2)]
        expected += [(name, f"_{work}") for name in names]
    for name, _ in expected:
        watcher.send(name)
        stream.insert(random.randint(0, len(stream)), name)
    for step in stream:
        (watcher.answer if isinstance(step, str) else watcher.receive)(step)
    assert sorted(watcher.ended) == expected


@pytest.mark.rule("STATE-6")
def test_a_repeated_idle_is_not_an_ending():
    watcher = Watcher()
    watcher.send("a")
    watcher.answer("a")
    watcher.receive(v2.UserMessage("a"), idle("cancelled"))
    assert watcher.ended == []
    watcher.receive(RUNNING, idle())
    assert watcher.ended == [("a", "end_turn")]


def test_work_that_was_already_going_on_does_not_end_a_held_prompt():
    watcher = Watcher()
    watcher.receive(RUNNING)
    watcher.send("a")
    watcher.receive(idle("refusal"))
    watcher.answer("a")
    watcher.receive(v2.UserMessage("a"), RUNNING, idle())
    assert watcher.ended == [("a", "end_turn")]


def test_a_lone_prompt_ends_even_if_the_agent_omits_the_echo():
    watcher = Watcher()
    watcher.send("a")
    watcher.answer("a")
    watcher.receive(RUNNING, idle())
    assert watcher.ended == [("a", "end_turn")]


@pytest.mark.rule("KEY-2")
@pytest.mark.parametrize("still_running", [False, True])
def test_a_retry_ends_with_the_work_of_the_original(still_running):
    watcher = Watcher()
    watcher.receive(v2.UserMessage("a"), RUNNING, *([] if still_running else [idle()]))
    watcher.send("retry")
    watcher.answer("retry", "a")
    assert bool(watcher.ended) is not still_running
    watcher.receive(idle())
    assert watcher.ended == [("retry", "end_turn")]


def test_a_late_ending_goes_to_neither_a_forgotten_prompt_nor_a_newer_one():
    watcher = Watcher()
    watcher.send("a")
    watcher.answer("a")
    watcher.receive(v2.UserMessage("a"), RUNNING)
    watcher.endings.forget(watcher.prompts["a"])
    watcher.send("b")
    watcher.answer("b")
    watcher.receive(idle("cancelled"), v2.UserMessage("b"), RUNNING, idle())
    assert watcher.ended == [("b", "end_turn")]
