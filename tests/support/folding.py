"""Short ways to write updates and fold them."""

import base64

from antiphon.protocol import v2
from antiphon.session import SessionState


def fold(*updates, onto=None):
    state = SessionState() if onto is None else onto
    for update in updates:
        state.apply(update)
    return state


def say(text, message_id="m"):
    return v2.AgentMessageChunk(message_id, v2.TextContent(text))


def output(terminal_id, data):
    return v2.TerminalOutputChunk(terminal_id, base64.b64encode(data).decode())
