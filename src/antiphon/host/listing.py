"""Pages of `session/list`."""

from __future__ import annotations

import base64
import os
from datetime import UTC, datetime

import msgspec

from antiphon.host.backend import Archive, Caller
from antiphon.host.validation import check_absolute, invalid
from antiphon.protocol import v2
from antiphon.protocol.codec import encode
from antiphon.store.contract import SessionRecord, Store

PAGE_SIZE = 50


async def list_page(
    store: Store, archive: Archive | None, caller: Caller, request: v2.ListSessionsRequest
) -> v2.ListSessionsResponse:
    cwd = request.cwd if isinstance(request.cwd, str) else None
    check_absolute("cwd", [] if cwd is None else [cwd])
    before = _position(request.cursor) if isinstance(request.cursor, str) else None
    records = await store.page(
        user=caller.user, cwd=cwd and os.path.normpath(cwd), before=before, limit=PAGE_SIZE + 1
    )
    found = {(record.updated_at, record.id): session_info(record) for record in records}
    if archive:
        unseen = await archive.unseen(caller, request)
        found |= {(_last_used(info), info.session_id): info for info in unseen}
    positions = sorted((at for at in found if before is None or at < before), reverse=True)
    page = v2.ListSessionsResponse([found[position] for position in positions[:PAGE_SIZE]])
    if len(positions) > PAGE_SIZE:
        page.next_cursor = base64.urlsafe_b64encode(encode(positions[PAGE_SIZE - 1])).decode()
    return page


def _last_used(info: v2.SessionInfo) -> float:
    try:
        return datetime.fromisoformat(info.updated_at or "").timestamp()
    except (ValueError, OverflowError):
        return 0.0


def _position(cursor: str) -> tuple[float, str]:
    try:
        return msgspec.json.decode(base64.urlsafe_b64decode(cursor), type=tuple[float, str])
    except ValueError:
        raise invalid("cursor: not one that this agent gave out") from None


def session_info(record: SessionRecord) -> v2.SessionInfo:
    updated_at = datetime.fromtimestamp(record.updated_at, UTC).isoformat(timespec="milliseconds")
    return v2.SessionInfo(
        record.id,
        record.cwd,
        record.additional_directories or msgspec.UNSET,
        record.title or msgspec.UNSET,
        updated_at.replace("+00:00", "Z"),
    )
