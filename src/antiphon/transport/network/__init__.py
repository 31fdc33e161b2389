"""WebSocket and Streamable HTTP: the clients, and what they share with the server."""

from __future__ import annotations

from typing import Final

from antiphon.protocol.errors import ConnectionClosed

CONNECTION_ID: Final = "Acp-Connection-Id"
SESSION_ID: Final = "Acp-Session-Id"

BATCHING: Final = "Antiphon-Batching"
"""Sent by our client, and echoed by our server; with any other peer the wire is the RFD's.

The server then joins messages into one WebSocket frame, a line each. Over HTTP it sends all on the
connection's stream, in one order. A subprotocol would not do: `ws` accepts any that is offered.
"""


class Denied(ConnectionClosed):
    """The server refused this client, so trying again will not help."""


def refusal(url: str, status: int) -> ConnectionClosed:
    """Explain an HTTP status. What else the server said is left out: it might repeat the token."""
    if status == 401:
        return Denied(f"{url} refused the token (401). Give it as token= or in ANTIPHON_TOKEN")
    if status == 403:  # ASGI refuses a WebSocket to an unknown path so, too
        return Denied(f"{url} refused the connection (403). Check the host name and the path")
    if status == 407:
        return Denied(f"The proxy for {url} wants a user and password in its URL (407)")
    if 300 <= status < 400:
        return Denied(f"{url} redirects ({status}), and a token is never sent on. Use the new URL")
    return ConnectionClosed(f"{url} answered with HTTP status {status}")
