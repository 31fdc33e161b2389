"""One ACP turn is one run of the Pydantic AI agent."""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Final, Literal, TypeVar

import pydantic_ai
from pydantic_ai import exceptions
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.exceptions import ModelAPIError
from pydantic_ai.messages import ModelResponse
from pydantic_ai.usage import UsageLimits

from antiphon.agent.app import Agent
from antiphon.agent.turn import Turn
from antiphon.integrations.mcp import McpServers
from antiphon.integrations.pydantic_ai.answer import Answer
from antiphon.integrations.pydantic_ai.content import for_model
from antiphon.integrations.pydantic_ai.history import History
from antiphon.integrations.pydantic_ai.reporter import Executor, Reporter
from antiphon.integrations.pydantic_ai.toolset import toolset_of
from antiphon.protocol import v2
from antiphon.protocol.errors import INTERNAL_ERROR, InvalidValue, RequestError

logger = logging.getLogger("antiphon.agent")

Deps = TypeVar("Deps")

_turn: ContextVar[Turn] = ContextVar("turn")
_STOP_REASONS: Final[dict[str | None, v2.StopReason]] = {
    "length": "max_tokens",
    "content_filter": "refusal",
}


def current_turn() -> Turn:
    """Return the turn that the calling tool, instructions or hook runs in. It has the `session`."""
    if turn := _turn.get(None):
        return turn
    raise InvalidValue("current_turn() works only within a run that as_agent started")


def as_agent(
    agent: AbstractAgent[Deps, Any],
    name: str | None = None,
    *,
    deps: Callable[[Turn], Deps] | None = None,
    usage_limits: UsageLimits | None = None,
    mcp: Literal["ask", "allow", "ignore"] = "ask",
    **options: Any,
) -> Agent:
    """Return an `antiphon.Agent` whose prompts `agent` answers.

    Args:
        name: Shown to clients, and the name of the default store's file. By default `agent.name`.
        deps: Returns the dependencies for a turn's run.
        usage_limits: The limits of one turn. By default Pydantic AI's.
        mcp: Whether each call to a client's MCP servers needs permission, or they are not started.
        options: Those of `antiphon.Agent`, such as `version` and `store`.
    """
    if not (name := name or agent.name):
        raise InvalidValue("the agent needs one, since its sessions are stored under it", "name")
    if mcp not in ("ask", "allow", "ignore"):
        raise InvalidValue(f"expected ask, allow or ignore, got {mcp!r}", "mcp")
    acp_agent = Agent(name, **{"system_prompt": True, **options})
    servers = None if mcp == "ignore" else McpServers(acp_agent)

    @acp_agent.on_prompt
    async def reply(turn: Turn) -> v2.StopReason:
        _turn.set(turn)  # each turn has a task, and so a context, of its own
        answer = Answer(turn)
        with pydantic_ai.capture_run_messages() as messages:
            history = History(turn.session, messages, for_model(turn.prompt.content))
            reporter = Reporter(turn, history, answer)
            try:
                tools = await servers.tools(turn.session) if servers else {}
                result = await agent.run(
                    history.prompt,
                    message_history=history.before,
                    conversation_id=turn.session.id,
                    deps=deps(turn) if deps else None,  # type: ignore[arg-type]
                    usage_limits=usage_limits,
                    toolsets=[toolset_of(tools, ask=mcp == "ask")] if tools else None,
                    capabilities=[reporter, Executor(reporter)],
                    infer_name=False,
                )
            except BaseException as error:
                return _end_early(error, history)
        history.keep(result.all_messages(), whole=True)
        by_tool = not isinstance(result.all_messages()[-1], ModelResponse)
        await answer.settle(result.output, by_tool=by_tool)
        reason = _STOP_REASONS.get(result.response.finish_reason, "end_turn")
        if reason == "refusal":
            history.keep(history.before)
        return reason

    return acp_agent


def _end_early(error: BaseException, history: History) -> v2.StopReason:
    """Leave a history that the next turn can use. Return the stop reason for `error`, or raise."""
    history.checkpoint()
    if isinstance(error, exceptions.FallbackExceptionGroup):  # its last failure stands for all
        failures = (each for each in error.exceptions[::-1] if isinstance(each, ModelAPIError))
        error = next(failures, error)
    match error:
        case exceptions.RunCancelled() if not isinstance(error, TimeoutError):
            return "cancelled"
        case exceptions.ContentFilterError():
            history.keep(history.before)
            return "refusal"
        case exceptions.ModelContextWindowExceededError():
            history.drop_unanswered()
            return "max_tokens"
        case exceptions.OutputTokenLimitExceeded():
            return "max_tokens"
        case exceptions.UsageLimitExceeded(message=message):
            return "max_tokens" if "tokens_limit" in message else "max_turn_requests"
        case Exception() if not _may_pass(error):
            history.drop_unanswered()  # an image for a text model would fail every later turn too
    if isinstance(error, ModelAPIError):
        logger.error("%s. The provider's message is logged at DEBUG", _describe(error))
        logger.debug("The provider said %r", str(error))
        raise RequestError(INTERNAL_ERROR, _describe(error)) from error
    raise error


def _may_pass(error: Exception) -> bool:
    """Whether the same request could succeed later, as after an outage or a rate limit."""
    rejected = isinstance(error, exceptions.ModelRequestRejectedError)
    return isinstance(error, ModelAPIError) and not rejected


def _describe(error: ModelAPIError) -> str:
    """Leave out the provider's message, which can quote a key or a prompt."""
    kind = next(base for base in type(error).__mro__ if not base.__name__.startswith("_"))
    status = f"HTTP {error.status_code}" if isinstance(error, exceptions.ModelHTTPError) else None
    code = error.provider_error_code or ""
    facts = filter(None, [kind.__name__, status, None if code.isdigit() else code])
    return f"The model {error.model_name} failed: {', '.join(facts)}"
