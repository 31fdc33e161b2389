"""What a request needs its receiver to have advertised (INIT-10). Both ends check it here."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Final

from antiphon.protocol import editor_files, v2
from antiphon.protocol.model import Unknown

UNSTABLE_NEEDS: Final = {
    **dict.fromkeys(("providers/list", "providers/set", "providers/disable"), "providers"),
    **dict.fromkeys(("session/archive", "session/unarchive"), "session.archive"),
    "mcp/message": "session.mcp.acp",
    "quota/status": "quota",
    "session/fork": "session.fork",
    "session/options": "session.options",
    "session/status": "session.status",
}
_METHOD_NEEDS: Final = UNSTABLE_NEEDS | {
    "auth/status": "auth.status",
    "session/delete": "session.delete",
    "session/set_title": "session.title",
}
_BLOCK_NEEDS: Final[dict[type, str]] = {
    v2.ImageContent: "session.prompt.image",
    v2.AudioContent: "session.prompt.audio",
    v2.EmbeddedResource: "session.prompt.embedded_context",
}


def has(capabilities: Any, path: str) -> bool:
    """Whether the dotted `path`, such as `session.mcp.http`, leads to an object (INIT-8)."""
    for name in path.split("."):
        capabilities = getattr(capabilities, name, None)
    return bool(capabilities)


def missing_for_method(agent: v2.InitializeResponse, method: str) -> str | None:
    """Return the capability that the agent lacks for `method`, if any."""
    if method in ("auth/login", "auth/logout"):
        return None if agent.auth_methods else "authMethods"
    if need := _METHOD_NEEDS.get(method):
        return None if has(agent.capabilities, need) else need
    if method not in v2.AGENT_METHODS or method == "initialize":
        return None
    return None if getattr(agent.capabilities, "session", None) else "session"


def missing_for_params(agent: v2.InitializeResponse, params: Any) -> str | None:
    """Return a capability that the agent lacks for something in `params`, if any."""
    return next((need for need in _needs(params) if not has(agent.capabilities, need)), None)


def _needs(params: Any) -> Iterator[str]:
    if isinstance(params, v2.PromptRequest):
        for index, block in enumerate(params.prompt):
            if type(block) in _BLOCK_NEEDS:
                yield _BLOCK_NEEDS[type(block)]
            elif isinstance(block, Unknown) and block.tag == "skill":
                yield "session.prompt.skill.inline" if index else "session.prompt.skill"
    elif isinstance(getattr(params, "archived", None), str):
        yield "session.archive"
    elif hasattr(params, "mcp_servers"):  # new, resume or fork
        if getattr(params, "config_options", None):
            yield "session.options"
        if params.additional_directories:
            yield "session.additional_directories"
        for server in params.mcp_servers or ():
            transport = server.tag if isinstance(server, Unknown) else server.__struct_config__.tag
            yield f"session.mcp.{transport}"
        if params.system_prompt:
            yield "session.system_prompt"
            if params.system_prompt.mode != "append":
                yield f"session.system_prompt.mode.{params.system_prompt.mode}"


def client_takes(capabilities: v2.ClientCapabilities, method: str, params: Any) -> bool:
    """Whether a client that advertised `capabilities` may be sent this request."""
    if method in editor_files.FLAGS:
        return editor_files.offers(capabilities, method)
    if method != "elicitation/create":
        return True
    mode = params.tag if isinstance(params, Unknown) else params.__struct_config__.tag
    return mode in ("form", "url") and has(capabilities, f"elicitation.{mode}")
