"""Up: a v1 agent presented to a v2 client."""

from antiphon.v1.up.agent_side import CLIENT_METHODS
from antiphon.v1.up.connection import Up
from antiphon.v1.up.link import Scope, Workspace

__all__ = ["CLIENT_METHODS", "Scope", "Up", "Workspace"]
