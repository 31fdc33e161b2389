"""`initialize` and session setup, whose capabilities and lists each version spells differently."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final

from msgspec import UNSET

from antiphon.protocol import editor_files, v1, v2
from antiphon.protocol.codec import to_json
from antiphon.protocol.model import JsonObject
from antiphon.v1.convert import recast

_NAMELESS: Final = v2.Implementation("unknown", "unknown")
_PROMPT_TYPES: Final = ("image", "audio", "embeddedContext")


def _supported(flags: Any, *names: str) -> JsonObject:
    """v1 says `true` where v2 says `{}`."""
    given = to_json(flags) if flags else {}
    return {name: {} for name in names if given.get(name)} | _meta_of(given)


def _flags(supported: Any, *names: str) -> JsonObject:
    given = to_json(supported) if supported else {}
    return {name: given.get(name) is not None for name in names} | _meta_of(given)


def _meta_of(fields: JsonObject) -> JsonObject:
    return {"_meta": fields["_meta"]} if fields.get("_meta") else {}


def offer_from_v1_client(request: v1.InitializeRequest) -> v2.InitializeRequest:
    given = request.client_capabilities or v1.ClientCapabilities()
    meta = dict(given.meta or {})
    if given.fs and (given.fs.read_text_file or given.fs.write_text_file):
        meta[editor_files.CAPABILITY] = to_json(given.fs)
    auth = _supported(given.auth, "terminal")
    capabilities = recast(v2.ClientCapabilities, given, auth=auth or UNSET, _meta=meta or UNSET)
    info = recast(v2.Implementation, request.client_info or _NAMELESS)
    return v2.InitializeRequest(2, info, capabilities, request.meta)


def reply_from_v1_agent(reply: v1.InitializeResponse) -> v2.InitializeResponse:
    given = reply.agent_capabilities or v1.AgentCapabilities()
    session = recast(
        v2.SessionCapabilities,
        given.session_capabilities or {},
        prompt=_supported(given.prompt_capabilities, *_PROMPT_TYPES),
        mcp={"stdio": {}} | _supported(given.mcp_capabilities, "http"),
    )
    return v2.InitializeResponse(
        2,
        recast(v2.Implementation, reply.agent_info or _NAMELESS),
        recast(v2.AgentCapabilities, given, session=session),
        [_login_up(method) for method in reply.auth_methods or ()],
        reply.meta,
    )


def reply_for_v1_client(reply: v2.InitializeResponse) -> v1.InitializeResponse:
    given = reply.capabilities or v2.AgentCapabilities()
    session = given.session or v2.SessionCapabilities()
    methods = [m for m in reply.auth_methods or () if not isinstance(m, v2.UnknownAuthMethod)]
    capabilities = recast(
        v1.AgentCapabilities,
        given,
        loadSession=True,
        promptCapabilities=_flags(session.prompt, *_PROMPT_TYPES),
        mcpCapabilities=_flags(session.mcp, "http", "sse"),
        sessionCapabilities=to_json(session) | {"list": {}, "resume": {}, "close": {}},
        auth=to_json(given.auth or {}) | ({"logout": {}} if methods else {}),
    )
    logins = [_login_down(method) for method in methods]
    info = recast(v1.Implementation, reply.info)
    return v1.InitializeResponse(1, capabilities, logins, info, reply.meta)


def _login_up(method: v1.AuthMethod) -> v2.AuthMethod:
    if isinstance(method, v1.AgentLogin):
        return v2.AgentLogin(method.id, method.name, method.description, method.meta)
    env = [v2.EnvVariable(*item) for item in (method.env or {}).items()]
    return v2.TerminalLogin(
        method.id, method.name, method.description, method.args, env or UNSET, method.meta
    )


def _login_down(method: v2.TerminalLogin | v2.AgentLogin) -> v1.AuthMethod:
    if isinstance(method, v2.AgentLogin):
        return v1.AgentLogin(method.method_id, method.name, method.description, method.meta)
    env = {variable.name: variable.value for variable in method.env or ()}
    return v1.TerminalLogin(
        method.method_id, method.name, method.description, method.args, env or UNSET, method.meta
    )


def setup_for_v1_agent(shape: Any, request: v2.NewSessionRequest | v2.ResumeSessionRequest) -> Any:
    """v1 requires every list, even an empty one."""
    lists: JsonObject = {"args": [], "env": [], "headers": []}
    servers = [lists | to_json(server) for server in request.mcp_servers or ()]
    return recast(shape, request, mcpServers=servers)


def setup_from_v1_client(
    shape: Any, request: Any, which: Callable[[str], str | None], **replaced: Any
) -> Any:
    """Editors name MCP servers by a bare command, which v2 refuses, so `which` looks it up."""
    servers = [
        to_json(server) | {"type": "stdio", "command": which(server.command) or server.command}
        if isinstance(server, v1.StdioMcpServer)
        else server
        for server in request.mcp_servers or ()
    ]
    return recast(shape, request, mcpServers=servers, **replaced)
