"""An open session of an agent: its hooks, options and data, and the work that runs in it."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from msgspec import UNSET, UnsetType

from antiphon.agent import config
from antiphon.agent.declarations import Declarations
from antiphon.agent.lane import Lane
from antiphon.agent.lifespan import Lifespan
from antiphon.agent.scope import Activity, Scope
from antiphon.agent.session import AgentSession
from antiphon.agent.turns import Turns
from antiphon.host.backend import Caller
from antiphon.host.session import HostedSession
from antiphon.protocol import v2
from antiphon.protocol.call import Call
from antiphon.protocol.codec import encode
from antiphon.protocol.errors import InvalidValue, Refused, RequestError, StoreError
from antiphon.protocol.model import Unknown
from antiphon.protocol.opt_in import schema_for
from antiphon.rpc.extensions import called, own_connections
from antiphon.rpc.tasks import Tasks
from antiphon.session.setup import Setup
from antiphon.store.contract import Entry

logger = logging.getLogger("antiphon.agent")


class SessionWorker:
    def __init__(
        self, declared: Declarations, hosted: HostedSession, caller: Caller, setup: Setup
    ) -> None:
        self.hosted = hosted
        self.loop = asyncio.get_running_loop()
        self.tasks = Tasks()
        self.activities: set[Activity] = set()
        self.stoppers: dict[str, Callable[[], None]] = {}  # by tool call, terminal or child id
        self.always_allowed: set[str] = set()
        self.is_open = self.failed_to_open = False
        self.stopping = 0
        self.schema = schema_for(declared.unstable)
        self._declared = declared
        self._lane = Lane(self, hosted.id)
        self._scope = Scope(self._lane)
        self.session = AgentSession(self._scope, caller, setup)
        self._lifespan = Lifespan(declared.on_open, declared.on_close, self.session)
        self.turns = Turns(declared, self._lane)
        self.prompt = self.turns.prompt

    async def open(self) -> None:
        state = self._lane.state
        options = config.restored(self._declared.options, state.config)
        if self._declared.options and options != state.config_options:
            self._lane.options = options
            self._lane.emit(v2.ConfigOptionUpdate(options))
        if (commands := self._declared.command_list) != state.commands:
            self._lane.emit(v2.AvailableCommandsUpdate(commands))
        if state.status.background is UNSET:
            state.status = self._lane.enter(state.status)
        await self._run_open_hooks()

    async def reopen(self, caller: Caller, setup: Setup) -> None:
        session = self.session
        before = session.mcp_servers, session.additional_directories, session.system_prompt
        session._set_up(caller, setup)
        after = session.mcp_servers, session.additional_directories, session.system_prompt
        # Running work keeps what the hooks gave it.
        if self.failed_to_open or (before != after and not self.activities):
            await self._run_open_hooks()
        await self.apply_initial_options(setup)

    async def apply_initial_options(self, setup: Setup) -> None:
        """Set the unstable `configOptions` of a setup request, ignoring those that are refused."""
        for option in getattr(setup, "config_options", None) or ():
            if not isinstance(option, Unknown):
                with suppress(RequestError):
                    await self._configure(option.config_id, option.value)

    async def _run_open_hooks(self) -> None:
        self.is_open = self.failed_to_open = False
        try:
            await self._lifespan.stop()
            with own_connections():
                await self._lifespan.start()
        except BaseException:
            self.failed_to_open = True
            await self.stop()
            raise
        self.is_open = True
        self.turns.advance()

    async def stop(self, request: v2.CloseSessionRequest | None = None) -> None:
        self.stopping += 1
        try:
            self.turns.held.reject_all()
            while self.activities:
                activities = list(self.activities)
                for activity in activities:
                    activity.cancel()
                for activity in activities:
                    await activity.wait()
            for item_id in list(self.stoppers):  # programs run by the author's own tasks
                self.stop_item(item_id)
            self._scope.withdraw_questions()
            await self.hosted.published()  # CLOSE-1: the last updates precede the response
            self.turns.held.reject_all()
        finally:
            self.stopping -= 1

    async def close(self) -> None:
        self.is_open = False
        try:
            await self._lifespan.stop()
            await self.stop()
            await self.save()
        except (StoreError, InvalidValue) as error:
            logger.error("Could not store the data of session %s: %s", self.hosted.id, error)
        finally:
            for activity in self.activities:  # begun since the stop, or left by one that was cut
                activity.hand_over()
            await self.tasks.close(timeout=0.1)
            self.hosted.closed = True

    def cancel(self, notification: v2.CancelSessionNotification) -> None:
        if notification.session_id == self.hosted.id:
            self.turns.cancel()
        else:
            self.stop_item(notification.session_id)

    def request(self, call: Call) -> None:
        params = call.params
        if isinstance(params, v2.SetSelectOptionRequest | v2.SetBooleanOptionRequest):
            self.tasks.answer(call, self._set_option(call), stoppable=False)
            return
        is_tool = isinstance(params, v2.CancelToolCallRequest)
        item_id = params.tool_call_id if is_tool else params.terminal_id
        if item_id not in self.stoppers:
            raise RequestError.invalid_params("the item cannot be cancelled")
        call.finish(v2.Empty())  # CANCEL-9: on acceptance
        self.stop_item(item_id)

    def stop_item(self, item_id: str) -> None:
        if stop := self.stoppers.get(item_id):
            stop()

    async def _set_option(self, call: Call) -> None:
        await self._configure(call.params.config_id, call.params.value)
        # In this very step, so that the list is not older than an update ahead of it (CFG-3).
        call.finish(v2.SetConfigOptionResponse(self._lane.state.config_options))

    async def _configure(self, config_id: str, value: str | bool) -> None:
        try:
            config.with_value(self._lane.options, config_id, value)
        except InvalidValue as error:
            raise RequestError.invalid_params(error) from None
        try:
            for hook in self._declared.on_config:
                await called(hook, self.session, config_id, value)
        except Refused as error:
            raise RequestError.invalid_params(str(error) or "the change was refused") from None
        await self.session.set_config(config_id, value)  # CFG-4: ahead of the response
        # A turn's data is stored when the turn ends, since half of it may make no sense.
        data = UNSET if self.turns.current else self.changed_data()
        await self._commit_shielded(Entry(data=data))

    async def save(self) -> None:
        await self._commit_shielded(Entry(data=self.changed_data()))

    async def _commit_shielded(self, entry: Entry) -> None:
        await asyncio.shield(self.tasks.own(self.hosted.commit(entry)))

    def changed_data(self) -> str | UnsetType:
        stored = self.hosted.journal.data
        if not stored and not self.session.data:
            return UNSET
        try:
            data = encode(self.session.data).decode()
        except InvalidValue as error:
            raise InvalidValue(error.problem, "session.data") from None
        return UNSET if data == stored else data
