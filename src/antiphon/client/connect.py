"""`connect`: one client for any agent."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any, Literal

from antiphon import __version__
from antiphon.client.callbacks import UpdateCallback
from antiphon.client.connection import Connection
from antiphon.client.permissions import Policy, refuse
from antiphon.client.targets import RECONNECT, Program, Reachable, Remote
from antiphon.protocol import v2 as acp
from antiphon.protocol.codec import checked
from antiphon.protocol.errors import InvalidValue
from antiphon.protocol.limits import Limits
from antiphon.protocol.model import JsonObject, Method
from antiphon.protocol.opt_in import Unstable, advertising, listed, schema_for
from antiphon.rpc.extensions import Extensions
from antiphon.settings import v2_flag
from antiphon.transport.process import Command, Environment, environment
from antiphon.v1.offer import Serving

if TYPE_CHECKING:
    from antiphon.client.questions import QuestionHandler


def connect(
    agent: Command | str | Reachable,
    *,
    token: str | None = None,
    reconnect: float = RECONNECT,
    v2: bool | None = None,
    on_permission: Policy = refuse,
    on_question: QuestionHandler | None = None,
    on_update: UpdateCallback | None = None,
    handlers: Mapping[Method[Any, Any] | str, Callable[[Any], Any]] | None = None,
    questions: Collection[Literal["form", "url"]] = ("form", "url"),
    terminal_login: bool = False,
    serve_files: bool = False,
    serve_terminals: bool = False,
    cwd: str | os.PathLike[str] | None = None,
    env: Environment | None = None,
    inherit_env: bool = True,
    info: acp.Implementation | None = None,
    meta: JsonObject | None = None,
    limits: Limits | None = None,
    cancel_timeout: float = 10.0,
    unstable: Unstable = False,
) -> Connection:
    """Return a connection, to be used with `async with`, to a command, a URL or an `Agent`.

    Args:
        token: The bearer token for a URL. By default `ANTIPHON_TOKEN`.
        reconnect: For how many seconds to try again each time the connection to a URL is cut.
        v2: Whether to offer v2. By default `ANTIPHON_V2`, or else to all but a command.
        on_permission: The policy for permission requests. By default all are refused.
        on_question: Answers the agent's forms and URLs, of the modes in `questions`.
        on_update: Called as `on_update(session, update)` for every update, replayed ones too.
        handlers: `handler(params)` for each extension request or notification that you serve.
        terminal_login: Whether `login` may run the agent's command on this process's terminal.
        serve_files: Whether a v1 agent may have us read and write in its session's folders.
        serve_terminals: Whether it may have us run commands, which start in those folders.
        cwd: Where the command starts. A session has a folder of its own.
        env: Variables for the command, on top of ours if `inherit_env`. None removes one.
        info: How this client names itself.
        meta: The `_meta` of this client's capabilities, where extensions are advertised.
        cancel_timeout: Seconds after a cancel until those who wait get `CancelIgnored`.
        unstable: Whether to use the unstable schema, which needs v2. A list also names
            capabilities to advertise, such as `session.prompt_suggestions`.
    """
    if not callable(on_permission):
        raise InvalidValue("expected a function, such as antiphon.allow_all", "on_permission")
    limits = limits or Limits()
    if isinstance(agent, Reachable):
        target = agent
    elif isinstance(agent, str) and "://" in agent:
        target = Remote(agent, token, limits, reconnect)
    else:
        target = Program(agent, cwd, environment(env, inherit=inherit_env))
    capabilities = acp.ClientCapabilities()
    if on_question:
        modes: JsonObject = dict.fromkeys(questions, acp.Supported())
        capabilities.elicitation = acp.ElicitationCapabilities(**modes)
    if terminal_login and isinstance(target, Program):
        capabilities.auth = acp.ClientAuthCapabilities(terminal=acp.Supported())
    if meta:
        capabilities.meta = meta
    if unstable:
        capabilities = advertising(capabilities, listed(unstable))
    schema = schema_for(unstable)
    request = acp.InitializeRequest(
        2, info or acp.Implementation("antiphon", __version__), capabilities
    )
    extensions = Extensions()
    for method, handler in (handlers or {}).items():
        name = method if isinstance(method, str) else method.name
        if name in ("mcp/message", "quota/status_update") and not unstable:
            raise InvalidValue(f"{name} needs connect(…, unstable=True)", "handlers")
        extensions.add(method, handler)
    return Connection(
        target,
        checked(request, schema.AGENT_METHODS["initialize"].params) if info or meta else request,
        schema=schema,
        offer_v2=v2_flag(v2, default=bool(unstable) or not isinstance(target, Program)),
        on_permission=on_permission,
        on_question=on_question,
        on_update=on_update,
        extensions=extensions,
        limits=limits,
        cancel_timeout=cancel_timeout,
        serving=Serving(serve_files, serve_terminals),
    )
