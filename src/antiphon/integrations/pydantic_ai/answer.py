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
        self._meaning: str | None = None  # the structured output that they spell, as shown

    def begin(self) -> None:
        self._messages.clear()
        self._meaning = None

    async def say(self, part: Part) -> None:
        texts = self._messages.setdefault(await self._turn.say(part), [])
        if isinstance(part, str):
            texts.append(part)

    async def take_back(self) -> None:
        for message in self._messages:
            await message.redact()
        self.begin()
        self._turn.message()

    def note_parsed(self, source: object, output: object) -> None:
        """JSON spells a value in many ways, so only its parser can tell what was said."""
        self._meaning = _shown(output) if self._has_said(source) else None

    async def settle(self, output: object, *, by_tool: bool) -> None:
        """Show the run's output. Unless a tool gave it, it stands in for the text it came from."""
        if output is None or isinstance(output, BinaryContent) or self._has_said(output):
            return
        if (text := _shown(output)) == self._meaning:
            return
        if by_tool or not self._messages:
            await self._turn.message().append(text)
        else:  # a validator, a hook or an output function has changed it
            last, _ = self._messages.popitem()
            await self.take_back()
            await last.replace(text)

    def _has_said(self, text: object) -> bool:
        texts = ["".join(pieces) for pieces in self._messages.values()]
        # What precedes a call that the provider ran is no part of the output.
        endings = ("".join(texts[start:]).strip() for start in range(len(texts)))
        return isinstance(text, str) and text.strip() in endings


def _shown(output: object) -> str:
    if isinstance(output, str):
        return output
    return f"```json\n{to_json(output, indent=2, fallback=str).decode()}\n```"
