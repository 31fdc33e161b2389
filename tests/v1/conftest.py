import pytest

from tests.support.v1_wire import DownWire, UpWire


@pytest.fixture
def wires(caplog):
    """Every wire of a test. None may break a rule of either version, or log a failure."""
    made = []
    yield made
    assert [fault for wire in made for fault in wire.faults()] == []
    assert [r.exc_info for r in caplog.get_records("call") if r.exc_info] == []


@pytest.fixture
def up(wires):
    """Return a v2 client and a v1 agent with `capabilities`, and by default a session."""

    def connect(offer=None, *, session=True, workspace=None, **capabilities):
        wires.append(wire := UpWire(workspace))
        wire.reply = wire.initialize(offer, **capabilities)
        if session:
            wire.new_session()
        return wire

    return connect


@pytest.fixture
def down(wires):
    """Return a v1 client with the capabilities in `offer` and a v2 agent, in a session."""

    def connect(offer=None, *, session=True, **reply):
        wires.append(wire := DownWire())
        wire.reply = wire.initialize(offer, **reply)
        if session:
            wire.new_session()
        return wire

    return connect
