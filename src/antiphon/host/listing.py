"""Pages of `session/list`."""

from __future__ import annotations

import base64
import os
from datetime import UTC, datetime

import msgspec

from antiphon.host.validation import check_absolute, invalid
from antiphon.protocol import v2
from antiphon.protocol.codec import encode
from antiphon.store.contract import SessionRecord, Store

PAGE_SIZE = 50


async def list_page(
    store: Store, user: str, request: v2.ListSessionsRequest
) -> v2.ListSessionsResponse:
    cwd = request.cwd if isinstance(request.cwd, str) else None
    check_absolute("cwd", [] if cwd is None else [cwd])
    records = await store.page(
        user=user,
        cwd=cwd and os.path.normpath(cwd),
        before=_position(request.cursor) if isinstance(request.cursor, str) else None,
        limit=PAGE_SIZE + 1,
    )
    page = v2.ListSessionsResponse([session_info(record) for record in records[:PAGE_SIZE]])
    if len(records) > PAGE_SIZE:
        last = records[PAGE_SIZE - 1]
        page.next_cursor = base64.urlsafe_b64encode(encode([last.updated_at, last.id])).decode()
    return page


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
