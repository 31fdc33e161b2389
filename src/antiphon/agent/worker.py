"""An open session's turns: prompts are held, inserted and handled, one turn at a time."""

from __future__ import annotations

import asyncio
import logging
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Final

from msgspec import UNSET, UnsetType

from antiphon.agent import config
from antiphon.agent.declarations import Declarations
from antiphon.agent.foreground import Foreground
from antiphon.agent.lane import RUNNING, Lane
from antiphon.agent.lifespan import Lifespan
from antiphon.agent.scope import Activity, Scope
from antiphon.agent.session import AgentSession
from antiphon.agent.turn import Handler, Turn, UserPrompt, text_of
from antiphon.host.backend import Caller
from antiphon.host.session import HostedSession
from antiphon.protocol import v2
from antiphon.protocol.call import Call
from antiphon.protocol.codec import encode
from antiphon.protocol.errors import INTERNAL_ERROR, InvalidValue, Refused, RequestError, StoreError
from antiphon.protocol.model import Unknown
from antiphon.protocol.opt_in import schema_for
from antiphon.rpc.extensions import called, own_connections
from antiphon.rpc.tasks import Tasks
from antiphon.session.held import HeldPrompts
from antiphon.session.ids import new_id
from antiphon.session.settle import failure
from antiphon.session.setup import Setup
from antiphon.store.contract import Entry

logger = logging.getLogger("antiphon.agent")

