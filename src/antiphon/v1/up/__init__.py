"""Up: a v1 agent presented to a v2 client."""

from antiphon.v1.up.connection import Up
from antiphon.v1.up.link import Link, Scope, Workspace
from antiphon.v1.up.methods import AGENT_METHODS, CLIENT_METHODS

__all__ = ["AGENT_METHODS", "CLIENT_METHODS", "Link", "Scope", "Up", "Workspace"]
