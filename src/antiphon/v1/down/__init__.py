"""Down: a v2 agent presented to a v1 client."""

from antiphon.v1.down.connection import Down

__all__ = ["Down"]
