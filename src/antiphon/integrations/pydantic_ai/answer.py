"""What the model's latest response has said, which streams before anything has judged it."""

from __future__ import annotations

from pydantic_ai.messages import BinaryContent
from pydantic_core import to_json

from antiphon.agent.message import Part, Stream
from antiphon.agent.turn import Turn


class Answer:
    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._messages: dict[Stream, list[str]] = {}

    def begin(self) -> None:
        self._messages.clear()

    async def say(self, part: Part) -> None:
        texts = self._messages.setdefault(await self._turn.say(part), [])
        if isinstance(part, str):
            texts.append(part)

    async def take_back(self) -> None:
        for message in self._messages:
            await message.redact()
        self.begin()
        self._turn.message()

    async def settle(self, output: object, *, by_tool: bool) -> None:
        """Show the run's output. Unless a tool gave it, it stands in for the text it came from."""
        if output is None or isinstance(output, BinaryContent) or self._has_said(output):
            return
        text = output if isinstance(output, str) else f"```json\n{_as_json(output)}\n```"
        if by_tool or not self._messages:
            await self._turn.message().append(text)
        else:  # a validator, a hook or an output function has changed it
            last, _ = self._messages.popitem()
            await self.take_back()
            await last.replace(text)

    def _has_said(self, output: object) -> bool:
        texts = ["".join(pieces) for pieces in self._messages.values()]
        # What precedes a call that the provider ran is no part of the output.
        endings = ("".join(texts[start:]) for start in range(len(texts)))
        if isinstance(output, str):
            return output.strip() in map(str.strip, endings)
        return _packed(_as_json(output)) in map(_packed, endings)


def _as_json(output: object) -> str:
    return to_json(output, indent=2, fallback=str).decode()


def _packed(json: str) -> str:
    return "".join(json.split()).strip("`").removeprefix("json")
