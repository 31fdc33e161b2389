"""The sessions that the agent keeps by itself, some of which were made without us."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Any, Final

from msgspec import UNSET, structs

from antiphon.host.backend import Caller
from antiphon.protocol import v2
from antiphon.protocol.call import Call
from antiphon.protocol.errors import AUTH_REQUIRED, INTERNAL_ERROR, ConnectionClosed, RequestError
from antiphon.relay.run import Run
from antiphon.rpc.tasks import outcome_of
from antiphon.store.contract import SessionRecord, Store

logger = logging.getLogger("antiphon.relay")

_MAX_PAGES: Final = 200
_PATIENCE: Final = 15.0


class AgentArchive:
    def __init__(self, store: Store, running: Callable[[Caller], Awaitable[Run]]) -> None:
        self._store = store
        self._running = running
        self._last: tuple[str | None, list[v2.SessionInfo]] | None = None

    async def unseen(self, caller: Caller, request: v2.ListSessionsRequest) -> list[v2.SessionInfo]:
        if not _owns_archive(caller):
            return []
        cwd = request.cwd or None
        if not (request.cursor and self._last and self._last[0] == cwd):
            try:
                self._last = cwd, await self._list(await self._running(caller), request)
            except (RequestError, ConnectionClosed) as error:
                if getattr(error, "code", None) == AUTH_REQUIRED:
                    raise
                logger.warning("The agent did not list its sessions: %r", str(error))
                return []
        return self._last[1]

    async def may_hold(self, caller: Caller, session_id: str) -> bool:
        if not _owns_archive(caller) or await self._store.get(session_id):
            return False
        if caller.guard.root is None:
            return True
        # Only the agent's list tells whether the session's folder is one that the caller may see.
        listed = await self.unseen(caller, v2.ListSessionsRequest())
        return any(s.session_id == session_id and caller.guard.shows(s) for s in listed)

    async def change(self, caller: Caller, call: Call, record: SessionRecord | None) -> Any:
        run = await self._running(caller)
        if record:
            await run.restore_name(record)
        return await _answer(run, call.method, call.params)

    async def _list(self, run: Run, asked: v2.ListSessionsRequest) -> list[v2.SessionInfo]:
        request = v2.ListSessionsRequest(asked.cwd or UNSET, meta=asked.meta)
        found: dict[str, v2.SessionInfo] = {}
        for _ in range(_MAX_PAGES):
            page = await _answer(run, v2.SESSION_LIST.name, request)
            found |= {info.session_id: info for info in page.sessions}
            if not isinstance(page.next_cursor, str) or page.next_cursor == request.cursor:
                break
            request = structs.replace(request, cursor=page.next_cursor)
        before = None
        while found and (
            records := await self._store.page(user=None, cwd=None, before=before, limit=1000)
        ):
            for record in records:
                found.pop(record.id, None)
                found.pop(record.upstream_id or record.id, None)
            before = records[-1].updated_at, records[-1].id
        return [info for key, info in found.items() if key not in run.names.ours]


async def _answer(run: Run, method: str, params: Any) -> Any:
    """Our own sessions stay within reach, and the bridge can end, though the agent hangs."""
    try:
        async with asyncio.timeout(_PATIENCE):
            return await outcome_of(run.send, method, params)
    except TimeoutError:
        raise RequestError(INTERNAL_ERROR, f"The agent did not answer {method}") from None


def _owns_archive(caller: Caller) -> bool:
    """Every user's agent reads the same disk, and what it finds there is the operator's."""
    return not caller.user and not caller.guard.watch_only
