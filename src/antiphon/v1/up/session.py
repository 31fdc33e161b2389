"""One root session of a v1 agent, with the resume and close that v2 promises and v1 may lack."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from typing import Any, Final

from msgspec import UNSET

from antiphon.protocol import v1, v2
from antiphon.protocol.call import Call
from antiphon.protocol.capabilities import has
from antiphon.protocol.errors import ConnectionClosed, RequestError
from antiphon.session import Content, SessionState
from antiphon.session.catch_up import catch_up_details, catch_up_items
from antiphon.session.settle import settle
from antiphon.session.setup import Setup, tells_more
from antiphon.session.tree import SessionTree
from antiphon.v1.convert import send
from antiphon.v1.handshake import setup_for_v1_agent
from antiphon.v1.up.link import Link
from antiphon.v1.up.methods import Created
from antiphon.v1.up.transcript import Transcript
from antiphon.v1.up.turns import Turns

_QUIET: Final = 0.2  # seconds of silence that end a history which trails its response
_MAX_QUIETS: Final = 25


class Session:
    """It keeps a record of all it passes on, so that a replay is exact and works mid-turn."""

    def __init__(self, link: Link, session_id: str, setup: Setup) -> None:
        self.link = link
        self.id = session_id
        self.active = False  # for the client (SESS-1)
        self.live = False  # in the agent
        self.loading = False  # the agent's updates are history for the record
        self.discarding = False  # they are history that nobody asked for
        self.replayed = 0  # updates of the agent's own in the history that it is sending
        self.waiting: list[Callable[[], None]] | None = None  # while it is resumed or closed
        self.used_at = time.time()
        self.tree = SessionTree(session_id)
        self.turns = Turns(self)
        self._notices: list[v2.SessionNotification] = []
        self._prompts_seen: list[tuple[str, int, int]] = []
        self._set_up(setup)
        self._reset_record()

    def created(self, reply: Created) -> v2.NewSessionResponse:
        self.root.settings.set_up(reply)
        self.root.show_options()
        self.active = self.live = self._record_is_whole = True
        return v2.NewSessionResponse(self.id, self.root.settings.options, meta=reply.meta)

    def adopt(self, child_id: str) -> Transcript | None:
        """Return a child's transcript, unless that id is not one a child may have (SUB-2)."""
        if not child_id:  # which stands for no session at all
            return None
        transcripts = self.link.transcripts
        if child_id not in transcripts:
            transcripts[child_id] = Transcript(self, child_id)
        child = transcripts[child_id]
        return child if child.session is self and child is not self.root else None

    def is_echo(self, session_id: str, block: v2.ContentBlock) -> bool:
        turn = self.turns.current
        if turn is None or session_id != self.id:
            return False
        if isinstance(block, v2.TextContent):
            return block.text in Content.of(turn.prompt).text
        return block in turn.prompt

    def announce(self, transcript: Transcript, notice: v2.Notice) -> None:
        if self.loading or self.discarding:  # RES-5
            self._notices.append(v2.SessionNotification(transcript.session_id, notice))
        else:
            transcript.show(notice)

    def resume(self, call: Call) -> None:
        request: v2.ResumeSessionRequest = call.params
        method = self._restoring_method(request)
        if method is None:
            if self.live:
                self._resumed(call, UNSET)
            else:
                call.finish(RequestError.session_not_found(self.id))
            return

        def restored(outcome: Any) -> None:
            loaded, self.loading, self.discarding = self.loading, False, False
            if isinstance(outcome, Exception):
                if loaded:
                    self._reset_record()
                self.active = was_active and not loaded
                self._set_up(earlier)
                call.finish(outcome)
            else:
                self.live = True
                if loaded:
                    self._complete_record()
                self.root.settings.set_up(outcome)
                self.root.show_options()
                self._resumed(call, outcome.meta)
            self._notices.clear()
            self._carry_on()

        def answered(outcome: Any) -> None:
            if method is v1.SESSION_LOAD and not (self.replayed or isinstance(outcome, Exception)):
                self._when_quiet(lambda: restored(self.link.ended or outcome))
            else:
                restored(outcome)

        was_active, earlier, self.replayed = self.active, self._setup, 0
        self._mute()
        self._set_up(request)
        self.waiting = []
        self.loading = method is v1.SESSION_LOAD and not self._record_is_whole
        self.discarding = not self.loading  # some agents replay on `session/resume` too
        if self.loading:
            self._reset_record()
        params = setup_for_v1_agent(method.params, request)
        send(call, self.link.agent, call.relayed(method.name, params, answered))

    def close(self, meta: Any, then: Callable[[Exception | None], None]) -> None:
        def closed(outcome: Any) -> None:
            self.live = self.live and not isinstance(outcome, v1.Empty)
            self.turns.abandon(agent_stopped=not self.live)
            self._mute()
            if self.link.workspace:
                self.link.workspace.stop(self.id, release=True)
            kept_elsewhere = self.link.capabilities.load_session or self.link.remembered(self.id)
            if kept_elsewhere and not self.turns.current:
                self._reset_record()
            then(outcome if isinstance(outcome, ConnectionClosed) else None)
            self._carry_on()

        self.waiting = []
        self.turns.cancel(UNSET)
        if has(self.link.capabilities, "session_capabilities.close"):
            params = v1.CloseSessionRequest(self.id, meta)
            self.link.agent.request(Call(v1.SESSION_CLOSE.name, params, closed))
        else:
            closed(None)

    def forget(self) -> None:
        for session_id in self.tree.states:
            self.link.transcripts.pop(session_id, None)

    def info(self) -> v2.SessionInfo:
        info = self.root.state.info
        used_at = info.updated_at or time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(self.used_at))
        return v2.SessionInfo(self.id, self.cwd, self.roots[1:] or UNSET, info.title, used_at)

    def _when_quiet(self, then: Callable[[], None], heard: int = -1, waits: int = 0) -> None:
        """Some agents answer `session/load` first, and their history would pass for news."""
        if heard == self.replayed or waits == _MAX_QUIETS:
            then()
        else:
            self.link.later(_QUIET, partial(self._when_quiet, then, self.replayed, waits + 1))

    def _restoring_method(self, request: v2.ResumeSessionRequest) -> Any:
        """Return the v1 method that a resume needs, if it needs one and the agent has it."""
        load = v1.SESSION_LOAD if self.link.capabilities.load_session else None
        resume = has(self.link.capabilities, "session_capabilities.resume")
        if self.turns.current:  # history would be mixed up with live updates
            return None
        nothing_missed = self._record_is_whole or (self.live and self.link.remembered(self.id))
        if load and request.replay_from and not nothing_missed:
            return load
        if self.live and not tells_more(request, self._setup):
            return None
        return v1.SESSION_RESUME if resume else load

    def _set_up(self, setup: Setup) -> None:
        self.cwd = setup.cwd
        self.roots = [setup.cwd, *(setup.additional_directories or ())]
        self._setup = setup

    def _mute(self) -> None:
        self.active = False
        for session_id in self.tree.states:
            self.link.transcripts[session_id].end_message()

    def _carry_on(self) -> None:
        waiting, self.waiting = self.waiting or [], None
        for step in waiting:
            step()

    def _reset_record(self) -> None:
        """Keep only what the agent's history will not give: details, and the ids of prompts."""
        old, earlier = self.tree.root, self.link.transcripts.get(self.id)
        asked = [(m.id, len(m.text), hash(m.text)) for m in old.user_messages.values()]
        self._prompts_seen += asked
        self.forget()
        self.tree = SessionTree(self.id)
        self.tree.root.commands, self.tree.root.info = old.commands, old.info
        self.root = self.link.transcripts[self.id] = Transcript(self, self.id)
        if earlier:
            self.root.settings = earlier.settings
        self._record_is_whole = False

    def _complete_record(self) -> None:
        self._record_is_whole = True
        _restore_prompt_ids(self.tree.root, self._prompts_seen)
        self._prompts_seen = []
        for state in self.tree.states.values():  # RES-11
            for update in list(settle(state.timeline, "cancelled")):
                state.apply(update)
        self._mute()

    def _resumed(self, call: Call, meta: Any) -> None:
        """Send what RES-3 orders: history, its marker, the current state and the response."""
        replay = bool(call.params.replay_from)
        steps = [_history, _marker, _presence] if replay else [_introductions, _presence]
        empty, root = SessionTree(self.id), self.root.state
        notifications = [n for step in steps for n in self.tree.updates_since(empty, step)]
        for notification in [*notifications, *self._notices]:
            self.link.client.update(notification, None)
        self.active = True
        call.finish(v2.ResumeSessionResponse(self.root.settings.options, root.commands, meta))


