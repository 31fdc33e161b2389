"""The v1 client as the rest of this package sees it."""

from __future__ import annotations

from antiphon.protocol import v1
from antiphon.protocol.call import Endpoint
from antiphon.v1.convert import Later


class Editor:
    """A v1 client's endpoint and what it has offered. It cannot parse an update it did not."""

    def __init__(self, endpoint: Endpoint, later: Later, message_bytes: int) -> None:
        self.endpoint = endpoint
        self.later = later
        self.message_bytes = message_bytes
        self.offers(v1.ClientCapabilities())

    def offers(self, offer: v1.ClientCapabilities) -> None:
        session = offer.session or v1.ClientSessionCapabilities()
        self.plans = bool(offer.plan)
        self.subagents = bool(offer.subagents)
        self.notices = isinstance(session.notices, dict)
        self.compaction = isinstance(session.compaction, dict)
        self.booleans = bool(session.config_options and session.config_options.boolean)
