"""The session's MCP tools as a Pydantic AI toolset."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from pydantic_ai import FunctionToolset, Tool, ToolFailed

from antiphon.integrations.pydantic_ai.content import binary

if TYPE_CHECKING:
    from mcp.types import ContentBlock

    from antiphon.integrations.mcp import McpTool


def toolset_of(tools: Mapping[str, McpTool], ask: bool) -> FunctionToolset[Any]:
    return FunctionToolset([_tool(name, tool, ask) for name, tool in tools.items()])


def _tool(name: str, tool: McpTool, ask: bool) -> Tool[Any]:
    async def call(**arguments: Any) -> Any:
        result = await tool.call(arguments)
        parts = [_part(block) for block in result.content]
        if result.is_error:
            raise ToolFailed(parts[0])
        return parts[0] if len(parts) == 1 else parts or result.structured_content

    about = tool.definition
    return Tool.from_schema(
        call, name, about.description, about.input_schema, requires_approval=ask
    )


def _part(block: ContentBlock) -> Any:
    if block.type == "text":
        return block.text
    if block.type == "resource_link":
        return f"[{block.name}]({block.uri})"
    if block.type != "resource":
        return binary(block.data, block.mime_type)
    file = block.resource
    return file.text if hasattr(file, "text") else binary(file.blob, file.mime_type)
