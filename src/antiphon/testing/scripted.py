"""A conforming agent that plays a script, for the tests of a client."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from antiphon.agent.app import Agent, PromptContent
from antiphon.agent.turn import Turn, UserPrompt
from antiphon.console.files import read_text, read_toml
from antiphon.protocol.errors import INTERNAL_ERROR, InvalidValue, RequestError
from antiphon.store import StoreSetting
from antiphon.testing.steps import read_step


class _Turn(Struct, forbid_unknown_fields=True):
    steps: list[Any]
    when: str | None = None


class _Script(Struct, forbid_unknown_fields=True):
    turns: Annotated[list[_Turn], Meta(min_length=1)]
    name: str = "scripted"
    accepts: tuple[PromptContent, ...] = ("image", "audio", "embedded_context")
    commands: dict[str, str] = {}
    options: dict[str, bool | Annotated[list[str], Meta(min_length=1)]] = {}
    login: str | None = None


class ScriptedAgent(Agent):
    """Answers each prompt with a turn of `script`: a mapping, or the path of a TOML or JSON file.

    The first turn whose `when` occurs in the prompt is played. Failing that, each session goes
    through the turns without `when` in order. `prompts` lists what the agent was sent.
    """

    def __init__(
        self,
        script: Mapping[str, Any] | str | os.PathLike[str],
        *,
        store: StoreSetting = ":memory:",
        v2: bool | None = None,
    ) -> None:
        plot = _read(script)
        super().__init__(plot.name, store=store, v2=v2, accepts=plot.accepts)
        self.prompts: list[UserPrompt] = []
        self._cued = [turn for turn in plot.turns if turn.when is not None]
        self._in_order = [turn for turn in plot.turns if turn.when is None]
        self.on_prompt(self._play)
        for name, description in plot.commands.items():
            self.command(name, description)(self._play)
        for name, values in plot.options.items():
            if isinstance(values, bool):
                self.toggle(name, name, default=values)
            else:
                self.select(name, name, values)
        if plot.login:
            self.on_login(plot.login, plot.login)(lambda context: True)

    async def _play(self, turn: Turn) -> Any:
        self.prompts.append(turn.prompt)
        for step in self._turn_for(turn).steps:
            if stop_reason := await step.play(turn):
                return stop_reason
        return None

    def _turn_for(self, turn: Turn) -> _Turn:
        text = turn.prompt.text
        if cued := next((each for each in self._cued if str(each.when) in text), None):
            return cued
        played: int = turn.session.data.get("played", 0)
        if played == len(self._in_order):
            raise RequestError(INTERNAL_ERROR, f"The script has no turn left for {text[:80]!r}")
        turn.session.data["played"] = played + 1
        return self._in_order[played]


def _read(script: Mapping[str, Any] | str | os.PathLike[str]) -> _Script:
    name = "The script" if isinstance(script, Mapping) else os.fspath(script)
    try:
        if not isinstance(script, Mapping):
            is_json = name.lower().endswith(".json")
            script = msgspec.json.decode(read_text(name)) if is_json else read_toml(name)
        plot = msgspec.convert(script, _Script)
    except msgspec.DecodeError as error:
        raise InvalidValue(f"{name}: {str(error).replace('$.', '')}") from None
    for number, turn in enumerate(plot.turns, 1):
        for at, table in enumerate(turn.steps):
            try:
                turn.steps[at] = read_step(table)
            except InvalidValue as error:
                raise InvalidValue(f"{name}, turn {number}, step {at + 1}: {error}") from None
    return plot
