"""Whole conversations with a peer that says anything, in both versions."""

from hypothesis import given
from hypothesis import strategies as st

from tests.fuzz.conversations import from_agent, from_client, numbered
from tests.fuzz.mutations import examples
from tests.fuzz.trials import against_client, against_host, against_relay, play

VERSIONS = st.sampled_from([2, 1])


def script(data, frames):
    version = data.draw(VERSIONS)
    return version, data.draw(st.lists(frames(version), min_size=4, max_size=12).map(numbered))


@examples(60)
@given(st.data(), st.booleans())
def test_the_host_outlasts_any_client(data, relayed):
    play(against_host(*script(data, from_client), relayed=relayed))


@examples(60)
@given(st.data(), VERSIONS)
def test_the_relay_outlasts_any_agent(data, client_version):
    play(against_relay(*script(data, from_agent), client_version=client_version))


@examples(60)
@given(st.data())
def test_the_client_outlasts_any_agent(data):
    play(against_client(*script(data, from_agent)))
