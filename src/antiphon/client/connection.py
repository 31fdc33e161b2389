"""A connection to an agent, as a client's author sees it."""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack, overload

from msgspec import UNSET, structs

from antiphon.client.callbacks import UpdateCallback
from antiphon.client.functions import Functions, OfferedFunctions
from antiphon.client.inbox import Inbox
from antiphon.client.negotiation import Link, negotiate
from antiphon.client.permissions import Policy
from antiphon.client.session import Session
from antiphon.client.targets import Program, Reachable, Remote, open_link
from antiphon.protocol import v2
from antiphon.protocol.call import Call
from antiphon.protocol.capabilities import has, missing_for_method, missing_for_params
from antiphon.protocol.errors import (
    INTERNAL_ERROR,
    NOT_FOUND,
    ConnectionClosed,
    InvalidValue,
    NotSupported,
    RequestError,
)
from antiphon.protocol.limits import Limits
from antiphon.protocol.model import JsonObject, Method, Params, Result
from antiphon.protocol.opt_in import Schema
from antiphon.rpc.extensions import Extensions, outgoing, typed_request
from antiphon.rpc.tasks import Tasks
from antiphon.v1.offer import Serving

if TYPE_CHECKING:
    from antiphon.client.questions import QuestionHandler

Folder = str | os.PathLike[str]


class SessionSetup(TypedDict, total=False):
    """What a session is given each time it is opened. A text system prompt is appended."""

    additional_directories: Sequence[Folder]
    mcp_servers: Sequence[v2.McpServer]
    tools: Functions
    """Functions, plain or async, that the agent may call. They run in this process."""
    system_prompt: str | v2.SystemPrompt
    meta: JsonObject


