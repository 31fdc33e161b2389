"""The client for scripts and notebooks: the async one, run for the length of each call.

Nothing happens between calls, so `state` holds still while you read it, and the agent waits if it
has more to say than the pipe holds. Use a connection from one thread at a time.
"""

from __future__ import annotations

import asyncio
import atexit
import os
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack

from antiphon.client import connect as async_connect
from antiphon.client import connection as async_connection
from antiphon.client import prompt as async_prompt
from antiphon.client import session as async_session
from antiphon.client.connection import Folder, SessionSetup
from antiphon.client.feed import Feed
from antiphon.client.prompt import PromptResult
from antiphon.protocol import v2
from antiphon.protocol.errors import ConnectionClosed
from antiphon.protocol.model import JsonObject

__all__ = ["Connection", "Prompt", "Session", "connect"]

P = ParamSpec("P")
T = TypeVar("T")


class _Loop:
    def __init__(self) -> None:
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._thread = ThreadPoolExecutor(1, "antiphon-sync")
        self.closed = False

    def require_idle(self) -> None:
        if self._runner.get_loop().is_running():
            raise RuntimeError(
                "The connection is inside another call. Neither a callback nor a second thread "
                "can use it meanwhile; antiphon.connect allows that"
            )

    def run(self, step: Callable[[], Awaitable[T]]) -> T:
        if self.closed:
            raise ConnectionClosed("The connection was closed")
        self.require_idle()

        async def main() -> T:
            return await step()

        context = copy_context()  # the caller's, which holds its current span
        return self._drive(lambda: self._runner.run(main(), context=context))

    def close(self) -> None:
        self.closed = True
        with self._thread:
            self._drive(self._runner.close)

    def read(self, feed: Feed) -> Iterator[v2.SessionUpdate]:
        """Enter the loop once for each batch of updates, not for each update."""
        yield from feed.ready
        while self.run(feed.refill):
            yield from feed.ready

    def _drive(self, run_loop: Callable[[], T]) -> T:
        if asyncio._get_running_loop() is None:
            return run_loop()
        # A notebook's thread has a running loop already, and a thread can run only one.
        outcome = self._thread.submit(run_loop)
        try:
            return outcome.result()
        finally:
            if not outcome.done():  # the wait was interrupted
                loop = self._runner.get_loop()
                loop.call_soon_threadsafe(loop.stop)
                outcome.exception()


class _Blocking:
    def __init__(self, inner: Any, loop: _Loop) -> None:
        self._inner, self._loop = inner, loop


