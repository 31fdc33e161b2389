"""What makes a request's params invalid beyond their shape. Each check raises `-32602`."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

from antiphon.protocol import v2
from antiphon.protocol.binary import is_base64
from antiphon.protocol.capabilities import has, missing_for_params
from antiphon.protocol.codec import to_json
from antiphon.protocol.errors import RequestError
from antiphon.session.setup import Setup
from antiphon.session.state import SessionState

invalid = RequestError.invalid_params

MAX_TITLE_LENGTH = 1024


def check_absolute(field: str, paths: Iterable[str]) -> None:
    for path in paths:
        if not os.path.isabs(path) or "\0" in path:
            raise invalid(f"{field}: expected an absolute path, got {path[:200]!r}")


def check_prompt(agent: v2.InitializeResponse, request: v2.PromptRequest, cwd: str) -> None:
    """Also mend its URIs: a prompt is read leniently, but its echo has to be valid."""
    from antiphon.protocol.uris import mend_uris

    _check_advertised(agent, request)
    for index, block in enumerate(request.prompt):
        if type(block) is v2.UnknownContentBlock:  # PROMPT-1
            raise invalid(f"prompt[{index}]: {block.tag[:80]!r} content is not supported")
        mend_uris(block, cwd)
        holder = getattr(block, "resource", block)
        if not is_base64(getattr(holder, "data", None) or getattr(holder, "blob", "")):
            raise invalid(f"prompt[{index}]: expected its bytes as base64")


def check_setup(agent: v2.InitializeResponse, setup: Setup) -> None:
    if not has(agent.capabilities, "session.additional_directories"):
        setup.additional_directories = []  # SESS-6
    _check_advertised(agent, setup)
    check_absolute("cwd", [setup.cwd])
    check_absolute("additionalDirectories", setup.additional_directories or ())
    servers = [s for s in setup.mcp_servers or () if not isinstance(s, v2.UnknownMcpServer)]
    if len({server.name for server in servers}) < len(servers):  # SESS-7
        raise invalid("mcpServers: two servers have the same name")
    commands = (server.command for server in servers if isinstance(server, v2.StdioMcpServer))
    check_absolute("mcpServers.command", commands)
    options = to_json(getattr(setup, "config_options", None) or [])  # unstable
    if len({str(option["configId"]) for option in options}) < len(options):
        raise invalid("configOptions: two entries have the same id")
    blocks = setup.system_prompt.content if setup.system_prompt else ()
    if not all(isinstance(block, v2.TextContent) for block in blocks):  # SYS-2
        raise invalid("systemPrompt: only text can be applied")
    cursor = getattr(setup, "replay_from", None)
    if isinstance(cursor, v2.UnknownReplayFrom):  # RES-2
        raise invalid(f"replayFrom: {cursor.tag[:80]!r} is not supported")


def _check_advertised(agent: v2.InitializeResponse, params: Any) -> None:
    if missing := missing_for_params(agent, params):
        raise invalid(f"this agent does not offer {missing[:200]}")


def check_cancellable(
    state: SessionState, request: v2.CancelToolCallRequest | v2.CancelTerminalRequest
) -> None:
    item = (
        state.tool_calls.get(request.tool_call_id)
        if isinstance(request, v2.CancelToolCallRequest)
        else state.terminals.get(request.terminal_id)
    )
    if not item or item.finished or not has(item.capabilities, "cancel"):  # CANCEL-9
        raise invalid("the item is unknown, finished or cannot be cancelled")


def clean_title(title: str) -> str:
    title = " ".join(title.split())
    if not 0 < len(title) <= MAX_TITLE_LENGTH:  # TITLE-1
        raise invalid(f"title: expected 1 to {MAX_TITLE_LENGTH} characters")
    return title
