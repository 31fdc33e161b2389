"""An open session whose work another agent does, across that agent's deaths and restarts."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Final

from msgspec import UNSET, structs

from antiphon.host.backend import Caller
from antiphon.host.session import HostedSession
from antiphon.protocol import v2
from antiphon.protocol.call import Call
from antiphon.protocol.errors import (
    AUTH_REQUIRED,
    INTERNAL_ERROR,
    ConnectionClosed,
    RequestError,
    StoreError,
)
from antiphon.relay.mending import mend_lists
from antiphon.relay.prompts import Prompts
from antiphon.relay.restoring import Opened, news, setting_back
from antiphon.relay.run import Run
from antiphon.relay.upstream import Upstream
from antiphon.rpc.tasks import Tasks, outcome_of
from antiphon.session.held import HeldPrompts
from antiphon.session.settle import abandon_all, failure
from antiphon.session.setup import Setup, surroundings, tells_more
from antiphon.session.tree import SessionTree
from antiphon.store.contract import Entry

logger = logging.getLogger("antiphon.relay")

_CLOSE_TIMEOUT: Final = 5.0
_START_TIMEOUT: Final = 30.0
_NOT_AGAIN: Final = "The agent has had this prompt before, and does not start on it again"
_LOST: Final = "The agent cannot restore this session, so it would not remember it"
_ADVICE: Final = "Its history can still be read. Start a new session to go on."
_WATCHED: Final = frozenset(
    {
        v2.StateUpdate,
        v2.UserMessage,
        v2.UserMessageChunk,
        v2.SubagentUpdate,
        v2.ConfigOptionUpdate,
        v2.ReplayComplete,
    }
)


class RelayWorker:
    def __init__(self, upstream: Upstream, hosted: HostedSession, setup: Setup) -> None:
        self.hosted = hosted
        self._upstream = upstream
        self._setup = setup
        self._applied = setup  # what the agent was last told of it
        self._run: Run | None = None  # the one that has this session open
        self._told: SessionTree | None = None  # takes the updates while the agent resumes
        self._changing = asyncio.Lock()  # held while the agent opens, closes or loses the session
        self._tasks = Tasks()
        self._prompts = Prompts(hosted, self._tasks, self._doubt)
        self._held = HeldPrompts()  # until the session is restored
        self._options = hosted.tree.root.config_options  # ahead of the state during a commit
        self._restorers = Tasks()  # apart, so that `stop` need not wait for an agent that hangs

    @property
    def heard(self) -> bool:
        """Whether the session's clients can be asked. They attach only once it is resumed."""
        return self._told is None

    # Opening

    async def take_created(self, run: Run, agents_id: str) -> None:
        """Take over a session that the agent has just created."""
        run.names.add(self.hosted.id, agents_id)
        if agents_id != self.hosted.id:
            journal = self.hosted.journal
            journal.record = structs.replace(journal.record, upstream_id=agents_id)
        self._opened(run, SessionTree(self.hosted.id), run.created.pop(agents_id))
        run.adopt(self)
        if not run.alive:  # it died while the session was being stored
            self.lose(run.link.peer.ended.result())
        await self.hosted.published()

    async def import_session(self) -> None:
        await self._resume(await self._upstream.running(), replay=True)
        await self.hosted.published()

    async def reopen(self, caller: Caller, setup: Setup) -> None:
        self._setup = setup
        async with self._changing:
            await self.hosted.published()
            # In the midst of work, a resume's updates could not be told from live ones.
            at_rest = not (self.hosted.tree.working or self._prompts.under_way)
            try:
                if not self._run or (at_rest and tells_more(setup, self._applied)):
                    await self._restore()
            except (RequestError, ConnectionClosed) as error:
                if self._run and surroundings(setup) == surroundings(self._applied):
                    return  # only `_meta` was new, and the session is as usable as it was
                if self._run or getattr(error, "code", None) == AUTH_REQUIRED:
                    raise
                problem = error.message if isinstance(error, RequestError) else str(error)
                notice = v2.Notice("warning", "The agent has lost this session", problem)
                self.hosted.audience.unheard(v2.SessionNotification(self.hosted.id, notice))
        await self.hosted.published()

    async def _restore(self) -> None:
        run, chosen = await self._upstream.running(), self._options
        try:
            await (self._resume(run, replay=False) if self._run else self._take_up(run))
        except RequestError as error:
            if self._run or error.code == AUTH_REQUIRED:
                raise
            if self.hosted.tree.root.messages:
                raise RequestError(INTERNAL_ERROR, f"{_LOST}: {error}. {_ADVICE}") from error
            # Nothing was said, so nothing is forgotten. Agents seldom keep such a session.
            setup = v2.NewSessionRequest(*surroundings(self._setup), self._setup.meta)
            await self.take_created(run, await run.create(setup))
        for option in chosen:  # a mode that forbade edits must not be lost in a restart
            if request := setting_back(self.hosted.id, option, self._options):
                with suppress(RequestError):
                    await outcome_of(self._forward, v2.SESSION_SET_CONFIG_OPTION.name, request)

    async def _take_up(self, run: Run) -> None:
        """The session may have gone on without us, but it is usable if the agent cannot say how."""
        try:
            await self._resume(run, replay=True)
        except RequestError:
            await self._resume(run, replay=False)

    async def _resume(self, run: Run, *, replay: bool) -> None:
        hosted = self.hosted
        cwd, roots, servers, system_prompt = surroundings(self._setup)
        replay_from = v2.ReplayFromStart() if replay else UNSET
        system_prompt = system_prompt or hosted.journal.record.system_prompt or UNSET
        request = v2.ResumeSessionRequest(
            hosted.id, cwd, roots, servers, replay_from, system_prompt, self._setup.meta
        )
        await run.restore_name(hosted.journal.record)
        told = self._told = SessionTree(hosted.id)
        run.adopt(self)

        def resumed(response: Opened) -> None:
            if self._told is told:  # or else nobody waits for it any more
                self._opened(run, told, response)

        try:
            await outcome_of(run.send, v2.SESSION_RESUME.name, request, resumed)
        finally:
            self._told = None
            if not self._run:
                run.forget(self)

    def _opened(self, run: Run, told: SessionTree, response: Opened) -> None:
        updates = news(self.hosted.tree, told, response)
        self._applied = self._setup
        self._run, self._told, self._options = run, None, told.root.config_options
        self.hosted.meta = response.meta
        self._commit(Entry(updates))  # as one entry, so that no import is ever partial

    # From the agent

    def take(self, notification: v2.SessionNotification, frame: bytes | None) -> None:
        update = notification.update
        if self._told is None and type(update) not in _WATCHED:
            self.hosted.emit(notification, frame)
            return
        if type(update) is v2.SubagentUpdate and (run := self._upstream.current):
            run.route(update.session_id, self)
        if type(update) is v2.ReplayComplete:
            return
        if self._told and type(update) is not v2.Notice:
            self._told.state_of(notification.session_id).apply(update)
            return
        if notification.session_id == self.hosted.id:
            if isinstance(update, v2.StateUpdate):
                self._prompts.unstarted = False
                if update.state == "idle":
                    self._commit(Entry([notification]), [frame])
                    return
            elif isinstance(update, (v2.UserMessage, v2.UserMessageChunk)):
                self._prompts.echoed(update.message_id)
            elif isinstance(update, v2.ConfigOptionUpdate):
                self._options = update.config_options
        self.hosted.emit(notification, frame)

    def ask(self, question: Call) -> None:
        subject = getattr(question.params, "subject", None)
        if isinstance(subject, v2.ToolCallSubject):  # PERM-2: clients fold it, so the log must too
            mend_lists(subject.tool_call)
            update = v2.SessionNotification(question.params.session_id, subject.tool_call)
            self.hosted.in_order(partial(self.hosted.journal.add, update, 0))
        self.hosted.ask(question)

    def lose(self, reason: ConnectionClosed) -> None:
        """End the work of an agent that is gone."""

        async def end_work() -> None:
            async with self._changing:
                await self._end_work(RequestError.of(reason))

        if self._run:
            self._run = None
            self._tasks.spawn(end_work())

    def _doubt(self, message_id: str) -> None:
        """No work follows a prompt that the agent takes for a retry, yet clients wait for some."""

        async def end_if_silent() -> None:
            await asyncio.sleep(_START_TIMEOUT)
            async with self._changing:
                silent = self._prompts.unstarted and message_id in self._prompts.stand_ins
                if silent and not self.hosted.tree.working:
                    await self._end_work(RequestError(INTERNAL_ERROR, _NOT_AGAIN))

        self._restorers.spawn(end_if_silent())

    async def _end_work(self, error: RequestError) -> None:
        hosted = self.hosted
        await hosted.published()
        if self._prompts.unstarted and not hosted.tree.root.busy:
            running = v2.StateUpdate("running", hosted.tree.root.status.background)
            hosted.emit(v2.SessionNotification(hosted.id, running))  # STATE-1
        self._prompts.unstarted = False
        if endings := abandon_all(hosted.tree, error):
            self._commit(Entry(endings))
            await hosted.published()

    def _commit(self, entry: Entry, frames: Sequence[bytes | None] = ()) -> None:
        async def report_failure(committed: Awaitable[None]) -> None:
            try:
                await committed
            except StoreError as error:
                logger.error("Could not store session %s: %s", self.hosted.id, error)
                for notification in entry.updates:
                    update = notification.update
                    if isinstance(update, v2.StateUpdate) and update.stop_reason:
                        update = failure(RequestError.of(error))
                    self.hosted.emit(structs.replace(notification, update=update))

        self._tasks.spawn(report_failure(self.hosted.commit(entry, frames)))

    # From the clients

    def prompt(self, call: Call) -> None:
        if self._run and not self._changing.locked() and not self._held:
            self._prompts.forward(call, self._run)
            return
        self._held.hold(call)
        self._restorers.spawn(self._forward_held())

    async def _forward_held(self) -> None:
        async with self._changing:
            try:
                if self._held and not self._run:
                    await self._restore()
            except Exception as error:
                self._held.reject_all(error)
            while self._held and self._run:
                self._prompts.forward(self._held.take(), self._run)
            self._held.reject_all(ConnectionClosed("The agent ended as it restored the session"))

    def cancel(self, notification: v2.CancelSessionNotification) -> None:
        if notification.session_id == self.hosted.id:
            self._held.reject_all()  # CANCEL-3
        if self._run:
            self._run.tell(v2.SESSION_CANCEL.name, notification)

    def request(self, call: Call) -> None:
        async def restore_first() -> Any:
            async with self._changing:
                if not self._run:
                    await self._restore()
            return await outcome_of(self._forward, call.method, call.params)

        if self._run:
            self._forward(call)
        else:
            self._restorers.answer(call, restore_first(), stoppable=False)

    def _forward(self, call: Call) -> None:
        def answered(outcome: Any) -> None:
            if getattr(outcome, "config_options", self._options) != self._options:  # CFG-4
                update = v2.ConfigOptionUpdate(outcome.config_options)
                self.take(v2.SessionNotification(self.hosted.id, update), None)
            self.hosted.in_order(partial(call.finish, outcome))

        if self._run:
            self._run.send(call.relayed(call.method, call.params, answered))
        else:
            call.finish(ConnectionClosed("The agent has ended"))

    async def stop(self, request: v2.CloseSessionRequest | None = None) -> None:
        self._held.reject_all()
        await self._restorers.close()
        async with self._changing:
            if run := self._run:
                request = request or v2.CloseSessionRequest(self.hosted.id)
                with suppress(RequestError, ConnectionClosed, TimeoutError):
                    async with asyncio.timeout(_CLOSE_TIMEOUT):
                        await outcome_of(run.send, v2.SESSION_CLOSE.name, request)
                self._run = None
                run.forget(self)
            await self._end_work(RequestError.cancelled())  # whatever the agent left open

    async def close(self) -> None:
        await self._restorers.close()
        while self._tasks:  # one that waited for an echo starts another, which stores the answer
            await self._tasks.wait()
        await self._restorers.close()  # which may have started to wait for work
        self._prompts.closed = True
