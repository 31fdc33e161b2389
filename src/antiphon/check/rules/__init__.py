"""The rules of order and meaning, one subject a module."""

from typing import Final

from antiphon.check.conversation import Subject
from antiphon.check.report import Check
from antiphon.check.rules import (
    cancellation,
    live,
    offers,
    prompts,
    questions,
    replay,
    sessions,
    settings,
    tools,
    work,
)

__all__ = ["LINGERING", "SUBJECTS", "live"]

# Each message goes to the subjects in this order. `Work` is last because it records the new state,
# so the others still see the old one.
SUBJECTS: Final[tuple[type[Subject], ...]] = (
    offers.Offers,
    sessions.Sessions,
    replay.Replay,
    prompts.Prompts,
    cancellation.Cancellation,
    tools.Tools,
    tools.ClientTerminals,
    questions.Questions,
    settings.Settings,
    work.Work,
)

LINGERING: Final[tuple[Check, ...]] = (tools.FINALIZED, tools.RELEASED)
"""Debts left by work that has ended, so they count even if the conversation was cut short."""