def _history(empty: SessionState, state: SessionState) -> list[v2.SessionUpdate]:
    in_response = v2.AvailableCommandsUpdate | v2.ConfigOptionUpdate
    details = (u for u in catch_up_details(empty, state) if not isinstance(u, in_response))
    return [*catch_up_items(empty, state), *details]


def _marker(empty: SessionState, state: SessionState) -> list[v2.SessionUpdate]:
    return [v2.ReplayComplete()]


def _introductions(empty: SessionState, state: SessionState) -> list[v2.SessionUpdate]:
    """What a resume without replay still says: the session's info (RES-10) and children."""
    info = (u for u in catch_up_details(empty, state) if isinstance(u, v2.SessionInfoUpdate))
    children = state.subagents.values()
    return [*info, *(v2.SubagentUpdate(c.id, c.title, c.description) for c in children)]


def _presence(empty: SessionState, state: SessionState) -> list[v2.SessionUpdate]:
    children = (child for child in state.subagents.values() if child.state)  # SUB-10
    current = [
        v2.SubagentUpdate(c.id, capabilities=c.capabilities, state=c.state) for c in children
    ]
    return [*current, state.status]


def _restore_prompt_ids(state: SessionState, prompts: list[tuple[str, int, int]]) -> None:
    """RES-9, as far as v1 allows: match loaded user messages to earlier ones by their text.

    Agents put words of their own before a prompt, and add user messages that nobody sent.
    """
    messages, start = list(state.user_messages.values()), 0
    texts = [message.text for message in messages]
    for message_id, length, digest in prompts:
        matches = (at for at in range(start, len(texts)) if hash(texts[at][-length:]) == digest)
        if (found := next(matches, None)) is not None:
            messages[found].id, start = message_id, found + 1
    state.user_messages = {message.id: message for message in messages}
