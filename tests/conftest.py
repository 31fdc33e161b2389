import os
import signal
from functools import partial

import pytest
from hypothesis import HealthCheck, settings

import antiphon
from tests.support import schema
from tests.support.conversations import (
    OTHER,
    Conversation,
    collect_children,
    record_children,
    record_peers,
)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure(config):
    # A run in a shell's background inherits SIGINT as ignored, and so would the tests' children.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    config.addinivalue_line("markers", "faulty_peer: the test's own peer sends invalid messages")
    config.addinivalue_line("markers", "breaks(*ids): rules that the test makes Antiphon break")
    config.addinivalue_line("markers", "network: an interop test that also runs on loopback")
    config.addinivalue_line("markers", "stdio: an interop test of what no remote client gets")


def pytest_report_header():
    if not schema.AVAILABLE:
        return "No Node packages: messages are not validated against the official schema"
    return None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"A skip fails in CI: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def _own_settings(monkeypatch, tmp_path_factory):
    """Keep tests out of the user's sessions and settings."""
    for name in [name for name in os.environ if name.startswith("ANTIPHON_")]:
        monkeypatch.delenv(name)
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("XDG_STATE_HOME", str(home / "state"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home / "config"))


@pytest.fixture(autouse=True)
def _check_conversations(request, monkeypatch, tmp_path_factory):
    """Antiphon keeps every rule, and every message is valid but for those of a `faulty_peer`."""
    Conversation.of_this_test.clear()
    record_peers(monkeypatch)
    folder = tmp_path_factory.mktemp("conversations")
    record_children(monkeypatch, folder)
    yield
    collect_children(folder)
    faulty = request.node.get_closest_marker("faulty_peer")
    meant = {rule for marker in request.node.iter_markers("breaks") for rule in marker.args}
    for conversation in Conversation.of_this_test:
        assert [str(each) for each in conversation.breaches() if each.rule not in meant] == []
        senders = {conversation.ours} if faulty else set(OTHER)
        if schema.AVAILABLE:
            assert conversation.schema_problems(senders) == []


@pytest.fixture(params=[2, 1], ids=["v2", "v1"])
def version(request):
    """Runs a test once for each protocol version."""
    return request.param


@pytest.fixture
def connect(version):
    """`antiphon.connect`, in each protocol version."""
    return partial(antiphon.connect, v2=version == 2)


@pytest.fixture
def agent():
    """An agent that echoes, until the test declares another handler."""
    agent = antiphon.Agent("tester")

    @agent.on_prompt
    async def echo(turn):
        await turn.say(turn.text)

    return agent
