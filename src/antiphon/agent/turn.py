"""One run of a handler: the prompt that started it, and a voice for the answer."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable
from typing import TypeAlias

from msgspec import Struct, field

from antiphon.agent.foreground import Foreground
from antiphon.agent.voice import Voice
from antiphon.protocol import v2
from antiphon.protocol.codec import checked, to_json
from antiphon.protocol.model import JsonObject

Handler: TypeAlias = "Callable[[Turn], Awaitable[v2.StopReason | None]]"


class UserPrompt(Struct):
    """A prompt that has its place in the conversation."""

    message_id: str = ""
    content: list[v2.ContentBlock] = field(default_factory=list)
    meta: JsonObject = field(default_factory=dict)

    @property
    def text(self) -> str:
        """Its text blocks, joined."""
        return text_of(self.content)


def text_of(blocks: list[v2.ContentBlock]) -> str:
    if len(blocks) == 1 and type(blocks[0]) is v2.TextContent:
        return blocks[0].text
    return "".join([block.text for block in blocks if type(block) is v2.TextContent])


class Turn(Voice):
    """A handler returns None for `end_turn`, or another stop reason.

    A cancel arrives as `asyncio.CancelledError`.
    """

    def __init__(self, work: Foreground, prompt: UserPrompt) -> None:
        Voice.__init__(self, work)
        self._work = work
        self.prompt = prompt
        self.session = work.lane.worker.session
        self.text = text_of(prompt.content)
        """The prompt's text. For a slash command, what follows its name."""

    async def take_prompt(self, *, wait: bool = False) -> UserPrompt | None:
        """Insert the oldest held prompt into this turn, to steer it. Return None if there is none.

        With `wait`, wait for one. A slash command is never taken: it gets a turn of its own.
        """
        prompt = await self._work.lane.worker.turns.take_prompt(self._work, wait)
        if prompt:
            self._work.open_stream = None
        return prompt

    def count_tokens(
        self,
        input: int,
        output: int,
        *,
        thought: int | None = None,
        cached_read: int | None = None,
        cached_write: int | None = None,
        total: int | None = None,
    ) -> None:
        """Add to the usage that this turn's `idle` reports, if the agent is `unstable`.

        `total` defaults to the sum of the others. Give it if your provider's counts overlap.
        """
        if self._work.lane.worker.schema is not v2:
            from antiphon.protocol.unstable import Usage

            more = (thought, cached_read, cached_write)
            total = input + output + sum(filter(None, more)) if total is None else total
            counts = to_json(checked(Usage(total, input, output, *more)))
            usage = self._work.usage
            usage |= {key: usage.get(key, 0) + n for key, n in counts.items() if n is not None}

    async def read_text(self, path: str | os.PathLike[str]) -> str:
        """The same as `AgentSession.read_text`."""
        return await self.session.read_text(path)

    async def write_text(self, path: str | os.PathLike[str], text: str) -> None:
        """The same as `AgentSession.write_text`."""
        self._work.raise_if_abandoned()
        await self.session.write_text(path, text)
