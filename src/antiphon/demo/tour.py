"""`antiphon demo`: a client that takes the demo agent through the five themes of ACP v2."""

from __future__ import annotations

import asyncio
import shlex
import sys
from collections.abc import Callable
from contextlib import suppress
from tempfile import TemporaryDirectory

from rich.rule import Rule

import antiphon
from antiphon.demo.agent import MEASURE, Text
from antiphon.protocol import v2
from antiphon.render import Screen, Transcript, make_console
from antiphon.render.layout import Margin, line

GREET = 'for name in "Ada", "Alan":\n    print("Hello,", name, flush=True)'


async def play() -> None:
    with TemporaryDirectory(prefix="antiphon-demo-") as folder:
        tour = Tour(Transcript(make_console(), cwd=folder))
        async with (
            antiphon.connect(
                [sys.executable, "-m", "antiphon", "demo-agent"],
                v2=True,
                cwd=folder,
                env={"ANTIPHON_STORE": ":memory:", "ANTIPHON_V2": None},
                on_update=tour.on_update,
                on_permission=tour.on_permission,
                on_question=tour.on_question,
            ) as agent,
            Screen(tour.transcript),
        ):
            await tour.play(agent, await agent.new_session(folder))


class Tour:
    def __init__(self, transcript: Transcript) -> None:
        self.transcript = transcript

    def on_update(self, session: antiphon.Session, update: v2.SessionUpdate) -> None:
        with suppress(BrokenPipeError):  # the tour's own next line meets it too, and ends the tour
            self.transcript.show(session.id, update)

    def on_permission(self, permission: antiphon.Permission) -> bool:
        allowed = permission.title != "Delete greet.py?"
        self.transcript.ask(permission.request)
        self.transcript.answer(permission.request, permission.option_for(allowed))
        return allowed

    def on_question(self, question: antiphon.Question) -> dict[str, str]:
        values = {"name": "Ada", "language": "Latin"}
        filled_in = ", ".join(f"{name}: {value}" for name, value in values.items())
        form = line((question.message, "bold"), ("\n→ ", "dim"), (filled_in, "green"))
        self.transcript.add(Margin("? ", form, "bold yellow"))
        return values

    async def play(self, agent: antiphon.Connection, session: antiphon.Session) -> None:
        self.transcript.add(
            line(
                (f"Antiphon {antiphon.__version__}", "bold"),
                f" speaks ACP v{agent.protocol_version} with an agent in another process. "
                "The agent has no model: it does what each prompt says, in a scratch folder.",
            )
        )
        await self._theme(
            "1. Beyond the turn", "A prompt may come at any time, and steer the work."
        )
        await asyncio.gather(session.prompt("/listen"), session.prompt("Use tabs, please."))
        self._note("Work can be cancelled.")
        sleeping = session.prompt("/sleep 3600")
        await _until(session, lambda: bool(session.state.tool_calls))
        await sleeping.cancel()
        self._note("It can also outlive its turn, and the agent can speak with no prompt.")
        await session.prompt("/remind 0.4 the kettle is on.")
        await _until(session, lambda: session.state.messages[-1].text.startswith("Reminder"))
        await _until(session, lambda: not session.state.busy)

        await self._theme(
            "2. Patched by id", "A message streams, and is then replaced where it is."
        )
        await session.prompt("/redact The code for the front door is 4921, so keep it safe.")
        self._note("A subagent is a session of its own, and a plan is kept up to date.")
        await session.prompt("/delegate How many words are these?")

        await self._theme("3. Structured diffs", "Each change is data, with a patch for git apply.")
        await session.prompt(f"/write hello.py {GREET}")
        await session.prompt(f"/write hello.py {GREET.replace('Hello', 'Welcome')}")
        await session.prompt("/move hello.py greet.py")

        await self._theme(
            "4. Permissions", "A request says what it is for. A command is a terminal."
        )
        await session.prompt(f"/run {shlex.quote(sys.executable)} greet.py")
        self._note("Only an allow option is approval, so this file stays.")
        await session.prompt("/delete greet.py")
        self._note("A question is a form, and the agent gets the answer typed.")
        await session.prompt("/ask")

        await self._theme(
            "5. Forward compatibility", "Names that start with _ are yours to define."
        )
        await session.prompt("/custom An update of our own")
        measure = await agent.request(MEASURE, Text("And a typed method of our own"))
        self.transcript.add(
            Margin("◇ ", line((MEASURE.name, "magenta"), f" → {measure}"), "magenta")
        )

        self.transcript.add(
            line("Your turn: ", ('antiphon run "/help" --v2 -- antiphon demo-agent', "bold cyan"))
        )

    async def _theme(self, title: str, note: str) -> None:
        if self.transcript.console.is_terminal:
            await asyncio.sleep(0.4)  # for the eye alone
            self.transcript.add(Rule(line((title, "bold cyan")), style="cyan", align="left"))
        else:
            self.transcript.add(line(f"== {title} =="))
        self._note(note)

    def _note(self, text: str) -> None:
        self.transcript.add(line((text, "cyan")))


async def _until(session: antiphon.Session, condition: Callable[[], bool]) -> None:
    updates = session.updates()
    while not condition():
        await anext(updates)
