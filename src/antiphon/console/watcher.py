"""The user's side of a connection: shows what an agent does, and decides what it may do."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from typing import TYPE_CHECKING, Any, TypeAlias

from antiphon.client.permissions import Decision, Permission, Policy, allow, allow_all
from antiphon.console.output import remark
from antiphon.protocol.errors import InvalidValue
from antiphon.rpc.extensions import settled

if TYPE_CHECKING:
    from antiphon.client.questions import Answer, Question
    from antiphon.console.asking import ReadLine
    from antiphon.render import Screen

Keyboard: TypeAlias = "Callable[[], AbstractAsyncContextManager[ReadLine]]"
"""Takes the keyboard for the answers to one question."""


class Watcher:
    """Allows the tool kinds in `allowed`, or `all`. Asks about the rest if there is a user."""

    def __init__(
        self, screen: Screen | None, allowed: list[str], keyboard: Keyboard | None = None
    ) -> None:
        self.has_user = bool(keyboard or (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()))
        self._screen = screen
        self._keyboard = keyboard
        self._one_at_a_time = asyncio.Lock()
        kinds: list[Any] = [kind for kind in allowed if kind != "all"]
        try:
            by_kind = allow(*kinds, otherwise=self._ask if self.has_user else self._refuse)
        except InvalidValue as error:
            raise InvalidValue(error.problem.partition(";")[0] + ", all", "--allow") from None
        self._policy: Policy = allow_all if "all" in allowed else by_kind

    async def on_permission(self, permission: Permission) -> Decision:
        async with self._one_at_a_time:
            if not self._screen:
                return await self._decide(permission)
            transcript, request = self._screen.transcript, permission.request
            transcript.ask(request)
            try:
                decision = await self._decide(permission)
            except asyncio.CancelledError:
                transcript.withdraw(request)
                raise
            transcript.answer(request, permission.option_for(decision))
            return decision

    async def on_question(self, question: Question) -> Answer:
        from antiphon.console.asking import answer

        async with self._one_at_a_time, self._attention() as read:
            return await answer(question, read)

    async def pick(
        self, title: str, labels: dict[str, str], otherwise: str, keyboard: Keyboard
    ) -> str:
        """Let the user choose from a list that they asked for, between the agent's questions."""
        from antiphon.console.asking import pick

        async with self._one_at_a_time, self._attention(keyboard) as read:
            return await pick(title, labels, otherwise, read)

    @asynccontextmanager
    async def _attention(self, keyboard: Keyboard | None = None) -> AsyncIterator[ReadLine]:
        """Hold the screen still, and read the user's answers."""
        from antiphon.console.keyboard import plain_keyboard

        async with (keyboard or self._keyboard or plain_keyboard)() as read:
            with self._screen.paused() if self._screen else nullcontext():
                yield read

    async def _decide(self, permission: Permission) -> Decision:
        decision: Decision = await settled(self._policy(permission))
        return decision

    async def _ask(self, permission: Permission) -> Decision:
        from antiphon.console.asking import choose
        from antiphon.console.policy import draw_on_stderr

        async with self._attention() as read:
            if not (self._screen and sys.stdout.isatty()):
                draw_on_stderr(permission)
            return await choose(permission.options, read)

    def _refuse(self, permission: Permission) -> bool:
        if self._screen:
            self._screen.transcript.flush()
        flag = f"--allow {permission.kind or 'all'}"
        remark(f"Refused {permission.title!r}: there is no terminal to ask on. {flag} permits it.")
        return False
