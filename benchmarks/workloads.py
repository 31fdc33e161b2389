"""What an agent sends, as data that every side reads, and what its client must then count."""

from __future__ import annotations

import difflib
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

MIB = 1024 * 1024


@dataclass(frozen=True, eq=False)
class Workload:
    """`sessions` at once, each with `turns` in a row, each playing `steps` `rounds` times.

    A step names a method that each side's agent has, and gives its arguments.
    """

    steps: list[dict[str, Any]]
    rounds: int = 1
    turns: int = 1
    sessions: int = 1

    def shrunk(self, factor: int) -> Workload:
        """Return a workload of the same shape with every count divided by `factor`."""

        def less(count: int) -> int:
            return max(1, count // factor)

        steps = [s | {"times": less(s["times"])} if "times" in s else s for s in self.steps]
        return replace(
            self,
            steps=steps,
            rounds=less(self.rounds),
            turns=less(self.turns),
            sessions=less(self.sessions),
        )

    def counts(self) -> Counter[str]:
        turns = self.sessions * self.turns
        one_round = sum(map(_counts, self.steps), Counter[str]())
        totals = {what: count * self.rounds * turns for what, count in one_round.items()}
        return Counter(totals | {"end_turn": turns})


def _counts(step: dict[str, Any]) -> Counter[str]:
    match step:
        case {"step": "say" | "think", "text": text, "times": times}:
            counts = {"chunks": times, "text bytes": len(text.encode()) * times}
            counts["meta"] = times if "meta" in step else 0
        case {"step": "terminal", "output": output, "times": times}:
            counts = {"tool calls": 1, "terminal bytes": len(output.encode()) * times}
        case {"step": "run", "times": size}:
            counts = {"tool calls": 1, "terminal bytes": size}
        case {"step": name}:
            counts = dict.fromkeys(_ONE_EACH[name], 1)
    return Counter(counts)


_ONE_EACH = {
    "read": ["tool calls"],
    "edit": ["tool calls", "permissions"],
    "plan": ["plans"],
    "usage": ["usage"],
    "custom": ["unknown"],
}


def source_file(lines: int, *, edit_every: int = 0) -> str:
    """Return code-like text. Like real code, it repeats some of its lines."""
    shapes = ["def step_{}(value):\n", "    total = scale(value, {})\n", "    return total\n", "\n"]
    return "".join(
        f"    check({n})\n" if edit_every and n % edit_every == 1 else shapes[n % 4].format(n)
        for n in range(lines)
    )


def _say(text: str, times: int, **more: Any) -> dict[str, Any]:
    return {"step": "say", "text": text, "times": times, **more}


def _edit(path: str) -> dict[str, Any]:
    old, new = source_file(60), source_file(60, edit_every=40)
    hunks = difflib.unified_diff(old.splitlines(True), new.splitlines(True), path, path)
    patch = f"diff --git {path} {path}\n{''.join(hunks)}"
    return {"step": "edit", "path": path, "old": old, "new": new, "patch": patch}


def _plan(status: str) -> dict[str, Any]:
    tasks = ["Read the failing module", "Fix the rounding", "Run the tests"]
    entries = [{"content": task, "priority": "medium", "status": status} for task in tasks]
    return {"step": "plan", "entries": entries}


_WORDS = "sixteen bytes ok"
_PATH = "/project/src/orders.py"
_LINE = "tests/test_orders.py::test_totals_are_rounded \x1b[32mPASSED\x1b[0m [ 42%]"
_PRINTER = ["sh", "-c", 'yes "$0" | head -c "$1"', _LINE]  # `times` is its last argument
_REASONING = [
    {"step": "think", "text": "Next I should look ", "times": 10},
    _say("I will now check ", 10),
]
_META = {
    "traceparent": "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01",
    "acme/model": {"name": "large", "temperature": 0.2, "cached": True, "stop": None},
    "acme/tokens": [{"id": 1000 + n, "text": f"tok{n}", "logprob": -n / 8} for n in range(16)],
}
_PROGRESS = {"step": "custom", "tag": "_acme/progress", "fields": {"done": 3, "stage": "index"}}

CHUNKS = Workload([_say(_WORDS, 10_000)])
ONE_TURN = Workload([_say(_WORDS, 1)])
TURNS = replace(ONE_TURN, turns=500)
LONG_SESSION = replace(ONE_TURN, turns=10_000)
MANY_SESSIONS = Workload([_say(_WORDS, 10)], sessions=1_000)
SOME_SESSIONS = replace(MANY_SESSIONS, sessions=400)  # ten times this is within `pending_requests`
WATCHED = Workload([_say(_WORDS * 64, 8_000)])  # more than a stalled socket's buffers hold
LARGE_CHUNKS = Workload([_say(_WORDS * (8 * MIB // len(_WORDS)), 8)])
LONG_MESSAGE = Workload([_say(_WORDS, 100_000)])
WIDE_TEXT = Workload([_say("日本語と한국어 🙂🚀 中文", 5_000)])
HEAVY_META = Workload([_say(_WORDS, 5_000, meta=_META)])
UNKNOWN_VARIANTS = Workload([_say(_WORDS, 9), _PROGRESS], rounds=500)
TERMINAL = Workload([{"step": "run", "command": _PRINTER, "times": 100_000_000}])
MIX = Workload(
    [
        *_REASONING,
        _plan("in_progress"),
        {"step": "read", "path": _PATH, "text": source_file(60)},
        *_REASONING,
        _edit(_PATH),
        *_REASONING,
        {"step": "terminal", "command": "pytest -v", "output": f"{_LINE}\n" * 3, "times": 10},
        _plan("completed"),
        _say("The tests pass ", 30),
        {"step": "usage", "used": 48_000, "size": 200_000},
    ],
    turns=20,
)
