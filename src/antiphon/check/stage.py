"""What a scenario is played with: the agent's processes, a scratch folder and the usual moves."""

from __future__ import annotations

import secrets
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final

from antiphon.check.conversation import Message
from antiphon.check.monitor import Monitor
from antiphon.check.probe import Asked, Probe, Stuck
from antiphon.check.recording import Recorder
from antiphon.check.report import Check, Report
from antiphon.check.rules.prompts import STARTS
from antiphon.protocol.model import JsonObject
from antiphon.transport.process import Command

NOTES: Final = "notes.txt"


@dataclass(frozen=True)
class Settings:
    """How to make the agent work, and how long to wait for it."""

    v2: bool = True
    prompt: str = "Reply with the one word OK."
    slow_prompt: str = "Count from 1 to 200, one number on each line."
    tool_prompts: Sequence[str] = (f"In {NOTES}, change hello to goodbye.",)
    timeout: float = 60.0
    record: Path | None = None  # a folder for a recording of each connection

    @property
    def grace(self) -> float:
        """The time for what needs no model: an error that is owed, or leaving."""
        return self.timeout / 12


class Stage:
    def __init__(self, command: Command, settings: Settings, folder: Path) -> None:
        self.command = command
        self.settings = settings
        self.folder = folder
        self.report = Report(sides=("agent",))
        self.scenario = ""
        self.probe: Probe | None = None
        self.session_ids: list[str] = []
        self._starts: Counter[str] = Counter()

    async def start(self) -> Probe:
        """Start a process of the agent, in place of the last one."""
        await self.stop()
        self._starts[self.scenario] += 1
        starts = self._starts[self.scenario]
        name = self.scenario if starts == 1 else f"{self.scenario}-{starts}"
        recorder = None
        if folder := self.settings.record:
            folder.mkdir(parents=True, exist_ok=True)
            recorder = Recorder(folder / f"{name}.jsonl")
        self.probe = Probe(
            self.command, Monitor(self.report, name), self.settings.timeout, recorder
        )
        return self.probe

    async def connect(self) -> Probe:
        probe = await self.start()
        await probe.initialize(self.report.version or (2 if self.settings.v2 else 1))
        return probe

    async def stop(self) -> None:
        probe, self.probe = self.probe, None
        if probe:
            await probe.close()

    def setup(self, **more: Any) -> JsonObject:
        return {"cwd": str(self.folder), "mcpServers": [], **more}

    async def open(self) -> Chat:
        """Make a session in a new process."""
        probe = await self.connect()
        result = await probe.result("session/new", **self.setup())
        self.session_ids.append(result["sessionId"])
        return Chat(probe, result["sessionId"], self.settings.grace)


@dataclass
class Chat:
    """One session, the same for either version."""

    probe: Probe
    id: str
    grace: float

    def ask(self, method: str, **params: Any) -> Asked:
        return self.probe.ask(method, sessionId=self.id, **params)

    async def request(self, method: str, **params: Any) -> Message:
        return await self.probe.answer(self.ask(method, **params))

    def prompt(self, text: str, *blocks: JsonObject, key: str | None = None) -> Asked:
        keyed = {} if key is None else {"idempotencyKey": key}
        return self.ask("session/prompt", prompt=[{"type": "text", "text": text}, *blocks], **keyed)

    async def say(self, text: str) -> None:
        self.prompt(text)
        await self.finish()

    async def begin(self, text: str) -> None:
        """Send a prompt, and return while its work is going on, if it lasts long enough."""
        outputs = self.probe.outputs
        self.prompt(text)
        await self.probe.until(lambda: self.probe.outputs > outputs or self.is_quiet(), self.grace)

    def cancel(self) -> None:
        self.probe.notify("session/cancel", sessionId=self.id)
        self.probe.dismiss_questions()

    def is_quiet(self) -> bool:
        """Whether every request is answered, and the work of every prompt has come and gone."""
        talk = self.probe.talk
        session = talk.session(self.id)
        return not (session.requests or session.working or (STARTS, session) in talk.debts)

    async def finish(self, check: Check | None = None) -> None:
        """Wait for the work to end, or else cancel it. That breaks no rule but `check`."""
        has_ended, late = (
            await self.probe.until(self.is_quiet),
            f"no end in {self.probe.timeout:g} s",
        )
        if check:
            self.probe.judge(check, has_ended, "an exit" if self.probe.ended else late)
        if not has_ended:
            self.cancel()
            await self.probe.until(self.is_quiet, self.grace)
            raise Stuck(str(self.probe.ended or f"the work came to {late}"))


def unique() -> str:
    return f"antiphon-check-{secrets.token_hex(8)}"
