"""Draws a tab. Each function here is a part of its document, around the transcript's parts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any, Final

from markupsafe import Markup
from msgspec import structs

from antiphon.client.permissions import Permission
from antiphon.client.questions import choices
from antiphon.client.session import Session
from antiphon.protocol import v2
from antiphon.render import blocks
from antiphon.render.diffs import relative
from antiphon.render.html import content
from antiphon.render.html.markup import macros
from antiphon.render.html.parts import Part
from antiphon.render.html.transcript import UNTITLED, Transcript, entries_of, title_of
from antiphon.server.page.asks import Ask
from antiphon.server.page.tab import Tab
from antiphon.session import Item, SessionState

_show: Final = macros(
    "antiphon.server.page", "page.html", choices=choices, relative=relative, untitled=UNTITLED
)

_ASKS: Final = 5  # at a time
_BACKGROUND: Final = 50


def draw_tab(part: Part, tab: Tab) -> Any:
    part.watch(tab)
    session, transcript = tab.opened.get(tab.wanted or "", (None, None))
    if session and transcript:
        body = part.place(session.id, _session, tab, session, transcript)
    else:
        body = _show.no_session(tab, part.place("attention", _attention, tab, None))
    return _show.tab(tab, part.place("list", _session_list, tab), body)


def _session_list(part: Part, tab: Tab) -> Any:
    part.watch(tab)
    infos = {info.session_id: info for info in tab.listing.sessions}
    for session_id, (session, _) in tab.opened.items():  # these are more current than the list
        if session_id in infos and session.state.title:
            infos[session_id] = structs.replace(infos[session_id], title=session.state.title)
    waiting = {ask.root_id for ask in tab.asks.values()}
    return _show.session_list(tab, infos.values(), waiting)


def _session(part: Part, tab: Tab, session: Session, transcript: Transcript) -> Any:
    part.watch(tab)
    state = session.state
    return _show.session(
        tab,
        session,
        title=title_of(state),
        waiting=state.status.state == "requires_action" or bool(_asks(tab, session.id)),
        timeline=part.place("timeline", transcript.timeline, session.id),
        plans=part.place("plans", transcript.plans, session.id),
        background=list(_background(session, transcript)),
        attention=part.place("attention", _attention, tab, session.id),
        commands=part.place("commands", _commands, state.commands),
        options=part.place("options", _options, session.id, state.config_options, tab.configured),
    )


def _background(session: Session, transcript: Transcript) -> Iterator[tuple[str, Markup]]:
    for work in (session.state.status.background or [])[:_BACKGROUND]:
        stop = transcript.stop_button(session.id, _item_of(work, session.state))
        yield blocks.name_of(work, session.state), stop


def _item_of(work: v2.BackgroundWork, state: SessionState) -> Item | None:
    match work:
        case v2.BackgroundTerminal(terminal_id):
            return state.terminals.get(terminal_id)
        case v2.BackgroundToolCall(call_id):
            return state.tool_calls.get(call_id)
        case v2.BackgroundSubagent(session_id):
            return state.subagents.get(session_id)
    return None


def _commands(part: Part, commands: list[v2.AvailableCommand]) -> Any:
    return _show.commands([command for command in commands if isinstance(command, v2.Command)])


def _options(part: Part, session_id: str, options: list[v2.ConfigOption], attempts: int) -> Any:
    return _show.options(session_id, options, attempts)


def _asks(tab: Tab, session_id: str | None) -> list[Ask]:
    return [ask for ask in tab.asks.values() if ask.root_id in (session_id, None)]


def _attention(part: Part, tab: Tab, session_id: str | None) -> Any:
    """All that waits for the user."""
    part.watch(tab)
    status = tab.agent.last_auth_status
    logged_out = tab.needs_login or (status and status.state == "unauthenticated")
    slots = [_show.login(tab)] if logged_out else []
    seen = Counter[str]()
    for ask in _asks(tab, session_id)[:_ASKS] if tab.controls else ():
        # Named by what is asked, so that a half-filled form survives a reconnect.
        asked = ask.asked
        words = asked.title if isinstance(asked, Permission) else asked.message
        slots.append(part.place((words, seen[words]), _ask, tab, ask))
        seen[words] += 1
    return content.joined(slots)


def _ask(part: Part, tab: Tab, ask: Ask) -> Any:
    part.watch(tab)
    asked, asker = ask.asked, tab.agent.info.title or tab.agent.info.name
    if asked.session and asked.session.parent:
        child = asked.session.parent.state.subagents[asked.session.id]
        asker = f"{child.title or child.id}, a subagent of {asker},"
    if isinstance(asked, Permission):
        return _show.permission(ask, asker, content.joined(_evidence(part, asked)))
    return _show.question(ask, asker)


def _evidence(part: Part, permission: Permission) -> Iterator[Markup]:
    """What would really be done, which a title alone may not say (SEC-5)."""
    subject, call, cwd = permission.subject, permission.tool_call, permission.session.cwd
    entries = list(entries_of(call)) if call else []
    if isinstance(subject, v2.CommandSubject):
        yield _show.command(part.place("command", content.verbatim, subject.command), subject.cwd)
    elif isinstance(subject, v2.UnknownPermissionSubject):
        fields = {"type": subject.tag, **subject.fields}
        yield content.show.output(part.place("subject", content.json_value, fields))
    elif call and not any(isinstance(entry, v2.Diff) for entry in entries):
        yield _show.subject(blocks.title_of(call), call, permission)
        if call.raw_input:
            yield content.show.output(part.place("input", content.json_value, call.raw_input))
    for index, entry in enumerate(entries):
        if isinstance(entry, v2.Diff):
            yield part.place(index, content.diff, entry, cwd)
        elif isinstance(entry, str):
            yield content.show.output(part.place(index, content.verbatim, entry))