_UNPROMPTED: Final = "start_turn"  # a held call whose params are a handler
_NOT_STORED: Final = RequestError(INTERNAL_ERROR, "The prompt could not be stored")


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
        self.is_open = False
        self.schema = schema_for(declared.unstable)
        self._declared = declared
        self._lane = Lane(self, hosted.id)
        self._scope = Scope(self._lane)
        self.session = AgentSession(self._scope, caller, setup)
        self._lifespan = Lifespan(declared.on_open, declared.on_close, self.session)
        self._held = HeldPrompts()
        self._prompt_held = asyncio.Event()
        self._work: Foreground | None = None
        self._taking: asyncio.Task[UserPrompt | None] | None = None  # until a handler has it
        self._stopping = 0
        self._failed_to_open = False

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
        if self._failed_to_open or (before != after and not self.activities):
            await self._run_open_hooks()
        await self.apply_initial_options(setup)

    async def apply_initial_options(self, setup: Setup) -> None:
        """Set the unstable `configOptions` of a setup request, ignoring those that are refused."""
        for option in getattr(setup, "config_options", None) or ():
            if not isinstance(option, Unknown):
                with suppress(RequestError, Refused):
                    await self._configure(option.config_id, option.value)

    async def _run_open_hooks(self) -> None:
        self.is_open = self._failed_to_open = False
        try:
            await self._lifespan.stop()
            with own_connections():
                await self._lifespan.start()
        except BaseException:
            self._failed_to_open = True
            await self.stop()
            raise
        self.is_open = True
        self._advance()

    async def stop(self, request: v2.CloseSessionRequest | None = None) -> None:
        self._stopping += 1
        try:
            self._held.reject_all()
            while self.activities:
                activities = list(self.activities)
                for activity in activities:
                    activity.cancel()
                for activity in activities:
                    await activity.wait()
            self._scope.withdraw_questions()
            await self.hosted.published()  # CLOSE-1: the last updates precede the response
            self._held.reject_all()
        finally:
            self._stopping -= 1

    async def close(self) -> None:
        self.is_open = False
        try:
            await self._lifespan.stop()
            await self.stop()
            await self.save()
        except (StoreError, InvalidValue) as error:
            logger.error("Could not store the data of session %s: %s", self.hosted.id, error)
        finally:
            await self.tasks.close(timeout=0.1)
            self.hosted.closed = True

    def prompt(self, call: Call) -> None:
        if self._failed_to_open:
            call.finish(RequestError(INTERNAL_ERROR, "The session failed to open; resume it again"))
        elif self._work or self._stopping or not self.is_open:
            self._held.hold(call)
            self._prompt_held.set()
        else:
            self._begin(call)

    def start_turn(self, handler: Handler) -> None:
        self.prompt(Call(_UNPROMPTED, handler, _log_unless_cancelled))

    def cancel(self, notification: v2.CancelSessionNotification) -> None:
        if notification.session_id != self.hosted.id:
            self._stop_item(notification.session_id)
            return
        self._held.reject_all()  # CANCEL-3
        if self._work:
            self._work.cancel()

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
        self._stop_item(item_id)

    def _stop_item(self, item_id: str) -> None:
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
        for hook in self._declared.on_config:
            await called(hook, self.session, config_id, value)
        await self.session.set_config(config_id, value)  # CFG-4: ahead of the response
        # A turn's data is stored when the turn ends, since half of it may make no sense.
        await self._commit_shielded(Entry(data=UNSET if self._work else self._changed_data()))

    async def save(self) -> None:
        await self._commit_shielded(Entry(data=self._changed_data()))

    async def _commit_shielded(self, entry: Entry) -> None:
        await asyncio.shield(self.tasks.own(self.hosted.commit(entry)))

    def _changed_data(self) -> str | UnsetType:
        stored = self.hosted.journal.data
        if not stored and not self.session.data:
            return UNSET
        try:
            data = encode(self.session.data).decode()
        except InvalidValue as error:
            raise InvalidValue(error.problem, "session.data") from None
        return UNSET if data == stored else data

    def _advance(self) -> None:
        if self._held and not self._work and self.is_open and not self._stopping:
            self._begin(self._held.take())

    def _begin(self, call: Call) -> None:
        work = self._work = Foreground(self._lane, self._end_turn)
        work.launch(self._run_turn(work, call))

    async def _run_turn(self, work: Foreground, call: Call) -> None:
        if call.method == _UNPROMPTED:
            self._lane.report(RUNNING)
            turn = Turn(work, UserPrompt())
            await work.run(turn.prompt, self._handle, work, call.params, turn)
            return
        before = self._lane.status
        running, frame = self._lane.enter_encoded(RUNNING)
        prompt = await self._insert(call, [running], [None, frame])
        if prompt is None:
            if self._lane.status is running.update:
                self._lane.enter(before)
            else:  # a job began meanwhile, and its listing told the clients that we run
                self._lane.report(failure(_NOT_STORED))
            work.discard()
            self._work = None
            self._advance()
            return
        turn = Turn(work, prompt)
        handler = self._declared.handler
        if self._declared.commands and (command := self._command_in(turn.text)):
            handler, turn.text = command
        await work.run(prompt, self._handle, work, handler, turn)

    async def _handle(self, work: Foreground, handler: Handler, turn: Turn) -> v2.StopReason | None:
        """Run `handler`. A prompt that it took but never received, as on a timeout, comes next."""
        reason = await handler(turn)
        while self._taking and not work.cancelled:
            if prompt := await self._taken(self._taking):
                work.open_stream = None
                reason = await self._declared.handler(Turn(work, prompt))
        return reason

    def _command_in(self, text: str) -> tuple[Handler, str] | None:
        match = re.match(r"/(\S+)\s*", text) if text.startswith("/") else None
        if match and (command := self._declared.commands.get(match[1])):  # CMD-3
            return command.handler, text[match.end() :]
        return None

    async def _insert(
        self, call: Call, then: list[v2.SessionNotification], frames: list[bytes | None]
    ) -> UserPrompt | None:
        """Store, echo and answer a prompt. If it cannot be stored, none of that is done."""
        request = call.params
        prompt = UserPrompt(new_id(), request.prompt, request.meta or {})
        echo = self._lane.notification(v2.UserMessage(prompt.message_id, request.prompt.copy()))
        keys = {request.idempotency_key: prompt.message_id} if request.idempotency_key else {}
        try:
            await self.hosted.commit(Entry([echo, *then], keys), frames)
        except Exception as error:  # PROMPT-3
            logger.error("Could not store a prompt: %s", error)
            call.finish(error)
            return None
        call.finish(v2.PromptResponse(prompt.message_id))
        return prompt

    async def take_prompt(self, work: Foreground, wait: bool) -> UserPrompt | None:
        await asyncio.sleep(0)  # so that a handler that polls in a loop lets prompts arrive
        while work is self._work and not work.cancelled and not work.concluding:
            if self._taking:
                if prompt := await self._taken(self._taking):
                    return prompt
            elif self._held and self._may_steer(self._held[0]):
                self._taking = self.tasks.own(self._insert(self._held.take(), [], []))
            elif wait:
                self._prompt_held.clear()
                await self._prompt_held.wait()
            else:
                break
        return None

    async def _taken(self, taking: asyncio.Task[UserPrompt | None]) -> UserPrompt | None:
        """Wait for an insertion, which no cancel stops. Only the first to wait gets its prompt."""
        prompt = await asyncio.shield(taking)
        if self._taking is not taking:
            return None
        self._taking = None
        return prompt

    def _may_steer(self, call: Call) -> bool:
        if call.method == _UNPROMPTED:
            return False
        return self._command_in(text_of(call.params.prompt)) is None

    async def _end_turn(self, status: v2.StateUpdate) -> None:
        """Send `idle` once it is stored, together with the author's data."""
        try:
            if self._taking:  # it shares this ending, so its echo has to come first
                await self._taken(self._taking)
            data = self._changed_data()
            idle, frame = self._lane.enter_encoded(status)
            await self.hosted.commit(Entry([idle], {}, data), [frame])
        except Exception as error:
            logger.error("Could not store the end of a turn: %s", error)
            self._lane.report(failure(RequestError.of(error)))
        finally:
            self._work = None
            self._advance()


def _log_unless_cancelled(outcome: RequestError) -> None:
    if outcome.code != RequestError.cancelled().code:
        logger.error("Could not start a turn: %s", outcome)
