"""What can be checked, and how each check came out."""

from __future__ import annotations

from collections import Counter
from dataclasses import KW_ONLY, dataclass
from typing import Final, Literal

from msgspec import Struct

Side = Literal["client", "agent"]
Level = Literal["MUST", "SHOULD"]
Status = Literal["failed", "passed", "not exercised", "not applicable"]

MUST: Final = "MUST"
SHOULD: Final = "SHOULD"
SIDES: Final[tuple[Side, ...]] = ("agent", "client")
EXAMPLES: Final = 5
"""How many breaches of one check by one side are kept. The rest are only counted."""

CHECKS: Final[list[Check]] = []


@dataclass(frozen=True, eq=False)
class Check:
    """One demand of a rule that shows on the wire. Declaring it adds it to `CHECKS`."""

    rule: str
    who: Side | Literal["both"]
    expected: str
    _: KW_ONLY
    v2: Level | None = MUST
    v1: Level | None = None
    needs: str = ""  # a capability of the agent, without which the check does not apply

    def __post_init__(self) -> None:
        CHECKS.append(self)

    def level(self, version: int | None) -> Level | None:
        """Return None if the check does not apply. With no version, v1's lesser demands do."""
        return self.v2 if version == 2 else self.v1


class Breach(Struct, frozen=True):
    """A rule that `side` broke. `message` is the start of the one at `line`."""

    rule: str
    level: Level
    side: Side
    expected: str
    found: str
    line: int
    message: str
    scenario: str = ""

    def __str__(self) -> str:
        return (
            f"{self.rule} ({self.level}, {self.side}) at {self.place}: "
            f"expected that {self.expected}. Found: {self.found}\n  {self.message}"
        )

    @property
    def place(self) -> str:
        """Where in the conversation it happened."""
        return f"{self.scenario}, line {self.line}" if self.scenario else f"line {self.line}"


class Outcome(Struct):
    """How one check came out for one side."""

    rule: str
    side: Side
    expected: str
    level: Level | None
    status: Status
    passes: int
    failures: int
    breaches: list[Breach]


class Report:
    """The verdicts on one conversation, or on several with the same agent."""

    def __init__(self, sides: tuple[Side, ...] = SIDES) -> None:
        self.sides = sides
        self.version: int | None = None
        self.agent = ""
        self.capabilities: set[str] = set()
        self.notes: list[str] = []
        """What limited the check, such as a cut-off line."""
        self.stopped: dict[str, str] = {}
        """The scenarios that could not be played to their end, and why."""
        self.passes: Counter[tuple[Check, Side]] = Counter()
        self.failures: Counter[tuple[Check, Side]] = Counter()
        self._examples: dict[tuple[Check, Side], list[Breach]] = {}

    def add(self, check: Check, breach: Breach) -> None:
        """Count a breach, and keep it if it is among the first of its kind."""
        key = check, breach.side
        self.failures[key] += 1
        if self.failures[key] <= EXAMPLES:
            self._examples.setdefault(key, []).append(breach)

    @property
    def breaches(self) -> list[Breach]:
        """The first few breaches of each check, in order of line."""
        found = (breach for examples in self._examples.values() for breach in examples)
        return sorted((b for b in found if b.side in self.sides), key=lambda b: b.line)

    def is_clean(self, *, strict: bool = False) -> bool:
        """Whether all was played, and no MUST was broken and, if `strict`, no SHOULD either."""
        is_broken = any(strict or breach.level == MUST for breach in self.breaches)
        return not is_broken and not self.stopped

    def outcomes(self) -> list[Outcome]:
        """Return an outcome for each check and each side that it binds, in order of rule."""
        return [
            self._outcome(check, side)
            for check in sorted(CHECKS, key=lambda check: _natural(check.rule))
            for side in self.sides
            if check.who in (side, "both") and (check.v2 or self.version != 2)
        ]

    def statuses(self) -> dict[str, Status]:
        """Return each rule's status: the most telling one among its checks."""
        order = ("failed", "passed", "not exercised", "not applicable")
        statuses: dict[str, Status] = {}
        for outcome in self.outcomes():
            so_far = statuses.get(outcome.rule, outcome.status)
            statuses[outcome.rule] = min(so_far, outcome.status, key=order.index)
        return statuses

    def _outcome(self, check: Check, side: Side) -> Outcome:
        key, level = (check, side), check.level(self.version)
        passes, breaches = self.passes[key], self._examples.get(key, [])
        status: Status = "not exercised"
        if breaches:
            status, level = "failed", breaches[0].level
        elif passes:
            status = "passed"
        elif self.version and (not level or check.needs not in {"", *self.capabilities}):
            status = "not applicable"
        failures = self.failures[key]
        return Outcome(check.rule, side, check.expected, level, status, passes, failures, breaches)


def _natural(rule: str) -> tuple[str, int]:
    subject, _, number = rule.rpartition("-")
    return subject, int(number)
