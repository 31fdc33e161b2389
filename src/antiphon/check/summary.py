"""A report for people."""

from __future__ import annotations

from collections import Counter
from typing import Final

from rich.console import Console

from antiphon.check.report import Outcome, Report, Status
from antiphon.render.layout import Margin, line

_SHOWN: Final = 2  # breaches of one check; the other formats have more
_QUOTED: Final = 200  # characters of a message
_MARKS: Final[dict[Status, tuple[str, str]]] = {
    "passed": ("✓ ", "green"),
    "not exercised": ("○ ", "none"),
    "not applicable": ("- ", "dim"),
}


def print_summary(report: Report, console: Console, *, strict: bool = False) -> None:
    version = f"ACP v{report.version}" if report.version else "no version agreed"
    console.print(line((report.agent or "An unnamed agent", "bold"), (f" · {version}\n", "dim")))
    statuses = report.statuses()
    for status, (mark, style) in _MARKS.items():
        if rules := [rule for rule, its in statuses.items() if its == status]:
            heading = f"{status.capitalize()} ({len(rules)})"
            console.print(
                Margin(mark, line((heading, style), " ", (" ".join(rules), "dim")), style)
            )
    failed = [outcome for outcome in report.outcomes() if outcome.status == "failed"]
    for outcome in sorted(failed, key=lambda outcome: outcome.level == "MUST"):  # the worst last
        _print_failure(outcome, console)
    console.print()
    for note in report.notes:
        console.print(Margin("Note: ", line(note), "yellow"))
    for reason in dict.fromkeys(report.stopped.values()):
        names = ", ".join(name for name, its in report.stopped.items() if its == reason)
        console.print(Margin("Stopped early: ", line(f"{names}: {reason}"), "red"))
    broken = Counter(level for _, level in {(outcome.rule, outcome.level) for outcome in failed})
    verdict = ("Clean", "bold green") if report.is_clean(strict=strict) else ("Failed", "bold red")
    if report.stopped and not broken["MUST"]:
        verdict = ("Incomplete", "bold red")
    counts = f": {broken['MUST']} MUST and {broken['SHOULD']} SHOULD rules broken."
    console.print(line(verdict, counts if failed else ": no rule broken."))


def _print_failure(outcome: Outcome, console: Console) -> None:
    mark, style = ("✗ ", "red") if outcome.level == "MUST" else ("! ", "yellow")
    times = f", {outcome.failures} times" if outcome.failures > 1 else ""
    heading = line(
        (f"{outcome.rule} {outcome.level}", f"bold {style}"),
        (f" broken by the {outcome.side}{times}", style),
        f"\nExpected that {outcome.expected}.",
    )
    console.print()
    console.print(Margin(mark, heading, style))
    for breach in outcome.breaches[:_SHOWN]:
        quote = breach.message[:_QUOTED] + "…" * (len(breach.message) > _QUOTED)
        found = line((f"Found at {breach.place}", "bold"), f": {breach.found}\n", (quote, "dim"))
        console.print(Margin("  ", found))
