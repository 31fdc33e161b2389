"""A session as a client's author sees it."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TYPE_CHECKING, Any, Final

from msgspec import UNSET

from antiphon.client.callbacks import Callbacks
from antiphon.client.feed import Feed
from antiphon.client.prompt import Prompt
from antiphon.client.view import View
from antiphon.protocol import v2
from antiphon.protocol.call import Call
from antiphon.protocol.capabilities import has
from antiphon.protocol.codec import checked
from antiphon.protocol.errors import (
    NOT_FOUND,
    CancelIgnored,
    NotSupported,
    RequestError,
)
from antiphon.protocol.frames import PROMPT
from antiphon.protocol.model import JsonObject
from antiphon.session.ids import new_id

if TYPE_CHECKING:
    from antiphon.client.connection import Connection, SessionSetup

_OVER: Final = "This Session was closed, or ended by resume_session, which returns the one to use"


class Session:
    """One conversation. `state` is always current, whether or not anybody reads the updates."""

    _over: BaseException | None = None  # why no update will reach this object any more

    def __init__(self, connection: Connection, session_id: str) -> None:
        self.id = session_id
        self.parent: Session | None = None
        self.children: dict[str, Session] = {}
        """Subagents by session id. Watch them as any session; they take no prompts (SUB-5)."""
        self._connection = connection
        self._view = View(connection.limits.backlog_bytes)
        self.state = self._view.state
        self._setup: v2.NewSessionRequest | v2.ResumeSessionRequest | None = None
        self._arguments: SessionSetup = {}  # what the author opened it with
        self._prompts: list[Prompt] = []
        self._callbacks = Callbacks.start(self, connection._on_update, connection._tasks)

    @property
    def cwd(self) -> str:
        """The session's folder."""
        return self._inherited("cwd") or ""

    @property
    def additional_directories(self) -> list[str]:
        """The other folders that it may use."""
        return self._inherited("additional_directories") or []

    def prompt(
        self,
        *content: str | v2.ContentBlock,
        key: str | None = None,
        meta: JsonObject | None = None,
    ) -> Prompt:
        """Send a prompt at once, whatever the session is doing.

        Each prompt gets a random idempotency key. Give your own to retry one across connections.
        """
        self._refuse_for_child()
        if len(content) == 1 and type(content[0]) is str and key is None and not meta:
            request = v2.PromptRequest(self.id, [v2.TextContent(content[0])], new_id())
        else:  # what the author built may be invalid, or need a capability
            blocks = [v2.TextContent(part) if isinstance(part, str) else part for part in content]
            request = v2.PromptRequest(self.id, blocks, new_id() if key is None else key)
            request.meta = meta or UNSET
            request = checked(request, self._connection._schema.AGENT_METHODS[PROMPT].params)
            self._connection._check_offered(PROMPT, request)
        prompt = Prompt(self, request, key is not None)
        self._prompts.append(prompt)
        if self._over:  # the agent might take it, but its ending would go to another object
            prompt._fail(self._over)
        else:
            self._connection._send(prompt._call)
        return prompt

    def updates(self) -> AsyncIterator[v2.SessionUpdate]:
        """Iterate over all updates until the session closes, also those between prompts.

        It starts behind the last prompt's end, or where an earlier such loop was left.
        """
        return self._view.updates(Feed.read)

    def cancel(self) -> Awaitable[None]:
        """Stop the foreground work and the held prompts. Await the result to see ours end."""
        if self.parent and not has(self.parent.state.subagents[self.id].capabilities, "cancel"):
            raise NotSupported("This subagent cannot be cancelled")
        self._connection._notify(v2.SESSION_CANCEL.name, v2.CancelSessionNotification(self.id))
        self._view.endings.cancel_sent()
        return self._expect_end(self._prompts.copy())

    async def cancel_tool_call(self, tool_call_id: str) -> None:
        """Stop one tool call, such as a background job, if the agent marked it as cancellable."""
        self._require_cancellable(self.state.tool_calls.get(tool_call_id))
        request = v2.CancelToolCallRequest(self.id, tool_call_id)
        await self._connection.request(v2.TOOL_CALL_CANCEL, request)

    async def cancel_terminal(self, terminal_id: str) -> None:
        """Stop one terminal's process, if the agent marked it as cancellable."""
        self._require_cancellable(self.state.terminals.get(terminal_id))
        request = v2.CancelTerminalRequest(self.id, terminal_id)
        await self._connection.request(v2.TERMINAL_CANCEL, request)

    async def set_config(self, config_id: str, value: str | bool) -> None:
        """Change a config option. `state.config` then has all the values that the agent chose."""
        self._refuse_for_child()
        if config_id not in self.state.config:
            known = ", ".join(self.state.config) or "none"
            raise NotSupported(f"The agent offers no option {config_id!r}; it has {known}")
        request = (
            v2.SetBooleanOptionRequest(self.id, config_id, value)
            if isinstance(value, bool)
            else v2.SetSelectOptionRequest(self.id, config_id, value)
        )
        await self._connection.request(v2.SESSION_SET_CONFIG_OPTION, request)

    async def set_title(self, title: str) -> str:
        """Rename the session, and return the title as the agent stored it."""
        self._refuse_for_child()
        return await self._connection.set_title(self.id, title)

    async def fork(self) -> Session:
        """Return a copy with the same folders, MCP servers and tools. Needs `unstable`."""
        self._refuse_for_child()
        return await self._connection.fork_session(self.id, self.cwd, **self._arguments)

    async def close(self) -> None:
        """Stop all of the session's work, for every client. To leave it running, disconnect."""
        self._refuse_for_child()
        try:
            await self._connection.request(v2.SESSION_CLOSE, v2.CloseSessionRequest(self.id))
        except RequestError as error:
            if error.code != NOT_FOUND:  # CLOSE-3
                raise
            self._connection._inbox.forget(self.id)

    def __repr__(self) -> str:
        return f"<Session {self.id!r}>"

    def _inherited(self, name: str) -> Any:
        """A subagent works where its parent does, unless it was told otherwise (SUB-7)."""
        session = self
        while parent := session.parent:
            if (own := getattr(parent.state.subagents[session.id], name)) not in (None, ""):
                return own
            session = parent
        return getattr(session._setup, name, None)

    def _refuse_for_child(self) -> None:
        if self.parent:
            raise NotSupported("A subagent's session can only be watched and cancelled")

    def _require_cancellable(self, item: Any) -> None:
        if not item or item.finished or not has(item.capabilities, "cancel"):  # CANCEL-8
            raise NotSupported("That item is unknown, finished or cannot be cancelled")

    def _expect_end(self, prompts: list[Prompt]) -> Awaitable[None]:
        """Free those who wait for `prompts` if the agent does not end them in time."""
        timeout = self._connection.cancel_timeout

        async def wait() -> None:
            try:
                async with asyncio.timeout(timeout):
                    for prompt in prompts:
                        await prompt._end()
            except TimeoutError:
                problem = f"The agent did not end the cancelled work within {timeout:g} s"
                for prompt in prompts:
                    prompt._fail(CancelIgnored(problem))

        return asyncio.shield(self._connection._tasks.spawn(wait()))

    def _round_trip(self, then: Callable[[], None]) -> None:
        request = v2.ListSessionsRequest(self.cwd)
        self._connection._send(Call(v2.SESSION_LIST.name, request, lambda outcome: then()))

    def _prompt_ended(self, prompt: Prompt) -> None:
        self._prompts.remove(prompt)
        if not self._prompts:
            self._view.stand_by()

    def _end(self, error: BaseException | None = None, *, orderly: bool = True) -> None:
        """Open prompts get `error`. Loops over `updates` get it too, unless we chose to leave."""
        self._over = error or RequestError(NOT_FOUND, _OVER, {"sessionId": self.id})
        for prompt in self._prompts.copy():
            prompt._fail(error or RequestError.cancelled())
        self._view.end(None if orderly else error)
