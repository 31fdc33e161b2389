"""What the agent says while it resumes a session, and the little of that which is news."""

from __future__ import annotations

from collections.abc import Iterator

from antiphon.protocol import v2
from antiphon.session import Message, SessionState, catch_up
from antiphon.session.catch_up import catch_up_details, catch_up_item
from antiphon.session.items import Extension, kind_of
from antiphon.session.tree import SessionTree

Opened = v2.NewSessionResponse | v2.ResumeSessionResponse


def news(ours: SessionTree, told: SessionTree, response: Opened) -> list[v2.SessionNotification]:
    """Return the updates that add to `ours` what was `told`, and never repeat its history."""
    root = told.root
    root.config_options = response.config_options or root.config_options
    # An agent may announce its commands only after the response, and until then ours stand.
    root.commands = response.available_commands or root.commands or ours.root.commands
    root.info.title = root.title or ours.root.title
    importing = root.timeline and not ours.root.timeline
    return list(told.updates_since(ours, catch_up if importing else _present))


def setting_back(
    session_id: str, before: v2.ConfigOption, now: list[v2.ConfigOption]
) -> v2.SetBooleanOptionRequest | v2.SetSelectOptionRequest | None:
    """Return the request that gives an option its earlier value, if it has lost that."""
    if isinstance(before, v2.UnknownConfigOption):
        return None
    name, value = before.config_id, before.current_value
    known = (option for option in now if not isinstance(option, v2.UnknownConfigOption))
    if not any(option.config_id == name and option.current_value != value for option in known):
        return None
    if isinstance(value, bool):
        return v2.SetBooleanOptionRequest(session_id, name, value)
    return v2.SetSelectOptionRequest(session_id, name, value)


def _present(ours: SessionState, told: SessionState) -> Iterator[v2.SessionUpdate]:
    working = told.busy or told.status.background
    for item in told.timeline if working else ():  # RES-10
        if not isinstance(item, Message | Extension):
            known = getattr(ours, kind_of(item).table).get(item.id)
            yield from catch_up_item(known, item)
    settings = v2.ConfigOptionUpdate | v2.AvailableCommandsUpdate
    yield from (update for update in catch_up_details(ours, told) if isinstance(update, settings))
    if told.title and not ours.title:
        yield v2.SessionInfoUpdate(told.title)
    if working:
        yield told.status