def _blocking(
    method: Callable[Concatenate[Any, P], Awaitable[T]],
) -> Callable[Concatenate[_Blocking, P], T]:
    @wraps(method)
    def call(self: _Blocking, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._loop.run(lambda: method(self._inner, *args, **kwargs))

    return call


class Prompt(_Blocking):
    """Iterate over it for the updates until its work ends, or ask for the `result`."""

    _inner: async_prompt.Prompt

    def __iter__(self) -> Iterator[v2.SessionUpdate]:
        return self._loop.read(self._inner._iterate())

    @property
    def done(self) -> bool:
        """Whether its work had ended by the last call on the connection."""
        return self._inner.done

    @property
    def message_id(self) -> str | None:
        """The id of the user's message, once the agent has inserted it."""
        return self._inner.message_id

    def result(self) -> PromptResult:
        """Wait for the end of the work."""
        return self._loop.run(lambda: self._inner)

    cancel = _blocking(async_prompt.Prompt.cancel)


class Session(_Blocking):
    """As `antiphon.Session`, without `await`."""

    _inner: async_session.Session

    def __init__(self, inner: async_session.Session, loop: _Loop) -> None:
        super().__init__(inner, loop)
        self.id, self.cwd, self.state = inner.id, inner.cwd, inner.state

    @property
    def additional_directories(self) -> list[str]:
        """The other folders that it may use."""
        return self._inner.additional_directories

    @property
    def parent(self) -> Session | None:
        """The session that started this subagent."""
        return Session(self._inner.parent, self._loop) if self._inner.parent else None

    @property
    def children(self) -> dict[str, Session]:
        """Subagents by session id."""
        return {key: Session(child, self._loop) for key, child in self._inner.children.items()}

    def prompt(
        self,
        *content: str | v2.ContentBlock,
        key: str | None = None,
        meta: JsonObject | None = None,
    ) -> Prompt:
        """Send a prompt, without waiting for its work."""

        async def send() -> Prompt:
            return Prompt(self._inner.prompt(*content, key=key, meta=meta), self._loop)

        return self._loop.run(send)

    def updates(self) -> Iterator[v2.SessionUpdate]:
        """Iterate over all updates until the session closes."""
        return self._inner._view.updates(self._loop.read)

    def fork(self) -> Session:
        """Return a copy of the session. Needs `unstable`."""
        return Session(self._loop.run(self._inner.fork), self._loop)

    cancel = _blocking(async_session.Session.cancel)
    cancel_tool_call = _blocking(async_session.Session.cancel_tool_call)
    cancel_terminal = _blocking(async_session.Session.cancel_terminal)
    set_config = _blocking(async_session.Session.set_config)
    set_title = _blocking(async_session.Session.set_title)
    close = _blocking(async_session.Session.close)


class Connection(_Blocking):
    """As `antiphon.Connection`, without `await`. Use it in a `with` block, or `close` it."""

    _inner: async_connection.Connection

    def __init__(self, inner: async_connection.Connection) -> None:
        super().__init__(inner, _Loop())
        try:
            self._loop.run(inner.__aenter__)
        except BaseException:
            self._loop.close()
            raise
        self.protocol_version, self.info = inner.protocol_version, inner.info
        self.capabilities, self.auth_methods = inner.capabilities, inner.auth_methods
        self.offers = inner.offers
        atexit.register(self._close_at_exit, os.getpid())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Disconnect, and end an agent that was started for this connection."""
        if not self._loop.closed:
            self._loop.require_idle()
            atexit.unregister(self._close_at_exit)
            try:
                self._loop.run(self._inner.__aexit__)
            finally:
                self._loop.close()

    def _close_at_exit(self, owner: int) -> None:
        if os.getpid() == owner:  # a forked child leaves its parent's agent alone
            # A daemon thread may be inside a call, and Python 3.12 starts no thread this late.
            with suppress(RuntimeError):
                self.close()

    def new_session(self, cwd: Folder = ".", **setup: Unpack[SessionSetup]) -> Session:
        """Start a conversation in the folder `cwd`."""
        return Session(self._loop.run(lambda: self._inner.new_session(cwd, **setup)), self._loop)

    def resume_session(
        self,
        session_id: str,
        cwd: Folder | None = None,
        *,
        replay: bool = True,
        **setup: Unpack[SessionSetup],
    ) -> Session:
        """Open a stored session, by default with its history in `state`."""
        resume = self._inner.resume_session
        return Session(
            self._loop.run(lambda: resume(session_id, cwd, replay=replay, **setup)), self._loop
        )

    def fork_session(
        self, session_id: str, cwd: Folder | None = None, **setup: Unpack[SessionSetup]
    ) -> Session:
        """Copy a session, and open the copy. Needs `unstable`."""
        fork = self._inner.fork_session
        return Session(self._loop.run(lambda: fork(session_id, cwd, **setup)), self._loop)

    def list_sessions(self, cwd: Folder | None = None) -> list[v2.SessionInfo]:
        """Return the agent's sessions, or those of one folder."""

        async def collect() -> list[v2.SessionInfo]:
            return [info async for info in self._inner.list_sessions(cwd)]

        return self._loop.run(collect)

    @property
    def last_auth_status(self) -> v2.AuthStatus | None:
        """What the agent last said about the login, asked or unasked."""
        return self._inner.last_auth_status

    wait_closed = _blocking(async_connection.Connection.wait_closed)
    set_title = _blocking(async_connection.Connection.set_title)
    delete_session = _blocking(async_connection.Connection.delete_session)
    login = _blocking(async_connection.Connection.login)
    logout = _blocking(async_connection.Connection.logout)
    auth_status = _blocking(async_connection.Connection.auth_status)
    request: Callable[..., Any] = _blocking(async_connection.Connection.request)
    notify: Callable[..., None] = _blocking(async_connection.Connection.notify)


def _opening(make: Callable[P, async_connection.Connection]) -> Callable[P, Connection]:
    def connect(*args: P.args, **kwargs: P.kwargs) -> Connection:
        """Connect at once. It takes the arguments of `antiphon.connect`."""
        return Connection(make(*args, **kwargs))

    return connect


connect = _opening(async_connect.connect)
