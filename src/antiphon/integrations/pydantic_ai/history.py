"""The model's messages, kept as JSON in `session.data`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Final

from pydantic_ai.messages import (
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    ToolReturnPart,
    UserContent,
    UserPromptPart,
    repair_messages,
)

from antiphon.agent.session import AgentSession
from antiphon.protocol.codec import encode

KEY: Final = "pydantic_ai_messages"
_UNSENT: Final = {"antiphon": "unsent"}  # marks the prompt of a run that ended as it was set up

_Prompt = str | Sequence[UserContent] | None


class History:
    """One turn's hold on them. A message is converted once, when it is new or first loaded.

    `live` is the list in which the run's messages grow.
    """

    def __init__(self, session: AgentSession, live: list[ModelMessage], prompt: _Prompt) -> None:
        self._session = session
        self._live = live
        self._stored: list[Any] = session.data.setdefault(KEY, [])
        last: History | None = session.locals.get(History)
        if last and last._stored is self._stored and len(last._messages) == len(self._stored):
            self._messages: list[ModelMessage] = last._messages
            self._whole: bool = last._whole
        else:  # a session that has just opened, or whose author changed the data
            self._messages = ModelMessagesTypeAdapter.validate_json(encode(self._stored))
            self._whole = False
        session.locals[History] = self
        # A cancel or a crash leaves tool calls without results, which every API refuses.
        self.before = self._messages if self._whole else repair_messages(self._messages)
        self.prompt = prompt
        match self.before[-1:]:
            # Joined to this one, since only a run with no history gets the system prompts.
            case [ModelRequest(parts=[UserPromptPart() as part]) as m] if m.metadata == _UNSENT:
                self.before = self.before[:-1]
                self.prompt = [*_as_list(part.content), *_as_list(prompt)]

    def keep(self, messages: list[ModelMessage], *, whole: bool = False) -> None:
        if self._session.locals[History] is not self:
            return  # a cancelled run that was slow to stop must not undo the next turn
        known = dict(zip(map(id, self._messages), self._stored, strict=False))
        self._stored[:] = [known.get(id(message)) or _as_json(message) for message in messages]
        self._messages, self._whole = list(messages), whole

    def checkpoint(self) -> None:
        """Keep the run's messages so far, or its prompt if it has none yet."""
        unsent = ModelRequest([UserPromptPart(self.prompt or [])], metadata=_UNSENT)
        self.keep(self._live or [*self.before, unsent])

    def drop_unanswered(self) -> None:
        """Forget the prompts, and the files from tools, that follow the model's last response."""
        messages, tail = self._messages.copy(), list[ModelMessage]()
        while messages and not (isinstance(messages[-1], ModelResponse) and messages[-1].parts):
            request = messages.pop()
            if isinstance(request, ModelRequest):
                parts = [_plain(p) for p in request.parts if not isinstance(p, UserPromptPart)]
                tail[:0] = [replace(request, parts=parts)] if parts else []
        self.keep(messages + tail if messages else [])


def _as_list(prompt: _Prompt) -> list[UserContent]:
    return [prompt] if isinstance(prompt, str) else list(prompt or ())


def _plain(part: ModelRequestPart) -> ModelRequestPart:
    if isinstance(part, ToolReturnPart) and part.files:
        text = "The result was a file that could not be sent."
        return ToolReturnPart(part.tool_name, text, part.tool_call_id, outcome="failed")
    return part


def _as_json(message: ModelMessage) -> Any:
    return ModelMessagesTypeAdapter.dump_python([message], mode="json", fallback=str)[0]
