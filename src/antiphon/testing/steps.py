"""The steps of a script. Each is a table whose verb, such as `say`, says what kind it is."""

from __future__ import annotations

import asyncio
from typing import Annotated, Any, Final, Literal

import msgspec
from msgspec import Meta, Struct

from antiphon.agent.tool import Tool
from antiphon.agent.turn import Turn
from antiphon.protocol import v2
from antiphon.protocol.binary import to_base64
from antiphon.protocol.codec import checked
from antiphon.protocol.errors import INTERNAL_ERROR, InvalidValue, RequestError
from antiphon.protocol.reader import read
from antiphon.session.diff import text_diff
from antiphon.session.ids import new_id


class Step(Struct, forbid_unknown_fields=True):
    async def play(self, turn: Turn) -> Any:
        """Return a stop reason to end the turn."""


def _chunks(text: str | list[str]) -> list[str]:
    return [text] if isinstance(text, str) else text


class Say(Step):
    say: str | list[str]
    repeat: Annotated[int, Meta(ge=1)] = 1

    async def play(self, turn: Turn) -> None:
        for _ in range(self.repeat):
            for chunk in _chunks(self.say):
                await turn.say(chunk)


class Think(Step):
    think: str | list[str]

    async def play(self, turn: Turn) -> None:
        for chunk in _chunks(self.think):
            await turn.think(chunk)


class Plan(Step):
    plan: list[str]
    done: Annotated[int, Meta(ge=0)] = 0

    async def play(self, turn: Turn) -> None:
        await turn.plan(
            v2.PlanEntry(step, "medium", "completed" if at < self.done else "pending")
            for at, step in enumerate(self.plan)
        )


class Change(Struct, forbid_unknown_fields=True):
    path: str
    old: str | None = None
    new: str | None = None


class Call(Step):
    """A tool call that only reports: no file is written, and no command is run."""

    tool: str
    kind: Any = "other"
    permission: bool = False
    diff: Change | None = None
    command: str | None = None
    output: str | list[str] = []
    fails: bool = False

    def __post_init__(self) -> None:
        self.kind = checked(self.kind, v2.ToolKind)

    async def play(self, turn: Turn) -> None:
        async with turn.tool(self.tool, kind=self.kind) as tool:
            if change := self.diff:
                await tool.show(text_diff(turn.session.cwd / change.path, change.old, change.new))
            if self.permission:
                await tool.require(self.tool, command=self.command)
            if self.command:
                await self._report_terminal(turn, tool, self.command)
            else:
                for text in _chunks(self.output):
                    await tool.show(text)
            if self.fails:
                await tool.update(status="failed")

    async def _report_terminal(self, turn: Turn, tool: Tool, command: str) -> None:
        terminal_id = new_id()
        await turn.send(v2.TerminalUpdate(terminal_id, command=command))
        await tool.show(v2.TerminalReference(terminal_id))
        for text in _chunks(self.output):
            await turn.send(v2.TerminalOutputChunk(terminal_id, to_base64(text.encode())))
        status = v2.TerminalExitStatus(exit_code=int(self.fails))
        await turn.send(v2.TerminalUpdate(terminal_id, exit_status=status))


class Ask(Step):
    """A form. The agent then says the answer as JSON, so that a test can see what arrived."""

    ask: str
    fields: Any

    def __post_init__(self) -> None:
        schema = {"type": "object", "properties": self.fields}
        self.fields = read(v2.ElicitationSchema, schema, strict=True)

    async def play(self, turn: Turn) -> None:
        accepted = await turn._accepted(v2.FormElicitation(self.ask, self.fields))
        await turn.say(msgspec.json.encode(accepted.content or {}).decode())


class Update(Step):
    update: Any

    def __post_init__(self) -> None:
        self.update = read(v2.SessionUpdate, self.update, strict=True)
        if isinstance(self.update, v2.StateUpdate | v2.ReplayComplete):
            raise InvalidValue("the agent sends this update itself", "sessionUpdate")

    async def play(self, turn: Turn) -> None:
        await turn.send(self.update)


class Wait(Step):
    wait: Annotated[float, Meta(ge=0)] | Literal["cancel"]

    async def play(self, turn: Turn) -> None:
        await (asyncio.Event().wait() if self.wait == "cancel" else asyncio.sleep(self.wait))


class Stop(Step):
    stop: Literal["end_turn", "max_tokens", "max_turn_requests", "refusal"]

    async def play(self, turn: Turn) -> str:
        return self.stop


class Fail(Step):
    error: str
    code: int = INTERNAL_ERROR

    async def play(self, turn: Turn) -> None:
        raise RequestError(self.code, self.error)


_VERBS: Final = {kind.__struct_fields__[0]: kind for kind in Step.__subclasses__()}


def read_step(table: Any) -> Step:
    """Raises `InvalidValue`."""
    if not isinstance(table, dict):
        raise InvalidValue('expected a table, such as { say = "Hello" }')
    if not (verb := next((key for key in table if key in _VERBS), None)):
        raise InvalidValue(f"expected one of {', '.join(_VERBS)}, got {', '.join(table) or 'none'}")
    try:
        return msgspec.convert(table, _VERBS[verb])
    except msgspec.ValidationError as error:
        raise InvalidValue(str(error).replace("$.", "")) from None
