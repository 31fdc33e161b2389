import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from antiphon.protocol import v2
from antiphon.protocol.codec import checked, decode, encode
from antiphon.protocol.model import Model
from antiphon.protocol.reader import read
from tests.support import schema
from tests.support.strategies import UPDATE_TYPES, seeded, wire

MODELS = {
    shape.__name__: shape
    for shape in vars(v2).values()
    if isinstance(shape, type) and issubclass(shape, Model) and shape is not Model
}
METHODS = v2.AGENT_METHODS | v2.CLIENT_METHODS


def assert_valid(method, part, value):
    name = schema.definition_of(2, method, part == "result")
    assert schema.problems(2, name, json.loads(encode(value))) == []


@pytest.mark.rule("EXT-3")
@pytest.mark.parametrize("name", MODELS)
@seeded(10)
@given(st.data())
def test_every_type_is_written_as_it_was_read(name, data):
    shape = MODELS[name]
    message = data.draw(wire(shape))
    value = decode(shape, json.dumps(message).encode())
    assert type(value) is shape
    assert json.loads(encode(value)) == message
    assert read(shape, message) == value  # the tolerant reader agrees with msgspec
    assert checked(value) == value


@schema.needs_node
@pytest.mark.parametrize(
    ("method", "part"),
    [
        (name, part)
        for name in METHODS
        for part in ("params", "result")[: 1 + bool(METHODS[name].result)]
    ],
)
@pytest.mark.rule("SHAPE-1")
@seeded(15)
@given(st.data())
def test_what_we_write_is_valid_under_the_official_schema(method, part, data):
    shape = getattr(METHODS[method], part)
    assert_valid(method, part, decode(shape, encode(data.draw(wire(shape)))))


@schema.needs_node
@pytest.mark.parametrize("shape", UPDATE_TYPES, ids=lambda shape: shape.__name__)
@seeded(15)
@given(st.data())
def test_every_update_is_valid_and_intact_inside_a_notification(shape, data):
    message = {"sessionId": "s", "update": data.draw(wire(shape))}
    notification = decode(v2.SessionNotification, json.dumps(message).encode())
    assert type(notification.update) is shape
    assert json.loads(encode(notification)) == message
    assert_valid("session/update", "params", notification)
