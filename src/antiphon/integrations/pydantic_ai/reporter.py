"""The capabilities that join one run to its turn: they stream, ask and steer."""

from __future__ import annotations

from collections.abc import AsyncIterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from msgspec import UNSET
from pydantic_ai import Agent, RunContext, ToolFailed
from pydantic_ai import messages as ai
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, WrapToolExecuteHandler
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.tools import DeferredToolRequests, DeferredToolResults, ToolDefinition

from antiphon.agent.turn import Turn
from antiphon.integrations.pydantic_ai.answer import Answer
from antiphon.integrations.pydantic_ai.calls import ModelCall
from antiphon.integrations.pydantic_ai.content import for_client, for_model
from antiphon.integrations.pydantic_ai.history import History
from antiphon.protocol import v2
from antiphon.protocol.errors import StoreError


class Reporter(AbstractCapability[Any]):
    def __init__(self, turn: Turn, history: History, answer: Answer) -> None:
        self._turn = turn
        self._history = history
        self._answer = answer
        self._calls: dict[str, ModelCall] = {}  # those without a result, by the model's id
        self._unparsed: object = None
        prompt = turn.session.system_prompt or v2.SystemPrompt("append", [])
        texts = (block.text for block in prompt.content if isinstance(block, v2.TextContent))
        self._instructions = "\n\n".join(texts)
        self._override = prompt.mode == "override"

    def get_instructions(self) -> str | None:
        return self._instructions or None

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        if Agent.is_call_tools_node(node) and node.model_response.tool_calls:
            self._history.checkpoint()  # the turn may end without us, if a tool will not stop
            with suppress(StoreError):  # the turn's end tries again
                await self._turn.session.save()  # or after a crash, the tools might run twice
        elif Agent.is_model_request_node(node) and ctx.run_step:
            while prompt := await self._turn.take_prompt():
                ctx.enqueue(ai.UserPromptPart(for_model(prompt.content) or ""))
        return node

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        self._answer.begin()
        if not self._override:
            return request_context
        instructions = [ai.InstructionPart(self._instructions)]
        return replace(
            request_context,
            messages=[*map(_without_system_prompt, request_context.messages)],
            model_request_parameters=replace(
                request_context.model_request_parameters, instruction_parts=instructions
            ),
        )

    async def after_model_request(
        self,
        ctx: RunContext[Any],
        *,
        request_context: ModelRequestContext,
        response: ai.ModelResponse,
    ) -> ai.ModelResponse:
        usage, spent = response.usage, self._turn.state.usage.cost
        if usage.unmeasured_requests:  # its zeros would show an empty context
            return response
        update = v2.UsageUpdate(usage.total_tokens, request_context.model.context_window or UNSET)
        if usage.cost is not None:  # USE-1: the session's so far
            update.cost = v2.Cost((spent.amount if spent else 0) + float(usage.cost), "USD")
        await self._turn.send(update)
        self._turn.count_tokens(
            usage.input_tokens,
            usage.output_tokens,
            cached_read=usage.cache_read_tokens,
            cached_write=usage.cache_write_tokens,
            total=usage.total_tokens,
        )
        return response

    # The author's hooks go around these two, so what they change counts as a change.
    async def before_output_validate(self, ctx: RunContext[Any], *, output: Any, **_: Any) -> Any:
        self._unparsed = output
        return output

    async def after_output_validate(self, ctx: RunContext[Any], *, output: Any, **_: Any) -> Any:
        self._answer.note_parsed(self._unparsed, output)
        return output

    async def wrap_run_event_stream(
        self, ctx: RunContext[Any], *, stream: AsyncIterable[ai.AgentStreamEvent]
    ) -> AsyncIterable[ai.AgentStreamEvent]:
        async for event in stream:
            if type(event) is ai.PartDeltaEvent:
                delta = event.delta
                if type(delta) is ai.TextPartDelta and delta.content_delta:
                    await self._answer.say(delta.content_delta)
                elif type(delta) is ai.ThinkingPartDelta and delta.content_delta:
                    await self._turn.think(delta.content_delta)
            else:
                await self._report(ctx, event)
            yield event

    async def _report(self, ctx: RunContext[Any], event: ai.AgentStreamEvent) -> None:
        match event:
            case ai.PartStartEvent(part=ai.TextPart(content=text)) if text:
                await self._answer.say(text)
            case ai.PartStartEvent(part=ai.ThinkingPart(content=text)) if text:
                await self._turn.think(text)
            case ai.PartStartEvent(part=ai.FilePart(content=file)) if block := for_client(file):
                await self._answer.say(block)
            case (
                ai.FunctionToolCallEvent(part=call)
                | ai.PartEndEvent(part=ai.NativeToolCallPart() as call)
            ):
                self.call_for(ctx, call)
            case (
                ai.FunctionToolResultEvent(part=result)
                | ai.PartStartEvent(part=ai.NativeToolReturnPart() as result)
            ) if result.tool_call_id in self._calls:
                await self._calls.pop(result.tool_call_id).conclude(result)
            case ai.ModelResponseRejectedEvent():  # by a validator or a guardrail
                await self._answer.take_back()

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> DeferredToolResults:
        results = DeferredToolResults()
        for call in requests.approvals:
            arguments = requests.validated_args.get(call.tool_call_id) or call.args_as_dict()
            results.approvals[call.tool_call_id] = await self.call_for(ctx, call).approval(
                arguments
            )
        for call in requests.calls:
            results.calls[call.tool_call_id] = ToolFailed("Nothing here can run this tool.")
        return results

    def call_for(self, ctx: RunContext[Any], part: ai.BaseToolCallPart) -> ModelCall:
        if part.tool_call_id not in self._calls:
            about = ctx.tools.get(part.tool_name)
            self._calls[part.tool_call_id] = ModelCall(self._turn, part, about)
        return self._calls[part.tool_call_id]


class Executor(AbstractCapability[Any]):
    """Runs each tool within its ACP call.

    It is outermost, to show a result as the author's hooks leave it. The reporter is not, since
    the author's own handler of approvals goes first.
    """

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost")

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ai.ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: WrapToolExecuteHandler,
    ) -> Any:
        return await self._reporter.call_for(ctx, call).execute(lambda: handler(args))


def _without_system_prompt(message: ai.ModelMessage) -> ai.ModelMessage:
    if isinstance(message, ai.ModelResponse):
        return message
    parts = [part for part in message.parts if not isinstance(part, ai.SystemPromptPart)]
    return replace(message, parts=parts)
