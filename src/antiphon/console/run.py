"""`antiphon run`: one prompt, from starting the agent to the end of its work."""

from __future__ import annotations

import asyncio
import os
import sys
from collections.abc import Iterator
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from antiphon.client.connect import connect
from antiphon.client.connection import Connection
from antiphon.client.prompt import Prompt, PromptResult
from antiphon.client.session import Session
from antiphon.console.agent_stderr import explanation_of
from antiphon.console.output import print_json, print_update, remark
from antiphon.console.starting import start
from antiphon.console.watcher import Watcher
from antiphon.protocol import v2
from antiphon.protocol.errors import AUTH_REQUIRED, AntiphonError, RequestError
from antiphon.session.export import export_state

if TYPE_CHECKING:
    from antiphon.render import Screen


@dataclass
class Run:
    agent: Any  # whatever `connect` takes
    content: list[str | Path]  # the prompt's text, and the files that go with it
    output: Literal["text", "json", "jsonl"]
    allowed: list[str]
    resume: str | None
    login: str | None
    cwd: Path | None
    timeout: float | None
    offer_v2: bool | None

    async def perform(self) -> bool:
        """Return whether the turn ended normally. Cancelling this cancels the turn first."""
        self._loop = asyncio.get_running_loop()
        self._deadline = self.timeout and self._loop.time() + self.timeout
        self._screen = self._make_screen() if self.output == "text" else None
        self._showing = self.output != "json" and not self.resume  # history is no news
        self._sent: Prompt | None = None
        self._write_error: OSError | None = None
        self._flush_due = False
        watcher = Watcher(self._screen, self.allowed)
        agent = connect(
            self.agent,
            v2=self.offer_v2,
            on_permission=watcher.on_permission,
            on_question=watcher.on_question if watcher.has_user else None,
            on_update=self._on_update,
            terminal_login=watcher.has_user,
        )
        async with AsyncExitStack() as stack:
            try:
                session = await self._open(stack, agent)
                return await self._converse(agent, session)
            except RequestError as error:
                if error.code == AUTH_REQUIRED and not self.login:
                    raise AntiphonError(_login_advice(agent, error.message)) from None
                raise

    def _make_screen(self) -> Screen:
        from antiphon.render import Screen, Transcript, make_console

        cwd = os.path.abspath(self.cwd or ".")
        return Screen(Transcript(make_console(), cwd=cwd, prompts=False))

    async def _open(self, stack: AsyncExitStack, agent: Connection) -> Session:
        try:
            async with asyncio.timeout_at(self._deadline):
                await start(agent, stack, is_command=isinstance(self.agent, list))
                if self.login:
                    await agent.login(self.login)
                if self.resume:
                    replay = self.output == "json"  # the only output that holds the history
                    return await agent.resume_session(self.resume, self.cwd, replay=replay)
                return await agent.new_session(self.cwd or ".")
        except TimeoutError:
            raise AntiphonError(f"The agent opened no session within {self.timeout:g} s") from None

    async def _converse(self, agent: Connection, session: Session) -> bool:
        self._showing = self.output != "json"
        prompt = self._sent = session.prompt(*_blocks(self.content, agent))
        interrupt: asyncio.CancelledError | None = None
        in_time = False
        async with self._screen or AsyncExitStack():
            try:
                async with asyncio.timeout_at(self._deadline):
                    await prompt
                in_time = True
            except TimeoutError:
                pass
            except asyncio.CancelledError as cancellation:
                interrupt = cancellation
            try:
                result = await prompt.cancel()
            except AntiphonError as error:
                if not interrupt:
                    raise
                remark(f"antiphon: {error}")
                raise interrupt from None
            finally:
                self._showing = False
        if self._write_error:
            raise self._write_error
        self._report(agent, session, result)
        if interrupt:
            raise interrupt
        if not in_time:
            raise AntiphonError(
                f"The turn did not end within {self.timeout:g} s, so it was cancelled"
            )
        if result.error and result.error.code == AUTH_REQUIRED:
            raise RequestError.auth_required(result.error.message)
        return result.stop_reason == "end_turn"

    def _report(self, agent: Connection, session: Session, result: PromptResult) -> None:
        if self.output == "json":
            print_json(
                {
                    "sessionId": session.id,
                    "protocolVersion": agent.protocol_version,
                    "stopReason": result.stop_reason,
                    "text": result.text,
                    "state": export_state(session.state),
                }
            )
        sys.stdout.flush()
        if explanation := explanation_of(result.error, agent):
            remark(explanation)
        if self.output != "json" and sys.stderr.isatty():
            remark(f"\nTo go on with this session: --resume {session.id}")

    def _on_update(self, session: Session, update: v2.SessionUpdate) -> None:
        if not self._showing:
            return
        try:
            if self._screen:
                self._screen.transcript.show(session.id, update)
                return
            print_update(update, session.id if session.parent else None)
        except OSError as error:
            self._give_up(error)
        if not self._flush_due:  # once for each read from the agent
            self._flush_due = True
            self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        self._flush_due = False
        try:
            sys.stdout.flush()
        except OSError as error:
            self._give_up(error)

    def _give_up(self, error: OSError) -> None:
        """Nobody reads the output any more, so the agent should not go on unseen."""
        self._showing, self._write_error = False, error
        if self._sent:
            self._sent.cancel()


def _blocks(content: list[str | Path], agent: Connection) -> Iterator[str | v2.ContentBlock]:
    for part in content:
        if isinstance(part, str):
            yield part
        else:
            from antiphon.console.attachments import attachment

            yield attachment(part, agent.capabilities)


def _login_advice(agent: Connection, reason: str) -> str:
    known = [m for m in agent.auth_methods if not isinstance(m, v2.UnknownAuthMethod)]
    ways = " or ".join(f"--login {method.method_id} ({method.name})" for method in known)
    advice = f"Try {ways}." if ways else "Log in with its own command, then try again."
    return f"{agent.info.name} needs a login: {reason.rstrip('.')}. {advice}"
