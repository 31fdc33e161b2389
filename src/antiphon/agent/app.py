"""`Agent`: where an author declares what the agent does, and runs it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from msgspec import UNSET

from antiphon.agent.backend import HandlerBackend
from antiphon.agent.config import check_options
from antiphon.agent.context import Context
from antiphon.agent.declarations import Declarations, DeclaredCommand
from antiphon.agent.lifespan import Hook
from antiphon.agent.session import AgentSession
from antiphon.host.host import Host
from antiphon.host.in_process import InProcess
from antiphon.host.stdio import run_to_exit, serve_stdio
from antiphon.protocol import v2
from antiphon.protocol.capabilities import UNSTABLE_NEEDS
from antiphon.protocol.codec import checked
from antiphon.protocol.errors import InvalidValue, refuse_text
from antiphon.protocol.limits import Limits
from antiphon.protocol.model import Method
from antiphon.protocol.opt_in import Unstable, listed, schema_for
from antiphon.settings import v2_flag
from antiphon.store import MemoryStore, StoreSetting, open_store
from antiphon.transport import Transport

if TYPE_CHECKING:
    from antiphon.agent.turn import Handler

H = TypeVar("H", bound="Handler")
F = TypeVar("F", bound=Hook)
Plain = TypeVar("Plain", bound=Callable[[], Any])
OfSession = TypeVar("OfSession", bound=Callable[[AgentSession], Any])
OfContext = TypeVar("OfContext", bound=Callable[[Context], Any])

PromptContent = Literal["image", "audio", "embedded_context"]


class Agent:
    """A conforming agent for ACP v2 and v1, made of the handlers that you declare on it.

    Args:
        name: Shown to clients, and the name of the default store's file.
        store: A path, a PostgreSQL URL, `":memory:"` or a `Store`. By default `ANTIPHON_STORE`,
            or else a SQLite file in the user's state folder.
        v2: Whether to serve v2 to clients that ask. By default `ANTIPHON_V2`, or else yes.
        accepts: What a prompt may hold besides text and links.
        system_prompt: Whether your handler applies `session.system_prompt`.
        unstable: Whether to serve the unstable schema, with forks and turn usage. A list also
            names capabilities to advertise, such as `session.prompt.skill`.
    """

    def __init__(
        self,
        name: str,
        *,
        version: str = "0.0.0",
        title: str | None = None,
        store: StoreSetting = None,
        v2: bool | None = None,
        accepts: Collection[PromptContent] = ("image", "audio", "embedded_context"),
        system_prompt: bool = False,
        limits: Limits | None = None,
        unstable: Unstable = False,
    ) -> None:
        self.name = name
        self._store, self._v2, self._limits = store, v2, limits
        self._declared = _declarations(name, version, title, accepts, system_prompt)
        if unstable:
            self._declared.advertise("session.fork", *listed(unstable))
        in_process_store = MemoryStore() if store in (None, ":memory:") else store
        self._in_process = InProcess(lambda: self.host(in_process_store))

    def on_prompt(self, handler: H) -> H:
        """Declare the handler that answers prompts."""
        self._declared.handler = _coroutine_function(handler)
        return handler

    def command(self, name: str, description: str, hint: str | None = None) -> Callable[[H], H]:
        """Declare a slash command. `hint` describes its input, which arrives as `turn.text`."""
        if name.split() != [name] or name.startswith("/") or name in self._declared.commands:
            raise InvalidValue(f"{name!r} must be one new word, without a slash", "name")  # CMD-1
        takes = v2.TextCommandInput(hint) if hint else UNSET
        advertised = checked(v2.Command(name, description, takes))

        def declare(handler: H) -> H:
            self._declared.commands[name] = DeclaredCommand(
                advertised, _coroutine_function(handler)
            )
            return handler

        return declare

    def select(
        self,
        config_id: str,
        name: str,
        choices: Sequence[str] | Mapping[str, str],
        *,
        default: str | None = None,
        category: v2.ConfigCategory | None = None,
    ) -> None:
        """Declare a config option with a few values, or values and their names."""
        refuse_text(choices, "choices")
        names = choices if isinstance(choices, Mapping) else {value: value for value in choices}
        listed = [v2.Choice(value, shown) for value, shown in names.items()]
        current = next(iter(names), "") if default is None else default
        self.option(v2.SelectOption(config_id, name, current, listed, category=category or UNSET))

    def toggle(self, config_id: str, name: str, *, default: bool = False) -> None:
        """Declare a config option that is on or off."""
        self.option(v2.BooleanOption(config_id, name, default))

    def option(self, option: v2.SelectOption | v2.BooleanOption) -> None:
        """Declare a config option in full. Each session keeps its own value."""
        option = checked(option)
        check_options([*self._declared.options, option])
        self._declared.options.append(option)

    def on_config(self, hook: F) -> F:
        """Call `hook(session, config_id, value)` before a client's change.

        Raise `Refused` with a reason, or a `RequestError`, to refuse it.
        """
        return _added(self._declared.on_config, hook)

    def on_start(self, hook: Plain) -> Plain:
        """Call `hook()` before serving. If it yields, it resumes at shutdown."""
        return _added(self._declared.on_start, hook)

    def on_stop(self, hook: Plain) -> Plain:
        """Call `hook()` at shutdown, after every session has closed."""
        return _added(self._declared.on_stop, _not_yielding(hook))

    def on_open(self, hook: OfSession) -> OfSession:
        """Call `hook(session)` when a session is created or loaded.

        If it yields, it resumes when the session closes. A `RequestError` refuses the session.
        """
        return _added(self._declared.on_open, hook)

    def on_close(self, hook: OfSession) -> OfSession:
        """Call `hook(session)` when a session closes or leaves memory, after its work has ended."""
        return _added(self._declared.on_close, _not_yielding(hook))

    def on_login(self, method_id: str, name: str) -> Callable[[OfContext], OfContext]:
        """Declare a way to log in. The login fails if `hook(context)` raises or returns False.

        With any login declared, a client must be logged in to use sessions.
        """
        self._add_auth_method(v2.AgentLogin(method_id, name))

        def declare(hook: OfContext) -> OfContext:
            self._declared.logins[method_id] = hook
            return hook

        return declare

    def terminal_login(
        self, method_id: str, name: str, args: Sequence[str], env: Mapping[str, str] | None = None
    ) -> None:
        """Declare a login for which the client runs this agent's command with `args` added.

        That is another process, so declare `on_auth_status` to find what it saved.
        """
        refuse_text(args, "args")
        variables = [v2.EnvVariable(key, value) for key, value in (env or {}).items()]
        self._add_auth_method(v2.TerminalLogin(method_id, name, UNSET, list(args), variables))

    def on_logout(self, hook: OfContext) -> OfContext:
        """Call `hook(context)` when a client logs out."""
        return _added(self._declared.on_logout, hook)

    def on_auth_status(self, hook: OfContext) -> OfContext:
        """Let `hook(context)` say whether the user is logged in: a bool, or an `AuthStatus`.

        Without it, a login lasts as long as its connection.
        """
        self._declared.auth_status = hook
        return hook

    def on(self, method: Method[Any, Any] | str) -> Callable[[F], F]:
        """Declare `handler(params, context)` for an extension, or for an unstable method.

        The capability that an unstable method needs is then advertised.
        """
        name = method if isinstance(method, str) else method.name
        if name in v2.AGENT_METHODS or name == "session/fork":
            raise InvalidValue(f"Antiphon serves {name} itself", "method")
        if need := UNSTABLE_NEEDS.get(name):
            if not self._declared.unstable:
                raise InvalidValue(f"{name} needs Agent(…, unstable=True)", "method")
            self._declared.advertise(need)
            method = schema_for(True).AGENT_METHODS[name]

        def declare(handler: F) -> F:
            self._declared.extensions.add(method, handler)
            return handler

        return declare

    def run(self) -> None:
        """Serve the client on stdin and stdout until it leaves."""
        run_to_exit(self.serve())

    async def serve(self) -> None:
        """Like `run`, for a program that already has an event loop."""
        await serve_stdio(self.host())

    def host(self, store: StoreSetting = None) -> Host:
        """Return a host that serves this agent on any transport, with `store` if one is given."""
        if not hasattr(self._declared, "handler"):
            raise InvalidValue(f"agent {self.name!r} has no @agent.on_prompt handler")
        return Host(
            HandlerBackend(self._declared),
            open_store(self._store if store is None else store, self.name),
            v2=v2_flag(self._v2, default=True),
            unstable=bool(self._declared.unstable),
            limits=self._limits,
        )

    def open_transport(self) -> AbstractAsyncContextManager[Transport]:
        """Serve one client in this process. This is what `antiphon.connect(agent)` uses."""
        return self._in_process.open_transport()

    def _add_auth_method(self, method: v2.AgentLogin | v2.TerminalLogin) -> None:
        if any(other.method_id == method.method_id for other in self._declared.auth_methods):
            raise InvalidValue(f"{method.method_id!r} is declared twice", "methodId")  # AUTH-2
        self._declared.auth_methods.append(checked(method))


def _added(hooks: list[Hook], hook: F) -> F:
    hooks.append(hook)
    return hook


def _not_yielding(hook: F) -> F:
    if inspect.isgeneratorfunction(hook) or inspect.isasyncgenfunction(hook):
        raise InvalidValue(f"{hook.__name__} yields, which only on_start and on_open hooks may")
    return hook


def _coroutine_function(handler: H) -> H:
    if inspect.isasyncgenfunction(handler) or (
        inspect.isfunction(handler)
        and not inspect.iscoroutinefunction(handler)
        and handler.__name__ != "<lambda>"
        and not hasattr(handler, "__wrapped__")
    ):
        raise InvalidValue(f"{handler.__name__} must be an `async def` that calls turn.say")
    return handler


def _declarations(
    name: str, version: str, title: str | None, accepts: Collection[str], system_prompt: bool
) -> Declarations:
    yes = v2.Supported()
    for field, value in (("name", name), ("version", version), ("title", title or name)):
        if not isinstance(value, str) or not value:
            raise InvalidValue(f"expected some text, got {value!r}", field)
    refuse_text(accepts, "accepts")
    if unknown := set(accepts) - {"image", "audio", "embedded_context"}:
        raise InvalidValue(f"{unknown.pop()!r} is not image, audio or embedded_context", "accepts")
    offered: dict[str, Any] = dict.fromkeys(accepts, yes)
    capabilities = v2.SessionCapabilities(
        prompt=v2.PromptCapabilities(**offered),
        mcp=v2.McpCapabilities(stdio=yes, http=yes),
        delete=yes,
        additional_directories=yes,
        title=yes,
    )
    if system_prompt:
        modes = v2.SessionSystemPromptModeCapabilities(override=yes)
        capabilities.system_prompt = v2.SessionSystemPromptCapabilities(modes)
    return Declarations(v2.Implementation(name, version, title or UNSET), capabilities)
