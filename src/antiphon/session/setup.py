"""What a client says of a session when it creates or resumes it."""

from __future__ import annotations

from typing import Any, TypeAlias

from msgspec import UNSET

from antiphon.protocol import v2

Setup: TypeAlias = v2.NewSessionRequest | v2.ResumeSessionRequest


def surroundings(setup: Setup) -> tuple[str, Any, Any, Any]:
    """Return the folder, other roots, MCP servers and system prompt, with empty ones unset."""
    lists = setup.additional_directories or UNSET, setup.mcp_servers or UNSET
    return setup.cwd, *lists, setup.system_prompt or UNSET


def tells_more(setup: Setup, earlier: Setup) -> bool:
    """Whether an agent that has the session open would learn anything from `setup`."""
    has_new_meta = bool(setup.meta) and setup.meta != earlier.meta
    return has_new_meta or surroundings(setup) != surroundings(earlier)
