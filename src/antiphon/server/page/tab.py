"""One browser tab: an ordinary client of the server's host, which does what its user asks."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Hashable
from contextlib import aclosing
from itertools import count
from typing import TYPE_CHECKING, Any, Final, Self

from msgspec import UNSET

from antiphon import __version__
from antiphon.client.connect import connect
from antiphon.client.permissions import Permission
from antiphon.client.questions import Question
from antiphon.client.session import Session
from antiphon.protocol import v2
from antiphon.protocol.errors import (
    AUTH_REQUIRED,
    NOT_FOUND,
    REQUEST_CANCELLED,
    AntiphonError,
    RequestError,
)
from antiphon.protocol.model import JsonObject
from antiphon.racing import until_first
from antiphon.render.html.transcript import Transcript, stoppable, topic_of
from antiphon.rpc.tasks import Tasks
from antiphon.server.page import actions
from antiphon.server.page.asks import Ask
from antiphon.session import Subagent, Terminal

if TYPE_CHECKING:
    from antiphon.server.access import Access, Visitor

_MAX_OPEN: Final = 8  # sessions
_MAX_NOTICES: Final = 3
_MAX_UNDER_WAY: Final = 128  # actions


class Tab:
    """Use `async with`. Whatever changes, the tab itself is among the topics in `touched`."""

    def __init__(self, access: Access, visitor: Visitor, session_id: str | None) -> None:
        self.controls = not visitor.watch_only
        self.root = access.root
        self.wanted = session_id
        """The session in the page's address."""
        self.opening = bool(session_id)
        self.opened: dict[str, tuple[Session, Transcript]] = {}
        self.listing = v2.ListSessionsResponse([])
        self.cursors: list[str] = []  # those that led to `listing`
        self.asks: dict[str, Ask] = {}
        self.held: dict[str, actions.Prompt] = {}
        self.notices: dict[str, v2.Notice] = {}
        self.needs_login = False
        self.configured = 0  # attempts, so that a refused one also redraws its control
        self.touched: set[Hashable] = {self}
        self.changed = asyncio.Event()
        self.presentable = asyncio.Event()
        """Until it is set, a page that reconnects is better off with what it shows already."""
        self.agent = connect(
            access.reach(visitor),
            v2=True,
            on_update=self._on_update,
            on_permission=self._on_ask,
            on_question=self._on_ask if self.controls else None,
            info=v2.Implementation("antiphon-page", __version__),
        )
        self._sessions: dict[str, Session] = {}  # subagents too
        self._news: JsonObject = {}
        self._numbers = count()
        self._tasks = Tasks()
        self._resuming = asyncio.Lock()
        self._crowded = asyncio.Event()

    async def __aenter__(self) -> Self:
        await self.agent.__aenter__()
        self._tasks.spawn(self._start())
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            await self.agent.__aexit__()  # first, or held prompts would be withdrawn
        finally:
            await self._tasks.close()

    async def finished(self) -> None:
        """Wait until the page should connect afresh. Only that leaves the sessions it has seen."""
        await until_first(self._crowded.wait(), self.agent.wait_closed())

    def take_news(self) -> JsonObject:
        """Return what the script must know beside the HTML."""
        news, self._news = self._news, {}
        return news

    def act(self, action: actions.Request) -> None:
        """The host decides what a visitor may do, as it does for any client."""
        if len(self._tasks) < _MAX_UNDER_WAY:
            self._tasks.spawn(self._attempt(action))
        else:
            self._failed(action, AntiphonError(f"Over {_MAX_UNDER_WAY} requests are under way"))

    async def _start(self) -> None:
        await self._attempt(actions.List())
        await self._attempt(actions.Open(self.wanted))
        self.presentable.set()

    async def _attempt(self, action: actions.Request) -> None:
        try:
            await self._perform(action)
        except AntiphonError as error:
            self._failed(action, error)
        self._touch()

    async def _perform(self, action: actions.Request) -> None:
        match action:
            case actions.Open(session_id):
                await self._open(session_id)
            case actions.List(turn):
                await self._list(turn)
            case actions.New(values):
                folder = os.path.join(self.root, *values.get("folder", ()))
                self.wanted = self._adopt(await self.agent.new_session(folder)).id
                self._news["created"] = self.wanted
                self.cursors.clear()
                await self._list()
            case actions.Prompt():
                await self._prompt(action)
            case actions.Stop(session_id, index) if session_id in self._sessions:
                await self._stop(self._sessions[session_id], index)
            case actions.Configure(session_id, option, value):
                try:
                    await (await self._resumed(session_id)).set_config(option, value)
                finally:
                    self.configured += 1
            case actions.Answer(ask_id, choice, values) if ask_id in self.asks:
                self.asks[ask_id].choose(choice, values)
            case actions.Login(method_id):
                await self.agent.login(method_id)
                self.needs_login = False
                await self._start()
            case actions.Dismiss(number):
                self.notices.pop(number, None)

    def _failed(self, action: actions.Request, error: AntiphonError) -> None:
        if isinstance(error, ConnectionError):
            return  # the page reconnects, and sends its prompts again
        if isinstance(action, actions.Prompt):
            self._news.setdefault("settled", {})[action.key] = False
        code = error.code if isinstance(error, RequestError) else None
        if code == AUTH_REQUIRED and not isinstance(action, actions.Login):
            self.needs_login = True
        elif code != REQUEST_CANCELLED:
            self._notify(v2.Notice("error", str(error)))

    async def _open(self, session_id: str | None) -> None:
        self.wanted, self.opening = session_id, True
        self._touch()
        try:
            if session_id and session_id not in self.opened and len(self.opened) >= _MAX_OPEN:
                self._crowded.set()
            elif session_id:
                await self._resumed(session_id)
        finally:
            self.opening &= self.wanted != session_id or self._crowded.is_set()

    async def _resumed(self, session_id: str) -> Session:
        async with self._resuming:
            if session_id in self.opened:
                return self.opened[session_id][0]
            info = await self._find(session_id) or v2.SessionInfo(session_id, self.root)
            folders = info.additional_directories or ()
            return self._adopt(
                await self.agent.resume_session(
                    session_id, info.cwd, additional_directories=folders
                )
            )

    async def _find(self, session_id: str) -> v2.SessionInfo | None:
        for info in self.listing.sessions:
            if info.session_id == session_id:
                return info
        async with aclosing(self.agent.list_sessions()) as listed:
            async for info in listed:
                if info.session_id == session_id:
                    return info
        return None

    def _keep(self, session: Session) -> None:
        self._sessions[session.id] = session
        session._view.stand_down()  # a tab reads the state, so updates need not queue up for it

    def _adopt(self, session: Session) -> Session:
        self._keep(session)
        transcript = Transcript(lambda i: self._sessions[i].state, session.cwd, self.controls)
        self.opened[session.id] = session, transcript
        return session

    async def _list(self, turn: str = "") -> None:
        cursors = self.cursors[:-1] if turn == "newer" else self.cursors.copy()
        if turn == "older" and isinstance(self.listing.next_cursor, str):
            cursors.append(self.listing.next_cursor)
        request = v2.ListSessionsRequest(cursor=cursors[-1] if cursors else UNSET)
        were_listed = self.opened.keys() & {info.session_id for info in self.listing.sessions}
        self.listing, self.cursors = await self.agent.request(v2.SESSION_LIST, request), cursors
        for session_id in were_listed:  # ACP has no word for a deletion
            if not await self._find(session_id):
                self.opened.pop(session_id, None)
                self._notify(v2.Notice("info", "A session that was open here has been deleted"))

    async def _prompt(self, prompt: actions.Prompt) -> None:
        """Wait only until it is in the conversation. What follows is seen in the state."""
        request = v2.PromptRequest(prompt.session, [v2.TextContent(prompt.text)], prompt.key)
        self.held[prompt.key] = prompt
        self.needs_login = False  # until the agent says so again
        self._touch()
        try:
            await self._resumed(prompt.session)
            try:
                await self.agent.request(v2.SESSION_PROMPT, request)
            except RequestError as error:
                if error.code != NOT_FOUND:
                    raise
                self.opened.pop(prompt.session, None)  # another client has closed it
                await self._resumed(prompt.session)
                await self.agent.request(v2.SESSION_PROMPT, request)
        finally:
            self.held.pop(prompt.key, None)
        self._news.setdefault("settled", {})[prompt.key] = True
        self._tasks.spawn(self._attempt(actions.List()))

    async def _stop(self, session: Session, index: str | None) -> None:
        if index is None:
            await session.cancel()
            return
        item = next((item for item in session.state.timeline if str(item.index) == index), None)
        if not item or not stoppable(item):
            return
        if isinstance(item, Subagent):
            await self._sessions[item.id].cancel()
        elif isinstance(item, Terminal):
            await session.cancel_terminal(item.id)
        else:
            await session.cancel_tool_call(item.id)

    def _on_update(self, session: Session, update: v2.SessionUpdate) -> None:
        self.touched.update((self, session.id, topic_of(session.id, update)))
        self.changed.set()
        if type(update) is v2.Notice:
            self._notify(update)
        elif type(update) is v2.SubagentUpdate:
            self._sessions.setdefault(update.session_id, session)  # if it names no child (SUB-2)
            if child := session.children.get(update.session_id):
                self._keep(child)
        elif type(update) is v2.StateUpdate and update.error and not self.opening:
            self.needs_login |= update.error.code == AUTH_REQUIRED

    async def _on_ask(self, asked: Permission | Question) -> Any:
        """Cancelled when another client answers first."""
        ask = Ask(asked)
        self.asks[ask.id] = ask
        if not asked.session:  # it may be what keeps the session from opening
            self.presentable.set()
        self._touch()
        try:
            return await ask.answer
        finally:
            del self.asks[ask.id]
            self._touch()

    def _notify(self, notice: v2.Notice) -> None:
        others = [entry for entry in self.notices.items() if entry[1] != notice]
        self.notices = dict([*others, (str(next(self._numbers)), notice)][-_MAX_NOTICES:])
        self._touch()

    def _touch(self) -> None:
        self.touched.add(self)
        self.changed.set()
