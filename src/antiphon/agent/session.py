"""A session as an agent's author sees it."""

from __future__ import annotations

import asyncio
import errno
import os
from typing import TYPE_CHECKING, Any

import msgspec

from antiphon.agent import config
from antiphon.agent.scope import Scope
from antiphon.agent.voice import Voice
from antiphon.host.backend import Caller
from antiphon.protocol import editor_files, v2
from antiphon.protocol.codec import checked
from antiphon.protocol.errors import NOT_FOUND, RequestError
from antiphon.protocol.model import JsonObject
from antiphon.session.setup import Setup

if TYPE_CHECKING:
    from pathlib import Path

    from antiphon.agent.turn import Handler


class AgentSession(Voice):
    """It lasts from `on_open` to `on_close`, and can speak at any time, also between turns."""

    def __init__(self, scope: Scope, caller: Caller, setup: Setup) -> None:
        super().__init__(scope)
        self._worker = scope.lane.worker
        self._journal = scope.hosted.journal
        self.id = scope.lane.id
        self.user = caller.user
        self.data: JsonObject = msgspec.json.decode(self._journal.data or "{}")
        """Your own JSON, such as a model's messages. It is stored as each turn ends."""
        self.locals: dict[Any, Any] = {}
        """Your own objects, such as connections. They last while the session is open."""
        self._set_up(caller, setup)

    def _set_up(self, caller: Caller, setup: Setup) -> None:
        self.client = caller.info
        self.mcp_servers = list(setup.mcp_servers or ())
        self.additional_directories = list(setup.additional_directories or ())
        self.system_prompt = setup.system_prompt or self._journal.record.system_prompt

    @property
    def cwd(self) -> Path:
        """The session's folder."""
        from pathlib import Path

        return Path(self._journal.record.cwd)

    @property
    def config(self) -> dict[str, str | bool]:
        """The current value of each config option."""
        return self.state.config

    async def set_config(self, config_id: str, value: str | bool) -> None:
        """Change a config option, and tell the clients."""
        options = config.with_value(self._scope.lane.options, config_id, value)
        await self.send(v2.ConfigOptionUpdate(options))

    async def set_title(self, title: str) -> None:
        """Name the session, unless its user already has (TITLE-2)."""
        if not self._journal.record.title_is_users:
            await self._scope.send(checked(v2.SessionInfoUpdate(title)))

    async def save(self) -> None:
        """Store `data`, and all that was said so far, without waiting for a turn to end."""
        await self._worker.save()

    def start_turn(self, handler: Handler) -> None:
        """Run `handler` as foreground work with no prompt, after the turns already waiting."""
        self._scope.raise_if_abandoned()
        self._worker.turns.start(handler)

    def resolve(self, path: str | os.PathLike[str]) -> Path:
        """Return `path` as an absolute one. Raise `PermissionError` if it leaves the roots."""
        from antiphon.roots import confine

        return confine(path, [self.cwd, *self.additional_directories])

    async def read_text(self, path: str | os.PathLike[str]) -> str:
        """Read a file within the roots: the editor's buffer where it offers that, else the disk."""
        target = self.resolve(path)
        if not self._editor_offers(editor_files.READ_TEXT_FILE):
            return (await asyncio.to_thread(target.read_bytes)).decode()
        return str((await self._ask_editor(editor_files.READ_TEXT_FILE, target))["content"])

    async def write_text(self, path: str | os.PathLike[str], text: str) -> None:
        """Write a file within the roots: through the editor where it offers that, else to disk."""
        target = self.resolve(path)
        if self._editor_offers(editor_files.WRITE_TEXT_FILE):
            await self._ask_editor(editor_files.WRITE_TEXT_FILE, target, content=text)
        else:
            data = text.encode()  # first: text that cannot be encoded must not empty the file
            target.parent.mkdir(parents=True, exist_ok=True)
            await asyncio.to_thread(target.write_bytes, data)

    def _editor_offers(self, method: str) -> bool:
        callers = self._scope.hosted.audience.callers
        return any(editor_files.offers(caller.capabilities, method) for caller in callers)

    async def _ask_editor(self, method: str, path: Path, **more: str) -> Any:
        try:
            return await self.request(method, {"sessionId": self.id, "path": str(path), **more})
        except RequestError as error:
            if error.code == NOT_FOUND:
                raise FileNotFoundError(errno.ENOENT, error.message, str(path)) from error
            raise