class Connection:
    """Made by `antiphon.connect`, and used with `async with`.

    A call that needs what the agent did not advertise raises `NotSupported` and sends nothing.
    """

    def __init__(
        self,
        target: Reachable,
        request: v2.InitializeRequest,
        *,
        schema: Schema,
        offer_v2: bool,
        on_permission: Policy,
        on_question: QuestionHandler | None,
        on_update: UpdateCallback | None,
        extensions: Extensions,
        limits: Limits,
        cancel_timeout: float,
        serving: Serving,
    ) -> None:
        self.limits = limits
        self.cancel_timeout = cancel_timeout
        self.client_capabilities = request.capabilities or v2.ClientCapabilities()
        self._target = target
        self._request = request
        self._schema = schema
        self._offer_v2 = offer_v2
        self._serving = serving
        self._on_update = on_update
        self._tasks = Tasks()
        self._functions = OfferedFunctions(self._tasks, limits)
        self._inbox = Inbox(self, on_permission, on_question, extensions)
        self._leaving = False

    async def __aenter__(self) -> Self:
        if "_link" in vars(self) and not self._link.peer.ended.done():
            raise RuntimeError("The connection is open already: call antiphon.connect for another")
        await self._open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._close()

    @cached_property
    def _link(self) -> Link:
        """Stands in until `_open` sets the link."""
        raise ConnectionClosed("Not connected yet: use `async with antiphon.connect(…) as agent`")

    async def _open(self) -> None:
        self._leaving = False
        dial = partial(
            negotiate,
            self._target.open_transport,
            request=self._request,
            offer_v2=self._offer_v2,
            limits=self.limits,
            serving=self._serving,
            cancel_timeout=self.cancel_timeout,
            schema=self._schema,
        )
        self._link = await open_link(self._target, dial, self._inbox)
        self._link.peer.ended.add_done_callback(self._link_ended)

    async def _close(self) -> None:
        self._leaving = True
        try:
            await self._link.resources.aclose()
        finally:
            self._link_ended(self._link.peer.ended)
            await self._tasks.close()

    def _link_ended(self, ended: asyncio.Future[ConnectionClosed]) -> None:
        if ended is self._link.peer.ended:
            for session in self._inbox.sessions.values():
                session._end(ended.result(), orderly=self._leaving)
            self._inbox.sessions.clear()
            self._functions.close()

    @property
    def protocol_version(self) -> int:
        """The version on the wire. All else here is v2 either way."""
        return self._link.version

    @property
    def info(self) -> v2.Implementation:
        """How the agent names itself."""
        return self._link.response.info

    @property
    def capabilities(self) -> v2.AgentCapabilities:
        """What the agent advertised. `offers` looks one thing up."""
        return self._link.response.capabilities or v2.AgentCapabilities()

    @property
    def auth_methods(self) -> list[v2.AuthMethod]:
        """The ways to `login`."""
        return self._link.response.auth_methods or []

    @property
    def last_auth_status(self) -> v2.AuthStatus | None:
        """What the agent last said about the login, asked or unasked."""
        return self._inbox.auth_status

    def offers(self, capability: str) -> bool:
        """Whether the agent advertised a capability, such as `session.prompt.image`."""
        return has(self.capabilities, capability)

    async def new_session(self, cwd: Folder = ".", **setup: Unpack[SessionSetup]) -> Session:
        """Start a conversation in the folder `cwd`."""
        request = v2.NewSessionRequest(os.path.abspath(cwd), **_setup_fields(setup))

        async def send() -> str:
            return (await self.request(v2.SESSION_NEW, request)).session_id

        return await self._open_session(request, setup, send)

    async def resume_session(
        self,
        session_id: str,
        cwd: Folder | None = None,
        *,
        replay: bool = True,
        **setup: Unpack[SessionSetup],
    ) -> Session:
        """Open a stored session, by default with its history in `state`.

        Without `cwd`, the session's own is looked up in the list. Resuming one that is open here
        with replay returns a new `Session` and ends the old one (RES-9).
        """
        folder = await self._cwd_of(session_id) if cwd is None else os.path.abspath(cwd)
        request = v2.ResumeSessionRequest(session_id, folder, **_setup_fields(setup))
        if replay:
            request.replay_from = v2.ReplayFromStart()

        async def send() -> str:
            await self.request(v2.SESSION_RESUME, request)
            return session_id

        session = await self._open_session(request, setup, send)
        if session._callbacks:
            await session._callbacks.finished()
        return session

    async def fork_session(
        self, session_id: str, cwd: Folder | None = None, **setup: Unpack[SessionSetup]
    ) -> Session:
        """Copy a session, and open the copy with its history in `state`. Needs `unstable`."""
        if self._schema is v2:
            raise NotSupported("Forking needs connect(…, unstable=True)")
        from antiphon.protocol.unstable import SESSION_FORK, ForkSessionRequest

        folder = await self._cwd_of(session_id) if cwd is None else os.path.abspath(cwd)
        new = v2.NewSessionRequest(folder, **_setup_fields(setup))

        async def send() -> str:
            request = ForkSessionRequest(session_id, **structs.asdict(new))
            return (await self.request(SESSION_FORK, request)).session_id

        fork_id = await self._functions.open_session(new, self._tools(setup), send)
        return await self.resume_session(fork_id, folder, **setup)  # a fork itself replays nothing

    async def list_sessions(
        self, cwd: Folder | None = None
    ) -> AsyncGenerator[v2.SessionInfo, None]:
        """Yield the agent's sessions, or those of one folder, fetching pages as they are needed."""
        request = v2.ListSessionsRequest(UNSET if cwd is None else os.path.abspath(cwd))
        cursors = set()
        while True:
            page = await self.request(v2.SESSION_LIST, request)
            for info in page.sessions:
                yield info
            if not isinstance(page.next_cursor, str):  # LIST-2
                return
            if page.next_cursor in cursors:
                raise RequestError(INTERNAL_ERROR, "The agent's session list goes round in circles")
            cursors.add(page.next_cursor)
            request.cursor = page.next_cursor

    async def set_title(self, session_id: str, title: str) -> str:
        """Rename a session, open or not, and return the title as the agent stored it."""
        request = v2.SetSessionTitleRequest(session_id, title)
        return (await self.request(v2.SESSION_SET_TITLE, request)).title

    async def delete_session(self, session_id: str) -> None:
        """Delete a session. One that is gone already is no error."""
        try:
            await self.request(v2.SESSION_DELETE, v2.DeleteSessionRequest(session_id))
        except RequestError as error:
            if error.code != NOT_FOUND:  # DEL-1
                raise

    async def login(self, method_id: str) -> None:
        """Log in by one of `auth_methods`. A terminal method also restarts the agent."""
        known = [m for m in self.auth_methods if not isinstance(m, v2.UnknownAuthMethod)]
        method = next((m for m in known if m.method_id == method_id), None)
        if isinstance(method, v2.AgentLogin):
            await self.request(v2.AUTH_LOGIN, v2.LoginRequest(method_id))
        elif method and isinstance(self._target, Program):
            from antiphon.client.login import log_in_on_terminal

            await log_in_on_terminal(self._target, method)
            await self._close()
            await self._open()
        else:
            offered = ", ".join(m.method_id for m in known) or "none"
            raise NotSupported(f"The agent has no login {method_id!r} to use; it offers {offered}")

    async def logout(self) -> None:
        """End the login."""
        await self.request(v2.AUTH_LOGOUT, v2.Empty())

    async def auth_status(self) -> v2.AuthStatus:
        """Ask the agent whether the user is logged in."""
        return await self.request(v2.AUTH_STATUS, v2.Empty())

    @overload
    async def request(self, method: Method[Params, Result], params: Params) -> Result: ...
    @overload
    async def request(self, method: str, params: Any = None) -> Any: ...
    async def request(self, method: Method[Any, Any] | str, params: Any = None) -> Any:
        """Send any request of the schema, or an extension. Cancelling the wait withdraws it."""
        return await typed_request(self._send_offered, method, params, self._schema.AGENT_METHODS)

    async def notify(
        self, method: Method[Params, None] | str, params: Params | None = None
    ) -> None:
        """Send any notification of the schema, or an extension."""
        self._notify(*outgoing(method, params, self._schema.AGENT_METHODS))
        await self._link.peer.transport.drain()

    async def wait_closed(self) -> ConnectionClosed:
        """Wait until the connection ends, and return the reason."""
        return await asyncio.shield(self._link.peer.ended)

    def _check_offered(self, method: str, params: Any) -> None:
        agent = self._link.response
        if missing := missing_for_method(agent, method) or missing_for_params(agent, params):
            raise NotSupported(f"{agent.info.name} does not offer {missing}, which {method} needs")

    def _send(self, call: Call) -> None:
        if self._link.peer.ended.done():  # a translator might hold the call, unaware
            call.finish(self._link.peer.ended.result())
        else:
            self._link.agent.request(call)

    def _notify(self, method: str, params: Any) -> None:
        self._link.agent.notify(method, params)

    def _send_offered(self, call: Call) -> None:
        def answered(outcome: Any) -> None:
            self._inbox.take_outcome(call.params, outcome)
            call.finish(outcome)

        self._check_offered(call.method, call.params)
        if isinstance(call.params, v2.ResumeSessionRequest):
            self._inbox.expect_resume(call.params)
        self._send(call.relayed(call.method, call.params, answered))

    def _tools(self, setup: SessionSetup) -> Functions:
        if (tools := setup.get("tools", ())) and isinstance(self._target, Remote):
            raise NotSupported(
                "An agent at a URL cannot reach functions in this process. "
                "Serve them over HTTP, and name that server in mcp_servers"
            )
        return tools

    async def _open_session(
        self,
        request: v2.NewSessionRequest | v2.ResumeSessionRequest,
        setup: SessionSetup,
        send: Callable[[], Awaitable[str]],
    ) -> Session:
        session_id = await self._functions.open_session(request, self._tools(setup), send)
        if session_id not in self._inbox.sessions:  # the agent answered and went
            raise self._link.peer.ended.result()
        session = self._inbox.sessions[session_id]
        session._arguments = setup
        return session

    async def _cwd_of(self, session_id: str) -> str:
        async with aclosing(self.list_sessions()) as sessions:
            async for info in sessions:
                if info.session_id == session_id:
                    return info.cwd
        return os.getcwd()  # not listed, so let the agent decide whether it exists


def _setup_fields(setup: SessionSetup) -> JsonObject:
    fields: JsonObject = {name: value for name, value in setup.items() if value}
    fields.pop("tools", None)
    if folders := setup.get("additional_directories"):
        if isinstance(folders, str):
            raise InvalidValue("expected a list of folders", "additional_directories")
        fields["additional_directories"] = [os.path.abspath(folder) for folder in folders]
    if isinstance(text := fields.get("system_prompt"), str):
        fields["system_prompt"] = v2.SystemPrompt("append", [v2.TextContent(text)])
    return fields
