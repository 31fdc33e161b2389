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
from antiphon.agent.foreground import RUNNING, Foreground
from antiphon.agent.lane import Lane
from antiphon.agent.lifespan import Lifespan
from antiphon.agent.scope import Activity, Scope
from antiphon.agent.session import AgentSession
from antiphon.agent.turn import Handler, Turn, UserPrompt
from antiphon.host.backend import Caller, Setup
from antiphon.host.session import HostedSession
from antiphon.protocol import v2
from antiphon.protocol.call import Call
from antiphon.protocol.codec import encode
from antiphon.protocol.errors import InvalidValue, Refused, RequestError, StoreError
from antiphon.protocol.model import Unknown
from antiphon.protocol.opt_in import schema_for
from antiphon.rpc.extensions import settled
from antiphon.rpc.tasks import Tasks
from antiphon.session.held import HeldPrompts
from antiphon.session.ids import new_id
from antiphon.session.settle import failure
from antiphon.store.contract import Entry

logger = logging.getLogger("antiphon.agent")

_UNPROMPTED: Final = "start_turn"  # a held call whose params are a handler


class SessionWorker:
    def __init__(
        self, declared: Declarations, hosted: HostedSession, caller: Caller, setup: Setup
    ) -> None:
        self.hosted = hosted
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
        self._stopping = 0

    async def open(self) -> None:
        state = self._lane.state
        options = config.restored(self._declared.options, state.config)
        if self._declared.options and options != state.config_options:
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
        if before != after and not self.activities:  # running work keeps what the hooks gave it
            self.is_open = False
            await self._lifespan.stop()
            await self._run_open_hooks()
        await self.apply_initial_options(setup)

    async def apply_initial_options(self, setup: Setup) -> None:
        """Set the unstable `configOptions` of a setup request, ignoring those that are refused."""
        for option in getattr(setup, "config_options", None) or ():
            if not isinstance(option, Unknown):
                with suppress(RequestError, Refused):
                    await self._configure(option.config_id, option.value)

    async def _run_open_hooks(self) -> None:
        try:
            await self._lifespan.start()
        except BaseException:
            await self.stop()
            raise
        self.is_open = True
        self._advance()

    async def stop(self) -> None:
        self._stopping += 1
        try:
            self._held.reject_all()
            while self.activities:
                activities = list(self.activities)
                for activity in activities:
                    activity.cancel()
                for activity in activities:
                    await activity.done.wait()
            self._scope.withdraw_questions(for_good=False)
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

    def prompt(self, call: Call) -> None:
        self._held.hold(call)
        self._prompt_held.set()
        self._advance()

    def start_turn(self, handler: Handler) -> None:
        self.prompt(Call(_UNPROMPTED, handler, _log_unless_cancelled))

    def cancel(self, session_id: str) -> None:
        if session_id != self.hosted.id:
            self._stop_item(session_id)
            return
        self._held.reject_all()  # CANCEL-3
        if self._work:
            self._work.cancel()

    def request(self, call: Call) -> None:
        params = call.params
        if isinstance(params, v2.SetSelectOptionRequest | v2.SetBooleanOptionRequest):
            self.tasks.answer(
                call, self._configure(params.config_id, params.value), stoppable=False
            )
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

    async def _configure(self, config_id: str, value: str | bool) -> v2.SetConfigOptionResponse:
        state = self._lane.state
        try:
            config.with_value(state.config_options, config_id, value)
        except InvalidValue as error:
            raise RequestError.invalid_params(error) from None
        for hook in self._declared.on_config:
            await settled(hook(self.session, config_id, value))
        await self.session.set_config(config_id, value)  # CFG-4: ahead of the response
        await self.save()
        return v2.SetConfigOptionResponse(state.config_options)

    async def save(self) -> None:
        await self._commit_shielded(Entry(data=self._changed_data()))

    async def _commit_shielded(self, entry: Entry) -> None:
        await asyncio.shield(self.tasks.own(self.hosted.commit(entry)))

    def _changed_data(self) -> str | UnsetType:
        stored = self.hosted.journal.data
        if not stored and not self.session.data:
            return UNSET
        data = encode(self.session.data).decode()
        return UNSET if data == stored else data

    def _advance(self) -> None:
        if self._held and not self._work and self.is_open and not self._stopping:
            self._work = Foreground(self._lane, self._end_turn)
            self.tasks.spawn(self._run_turn(self._work, self._held.take()))

    async def _run_turn(self, work: Foreground, call: Call) -> None:
        if call.method == _UNPROMPTED:
            self._lane.report(RUNNING)
            await work.run(call.params, Turn(work, UserPrompt()))
            return
        before = self._lane.status
        prompt = await self._insert(call, self._lane.enter(RUNNING))
        if prompt is None:
            self._lane.enter(before)
            work.discard()
            self._work = None
            self._advance()
            return
        turn = Turn(work, prompt)
        handler = self._declared.handler
        if command := self._command_in(turn.text):
            handler, turn.text = command
        await work.run(handler, turn)

    def _command_in(self, text: str) -> tuple[Handler, str] | None:
        match = re.match(r"/(\S+)\s*", text) if text.startswith("/") else None
        if match and (command := self._declared.commands.get(match[1])):  # CMD-3
            return command.handler, text[match.end() :]
        return None

    async def _insert(self, call: Call, *then: v2.SessionUpdate) -> UserPrompt | None:
        """Store, echo and answer a prompt. If it cannot be stored, none of that is done."""
        request = call.params
        prompt = UserPrompt(new_id(), request.prompt, request.meta or {})
        updates = (v2.UserMessage(prompt.message_id, request.prompt.copy()), *then)
        keys = {request.idempotency_key: prompt.message_id} if request.idempotency_key else {}
        try:
            await self.hosted.commit(Entry([*map(self._lane.notification, updates)], keys))
        except Exception as error:  # PROMPT-3
            logger.error("Could not store a prompt: %s", error)
            call.finish(error)
            return None
        call.finish(v2.PromptResponse(prompt.message_id))
        return prompt

    async def take_prompt(self, work: Foreground, wait: bool) -> UserPrompt | None:
        await asyncio.sleep(0)  # so that a handler that polls in a loop lets prompts arrive
        while work is self._work and not work.cancelled:
            call = self._held.peek()
            if call and call.method != _UNPROMPTED and not self._is_command(call):
                if prompt := await asyncio.shield(self.tasks.own(self._insert(self._held.take()))):
                    return prompt
            elif wait:
                self._prompt_held.clear()
                await self._prompt_held.wait()
            else:
                break
        return None

    def _is_command(self, call: Call) -> bool:
        return self._command_in(UserPrompt(content=call.params.prompt).text) is not None

    async def _end_turn(self, status: v2.StateUpdate) -> None:
        """Send `idle` once it is stored, together with the author's data."""
        try:
            data = self._changed_data()
            idle = self._lane.notification(self._lane.enter(status))
            await self.hosted.commit(Entry([idle], data=data))
        except Exception as error:
            logger.error("Could not store the end of a turn: %s", error)
            self._lane.report(failure(RequestError.of(error)))
        finally:
            self._work = None
            self._advance()


def _log_unless_cancelled(outcome: RequestError) -> None:
    if outcome.code != RequestError.cancelled().code:
        logger.error("Could not start a turn: %s", outcome)
