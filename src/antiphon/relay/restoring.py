"""What the agent says while it resumes a session, and the little of that which is news."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Iterator, Mapping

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
    return list(told.updates_since(ours, _additions))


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


def _additions(ours: SessionState, told: SessionState) -> Iterator[v2.SessionUpdate]:
    if told.timeline and not ours.timeline:
        yield from catch_up(ours, told)
        return
    working, first_new = told.busy or told.status.background, _first_new_item(ours, told)
    for item in told.timeline:
        is_extension = isinstance(item, Extension)
        known = None if is_extension else getattr(ours, kind_of(item).table).get(item.id)
        may_be_at_work = working and not (is_extension or isinstance(item, Message))  # RES-10
        if may_be_at_work or (item.index >= first_new and not known):
            yield from catch_up_item(known, item)
    settings = v2.ConfigOptionUpdate | v2.AvailableCommandsUpdate
    yield from (update for update in catch_up_details(ours, told) if isinstance(update, settings))
    if told.title and not ours.title:
        yield v2.SessionInfoUpdate(told.title)
    if working:
        yield told.status


def _first_new_item(ours: SessionState, told: SessionState) -> int:
    """Return where the turns start that `told` has after our last one, or its length if in doubt.

    An agent's history has other ids than we saw, and user messages that nobody sent, even within a
    turn. So our last turn is known by its prompt and by the words that ended it.
    """
    none = len(told.timeline)
    prompt = next(reversed(ours.user_messages.values()), None)
    answer = next(reversed(ours.agent_messages.values()), None)
    if not (prompt and answer and answer.index > prompt.index):
        return none
    if any(call.index > answer.index for call in ours.tool_calls.values()):
        return none
    closing = answer.text.strip()
    repeats = sum(at > prompt.index for at in _places(closing, ours.agent_messages))
    said = _places(closing, told.agent_messages)
    # A history that lacks our last turn may have an earlier one that is just like it.
    earlier = len(_places(prompt.text, ours.user_messages)) - 1
    for asked in reversed(_places(prompt.text, told.user_messages)[earlier:]):
        if (ending := bisect(said, asked) + repeats - 1) < len(said):
            later = (m.index for m in told.user_messages.values() if m.index > said[ending])
            start = next(later, none)
            return start if any(m.index > start for m in told.agent_messages.values()) else none
    return none


def _places(text: str, messages: Mapping[str, Message]) -> list[int]:
    return [message.index for message in messages.values() if text in message.text]
