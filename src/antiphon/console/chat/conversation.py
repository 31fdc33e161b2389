"""One chat, from starting the agent until the user leaves."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack, redirect_stderr, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from prompt_toolkit.application import in_terminal
from prompt_toolkit.completion import ThreadedCompleter

from antiphon.client.connect import connect
from antiphon.client.permissions import Decision, Permission
from antiphon.client.prompt import Prompt
from antiphon.client.session import Session
from antiphon.console.agent_stderr import explanation_of
from antiphon.console.attachments import attachment
from antiphon.console.chat import commands, settings
from antiphon.console.chat.completion import ChatCompleter, mentioned_files
from antiphon.console.chat.editor import Editor
from antiphon.console.output import remark
from antiphon.console.starting import start
from antiphon.console.watcher import Watcher
from antiphon.protocol import v2
from antiphon.protocol.errors import (
    AUTH_REQUIRED,
    AntiphonError,
    ConnectionClosed,
    NotSupported,
    RequestError,
)
from antiphon.racing import until_first
from antiphon.render import Screen, Transcript, make_console
from antiphon.render.layout import line, one_line
from antiphon.rpc.tasks import Tasks
from antiphon.session import SessionState

T = TypeVar("T")


class Chat:
    def __init__(
        self, target: list[str] | str, allowed: list[str], cwd: Path | None, offer_v2: bool | None
    ) -> None:
        self.leaving = False
        self._target, self._allowed, self._offer_v2 = target, allowed, offer_v2
        self._is_served = isinstance(target, str)
        self._cwd = cwd
        self.listed_folder = cwd if self._is_served else cwd or Path()
        self._session: Session | None = None
        self._left: set[str] = set()  # sessions that a server still tells us about
        self._prompts: list[Prompt] = []
        self._interrupted = asyncio.Event()  # stops a command of ours
        self._in_command = False
        self._tasks = Tasks()

    async def perform(self, resume: str | None, login: str | None, *, pick: bool) -> None:
        completer = ChatCompleter(lambda: self._folder, partial(commands.next_words, self))
        threaded = ThreadedCompleter(completer)  # a folder may be huge, or far
        self._editor = Editor(threaded, self._status, self._interrupt)
        self._screen = Screen(Transcript(self._editor.console, cwd=self._folder), self._editor.draw)
        self._watcher = Watcher(self._screen, self._allowed, self._editor.question)
        self.agent = connect(
            self._target,
            v2=self._offer_v2,
            on_permission=self._on_permission,
            on_question=self._watcher.on_question,
            on_update=self._on_update,
            terminal_login=True,
        )
        # The editor runs inside the connection, so that a failure to start is one plain line.
        async with AsyncExitStack() as stack:
            with make_console().status(line(("Reaching the agent", "dim")), spinner_style="cyan"):
                await start(self.agent, stack, is_command=not self._is_served)
            self._introduce()
            try:
                with redirect_stderr(self._editor.console.file):
                    async with self._screen:
                        await until_first(self._editor.run(), self._converse(resume, login, pick))
            finally:
                await self._tasks.close(0)
                if self._session and self.state.user_messages:
                    remark(f"\nTo go on with this session: --resume {self.session_id}")

    @property
    def session(self) -> Session:
        if not self._session:
            raise NotSupported("No session is open. Try /new, /resume or /login.")
        return self._session

    @property
    def session_id(self) -> str | None:
        return self._session.id if self._session else None

    @property
    def state(self) -> SessionState:
        return self._session.state if self._session else SessionState()

    def tell(self, text: str, style: str = "dim") -> None:
        self._screen.transcript.add(line((text, style)))

    async def pick(self, title: str, labels: dict[str, str], otherwise: str = "go back") -> str:
        """Return the key of the label that the user picks, or an empty string."""
        keyboard = partial(self._editor.question, expected=True)
        return await self._watcher.pick(title, labels, otherwise, keyboard)

    async def open(self, session_id: str | None) -> None:
        """Turn to a stored session, or to a new one."""
        old = self._session
        if session_id and session_id == self.session_id:
            return
        if self._working and not self._is_served:
            raise NotSupported("The agent is still working. Ctrl-C cancels that.")
        self._screen.transcript.finish()
        self._left.discard(session_id or "")
        await self._logged_in(partial(self._set_up, session_id))
        self._prompts = []
        if old:
            self._left.add(old.id)
            self._screen.transcript.forget(old.id)
            if not self._is_served:  # a served session goes on without us
                with suppress(RequestError, NotSupported):
                    await old.close()

    async def log_in(self, method_id: str = "") -> bool:
        """Return whether the user went through with it."""
        methods = {
            each.method_id: each
            for each in self.agent.auth_methods
            if not isinstance(each, v2.UnknownAuthMethod)
        }
        if not methods:
            raise NotSupported("This agent offers no login here. Log in with its own command.")
        labels = {key: method.name for key, method in methods.items()}
        if not (method_id := method_id or await self.pick("Log in", labels)):
            return False
        if isinstance(methods.get(method_id), v2.TerminalLogin):
            with self._screen.paused():
                async with in_terminal():
                    await self.agent.login(method_id)
            if old := self._session:  # the agent was restarted
                self._session = None
                await self._set_up(old.id if old.state.user_messages else None)
        else:
            await self.agent.login(method_id)
        self.tell("Logged in.")
        return True

    async def _converse(self, resume: str | None, login: str | None, pick: bool) -> None:
        await self._begin(resume, login, pick)
        while not self.leaving:
            await until_first(self._take_input(), self._raise_when_closed())
            await self._attempt(self._obey(self._typed))

    def _introduce(self) -> None:
        info = self.agent.info
        about = f"  ACP v{self.agent.protocol_version} · / for commands, @ for files, Ctrl-D leaves"
        self._screen.transcript.add(line((info.title or info.name, "bold"), (about, "dim")))
        self._screen.transcript.flush()  # now, since tmux keeps what is erased from the top row

    async def _begin(self, resume: str | None, login: str | None, pick: bool) -> None:
        if login:
            await self.log_in(login)
        if pick and not resume:
            with suppress(NotSupported):
                resume = await self._logged_in(lambda: commands.pick_session(self, "start anew"))
        await self.open(resume or None)

    async def _take_input(self) -> None:
        self._typed = await self._editor.sent.get()

    async def _raise_when_closed(self) -> None:
        raise await self.agent.wait_closed()

    async def _attempt(self, work: Coroutine[Any, Any, None]) -> None:
        """Do what the user asked, until Ctrl-C. A failure is shown, and the chat goes on."""
        self._interrupted.clear()
        self._in_command = True
        try:
            await until_first(work, self._interrupted.wait())
        except ConnectionClosed:
            raise
        except (AntiphonError, OSError) as error:
            self._complain(error)
        finally:
            self._in_command = False

    async def _obey(self, text: str) -> None:
        word, *argument = text.split(maxsplit=1)
        if command := commands.find(self, word):
            await command(self, "".join(argument))
            return
        try:
            files = mentioned_files(text, self._folder)
            attached = [attachment(path, self.agent.capabilities) for path in files]
            prompt = self.session.prompt(text, *attached)
        except AntiphonError:
            self._editor.restore(text)
            raise
        self._prompts.append(prompt)
        self._tasks.spawn(self._see_through(prompt, text))

    async def _see_through(self, prompt: Prompt, text: str) -> None:
        try:
            result = await prompt
            if explanation := explanation_of(result.error, self.agent):
                self.tell(explanation)
            if result.error and result.error.code == AUTH_REQUIRED:
                self._advise_login()
        except ConnectionClosed:
            pass  # ends the chat
        except AntiphonError as error:
            self._complain(error)
        if prompt.message_id is None:  # refused, or cancelled while it was held
            self._editor.restore(text)
        self._prompts = [other for other in self._prompts if other is not prompt]

    async def _logged_in(self, action: Callable[[], Awaitable[T]]) -> T:
        """Do `action`. If the agent wants a login for that, offer one and try again."""
        while True:
            try:
                return await action()
            except RequestError as error:
                if error.code != AUTH_REQUIRED:
                    raise
                self.tell(error.message, "yellow")
                if not await self._try_login():
                    raise AntiphonError(f"{self.agent.info.name} needs a login.") from None

    async def _try_login(self) -> bool:
        while True:
            try:
                return await self.log_in()
            except RequestError as error:
                self.tell(str(error), "red")

    async def _set_up(self, session_id: str | None) -> None:
        transcript = self._screen.transcript
        if session_id:
            transcript.forget(session_id)
            self.tell(f"Session {session_id}")
            self._session = await self.agent.resume_session(session_id, self._cwd)
        else:
            folder = self._folder
            self._session = await self.agent.new_session(folder)
            self.tell(f"New session in {folder}")

    def _complain(self, error: Exception) -> None:
        self.tell(str(error), "red")
        if getattr(error, "code", None) == AUTH_REQUIRED:
            self._advise_login()

    def _advise_login(self) -> None:
        self.tell(f"Type {'/' if commands.find(self, '/login') else '//'}login to log in.")

    def _interrupt(self) -> bool:
        if self._in_command:
            self._interrupted.set()
        elif self._working:
            self.session.cancel()
        elif not self._session:  # the agent has yet to open one
            self._editor.close()
        else:
            return False
        return True

    def _on_update(self, session: Session, update: v2.SessionUpdate) -> None:
        if not self._left or not self._was_left(session):
            self._screen.transcript.show(session.id, update)

    async def _on_permission(self, permission: Permission) -> Decision:
        if self._was_left(permission.session):
            self.tell(f"From the session that you left, {permission.session.id}:", "yellow")
        return await self._watcher.on_permission(permission)

    def _was_left(self, session: Session) -> bool:
        return self._was_left(session.parent) if session.parent else session.id in self._left

    @property
    def _working(self) -> bool:
        return self.state.busy or any(not prompt.done for prompt in self._prompts)

    @property
    def _folder(self) -> str:
        return self._session.cwd if self._session else os.path.abspath(self._cwd or ".")

    def _status(self) -> str:
        parts = settings.summary(self.state)
        held = sum(prompt.message_id is None and not prompt.done for prompt in self._prompts)
        if held and self.state.busy:
            parts.append(f"{held} waiting to be read")
        if self._working:
            parts.append("Ctrl-C cancels")
        name = self.agent.info.title or self.agent.info.name
        return one_line(" · ".join([name, *parts]))
