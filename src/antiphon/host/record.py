"""How a session's record, which is all that the list shows, follows the session. No I/O."""

from __future__ import annotations

from msgspec import structs

from antiphon.session.setup import Setup
from antiphon.session.state import SessionState
from antiphon.store.contract import SessionRecord

_TITLE_LENGTH = 80


def with_setup(record: SessionRecord, setup: Setup) -> SessionRecord:
    """Roots are a complete list each time (RES-1), while a system prompt is kept (SYS-1)."""
    return structs.replace(
        record,
        additional_directories=setup.additional_directories or [],
        system_prompt=setup.system_prompt or record.system_prompt,
    )


def titled(record: SessionRecord, root: SessionState) -> SessionRecord:
    """Without a title, the first prompt's opening words stand in, until it is redacted."""
    if (title := root.info.title) is None:
        if record.title and not root.erased:
            return record
        first = next(iter(root.user_messages.values()), None)
        title = (first and first.text.lstrip()[:_TITLE_LENGTH].partition("\n")[0]) or None
    return record if title == record.title else structs.replace(record, title=title)
