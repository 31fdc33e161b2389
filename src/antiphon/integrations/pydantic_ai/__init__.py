"""Any Pydantic AI agent as an ACP agent."""

from antiphon.extras import needs_extra

with needs_extra("pydantic-ai", "antiphon.integrations.pydantic_ai"):
    from antiphon.integrations.pydantic_ai.calls import current_tool
    from antiphon.integrations.pydantic_ai.handler import as_agent, current_turn

__all__ = ["as_agent", "current_tool", "current_turn"]
