"""Tools for testing agents and clients. None of them needs pytest."""

from antiphon.testing.monitored import Conversation, RulesBroken, Tapped, connect
from antiphon.testing.recorded import RecordedAgent
from antiphon.testing.scripted import ScriptedAgent

__all__ = ["Conversation", "RecordedAgent", "RulesBroken", "ScriptedAgent", "Tapped", "connect"]
