"""Holds conversations to the rules of ACP: a recording, a live agent, or one of your own."""

from antiphon.check.monitor import Monitor
from antiphon.check.report import Breach, Check, Report, Side

__all__ = ["Breach", "Check", "Monitor", "Report", "Side"]
