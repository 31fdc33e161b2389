"""What one client may do. A local client may do anything; a server gives each visitor less."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from typing import Any, Final, NamedTuple

from msgspec import UNSET, structs

from antiphon.protocol import editor_files, v2
from antiphon.protocol.codec import to_json
from antiphon.protocol.errors import INVALID_REQUEST, RequestError
from antiphon.store.contract import SessionRecord

_WATCHING: Final = {"initialize", "session/list", "session/resume", "session/close"}


class Guard(NamedTuple):
    root: str | None = None
    """For a remote client, the folder that holds all folders of its sessions."""
    watch_only: bool = False
    stdio_mcp: bool = True
    max_sessions: int = sys.maxsize
    """It gets no further session into memory while the host has this many there."""

    def capabilities(self, claimed: v2.ClientCapabilities) -> v2.ClientCapabilities:
        return claimed if self.root is None else remote_capabilities(claimed)

    def check(self, method: str, params: Any) -> None:
        """Raise a `RequestError` unless the client may make this request."""
        if self.watch_only and method not in _WATCHING:
            raise RequestError(INVALID_REQUEST, "Invalid request: this client may only watch")
        if not isinstance(params, (v2.NewSessionRequest, v2.ResumeSessionRequest)):
            return
        if self.watch_only:  # watching sets nothing up
            params.additional_directories = params.mcp_servers = params.system_prompt = UNSET
            params.meta = UNSET
        if not self._holds([params.cwd]):
            raise RequestError.invalid_params(f"cwd: expected a folder within {self.root}")
        is_new = isinstance(params, v2.NewSessionRequest)  # an old one's history is still of use
        if self.root is not None and is_new and not os.path.isdir(params.cwd):
            raise RequestError.invalid_params(f"cwd: the server has no folder {params.cwd[:200]!r}")
        if not self._holds(params.additional_directories or ()):
            problem = f"additionalDirectories: expected folders within {self.root}"
            raise RequestError.invalid_params(problem)
        # Whatever its type says: to a v1 agent, any server with a command is a stdio one.
        if not self.stdio_mcp and any("command" in to_json(s) for s in params.mcp_servers or ()):
            raise RequestError.invalid_params("mcpServers: this server starts no stdio servers")

    def shows(self, session: SessionRecord | v2.SessionInfo) -> bool:
        """Whether a session exists for the client. The store may hold others, made locally."""
        return self._holds([session.cwd, *(session.additional_directories or ())])

    def _holds(self, folders: Iterable[str]) -> bool:
        if self.root is None:
            return True
        from antiphon.roots import confine  # pathlib is slow to import, and stdio never needs it

        try:
            for folder in folders:
                confine(folder, [self.root])
                confine(os.path.normpath(folder), [self.root])  # `link/..` reads two ways
        except (OSError, ValueError, RuntimeError):  # outside, a null byte, or a loop of links
            return False
        return True


LOCAL: Final = Guard()


def remote_capabilities(claimed: v2.ClientCapabilities) -> v2.ClientCapabilities:
    """Leave out what only works on the agent's machine: a terminal login and editor files."""
    meta = {k: v for k, v in (claimed.meta or {}).items() if k != editor_files.CAPABILITY}
    return structs.replace(claimed, auth=UNSET, meta=meta or UNSET)
