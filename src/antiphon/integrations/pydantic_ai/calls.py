"""A model's tool call as an ACP tool call."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from typing import Any, Final

from pydantic_ai import exceptions
from pydantic_ai.messages import BaseToolCallPart, BaseToolReturnPart, ToolReturn, ToolReturnPart
from pydantic_ai.tools import ToolApproved, ToolDefinition, ToolDenied
from pydantic_core import to_json

from antiphon.agent.tool import Tool
from antiphon.agent.turn import Turn
from antiphon.integrations.pydantic_ai.content import for_client
from antiphon.protocol import v2
from antiphon.protocol.errors import InvalidValue, Refused
from antiphon.session.ids import new_id

_REFUSED: Final = "The user did not allow this. Do not try to get the same done in another way."
_MAX_SHOWN: Final = 64 * 1024  # characters of a result; the model gets all of it
_STATUSES: Final[dict[str, v2.ToolCallStatus]] = {
    "success": "completed",
    "failed": "failed",
    "retried": "failed",
}

_tool: ContextVar[Tool] = ContextVar("tool")


def current_tool() -> Tool:
    """Return the ACP call that the calling tool function serves. It has the `session`."""
    if tool := _tool.get(None):
        return tool
    raise InvalidValue("current_tool() works only within a tool of a run that as_agent started")


class ModelCall(Tool):
    """It is shown from the moment the model makes it, and may run twice: up to and after approval.

    Its id is our own, because models reuse theirs.
    """

    _suspended_by = (exceptions.ApprovalRequired, exceptions.CallDeferred)

    def __init__(self, turn: Turn, part: BaseToolCallPart, about: ToolDefinition | None) -> None:
        arguments = part.args_as_dict()
        self._name = part.tool_name
        self._title = _title(part.tool_name, arguments)
        self._kind = ((about and about.metadata) or {}).get("acp_kind", "other")
        announcement = v2.ToolCallUpdate(
            new_id(), self._name, self._title, self._kind, raw_input=arguments
        )
        super().__init__(turn._scope, announcement)
        self._turn = turn
        self._announce()

    async def approval(self, arguments: Mapping[str, Any]) -> ToolApproved | ToolDenied:
        call = v2.ToolCallUpdate(self.id, title=self._title, kind=self._kind)
        try:
            await self._turn.require(
                f"Allow {self._title}?",
                to_json(arguments, indent=2, fallback=str).decode() if arguments else None,
                subject=v2.ToolCallSubject(call),
                remember=self._name,
            )
        except Refused:
            return ToolDenied(_REFUSED)
        return ToolApproved()

    async def execute(self, function: Callable[[], Awaitable[Any]]) -> Any:
        token = _tool.set(self)
        try:
            async with self:
                return await self._attempt(function)
        except Refused as error:
            raise exceptions.ToolFailed(_REFUSED) from error
        finally:
            _tool.reset(token)

    async def _attempt(self, function: Callable[[], Awaitable[Any]]) -> Any:
        try:
            result = await function()
        except _FOR_THE_MODEL as error:
            await self.show(str(error)[:_MAX_SHOWN])
            raise
        value = result.return_value if isinstance(result, ToolReturn) else result
        await self._show_result(ToolReturnPart(self._name, value))
        return result

    async def conclude(self, result: BaseToolReturnPart) -> None:
        """End a call that did not run here: it was invalid, denied, or run by the provider."""
        if not self._finished:
            status = _STATUSES.get(result.outcome, "cancelled")
            if status != "cancelled":
                await self._show_result(result)
            await self.update(status=status)

    async def _show_result(self, result: BaseToolReturnPart) -> None:
        await self._scope.hosted.published()
        if result.content is None or self._turn.state.tool_calls[self.id].content:
            return  # a diff or a terminal says it better
        for item in result.content_items(mode="str", wrap_if_error=False):
            if shown := item[:_MAX_SHOWN] if isinstance(item, str) else for_client(item):
                await self.show(shown)


_FOR_THE_MODEL: Final = (
    exceptions.ModelRetry,
    exceptions.ToolFailed,
    exceptions.ToolFailedError,
    exceptions.ToolRetryError,
)


def _title(name: str, arguments: Mapping[str, Any]) -> str:
    text = next((value for value in arguments.values() if isinstance(value, str)), "")
    line = " ".join(text[:200].split())
    return f"{name} {line if len(line) <= 80 else line[:79] + '…'}".rstrip()
