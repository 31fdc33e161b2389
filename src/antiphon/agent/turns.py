"""A session's turns: prompts are held, inserted and handled, one turn at a time."""

from __future__ import annotations

import asyncio
import logging
import re
from typing import Final

from antiphon.agent.declarations import Declarations
from antiphon.agent.foreground import Foreground
from antiphon.agent.lane import RUNNING, Lane
from antiphon.agent.turn import Handler, Turn, UserPrompt, text_of
from antiphon.protocol import v2
from antiphon.protocol.call import Call
from antiphon.protocol.errors import INTERNAL_ERROR, InvalidValue, RequestError
from antiphon.protocol.frames import update_frame
from antiphon.session.held import HeldPrompts
from antiphon.session.ids import new_id
from antiphon.session.settle import failure
from antiphon.store.contract import Entry

logger = logging.getLogger("antiphon.agent")

_UNPROMPTED: Final = "start_turn"  # a held call whose params are a handler
_ECHO_SPARE: Final = 64  # bytes by which a replay or v1 may make an echo longer
_NOT_STORED: Final = RequestError(INTERNAL_ERROR, "The prompt could not be stored")


class Turns:
    def __init__(self, declared: Declarations, lane: Lane) -> None:
        self.current: Foreground | None = None
        self.held = HeldPrompts()
        self._declared = declared
        self._lane = lane
        self._worker = lane.worker
        self._prompt_held = asyncio.Event()
        self._taking: asyncio.Task[UserPrompt | None] | None = None  # until a handler has it

    def prompt(self, call: Call) -> None:
        worker = self._worker
        if worker.failed_to_open:
            call.finish(RequestError(INTERNAL_ERROR, "The session failed to open; resume it again"))
        elif self.current or worker.stopping or not worker.is_open:
            self.held.hold(call)
            self._prompt_held.set()
        else:
            self._begin(call)

    def start(self, handler: Handler) -> None:
        """Queue a turn that has no prompt."""
        self.prompt(Call(_UNPROMPTED, handler, _log_unless_cancelled))

    def cancel(self) -> None:
        self.held.reject_all()  # CANCEL-3
        if self.current:
            self.current.cancel()

    def advance(self) -> None:
        if self.held and not self.current and self._worker.is_open and not self._worker.stopping:
            self._begin(self.held.take())

    def _begin(self, call: Call) -> None:
        work = self.current = Foreground(self._lane, self._end_turn)
        work.launch(self._run_turn(work, call))

    async def _run_turn(self, work: Foreground, call: Call) -> None:
        if call.method == _UNPROMPTED:
            self._lane.report(RUNNING)
            turn = Turn(work, UserPrompt())
            await work.run(turn.prompt, self._handle, work, call.params, turn)
            return
        before = self._lane.status
        running, frame = self._lane.enter_encoded(RUNNING)
        prompt = await self._insert(call, [running], [frame])
        if prompt is None:
            if self._lane.status is running.update:
                self._lane.enter(before)
            else:  # a job began meanwhile, and its listing told the clients that we run
                self._lane.report(failure(_NOT_STORED))
            work.discard()
            self.current = None
            self.advance()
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
        hosted = self._worker.hosted
        try:
            frame = update_frame(echo)
            hosted.limits.check(frame, echo, _ECHO_SPARE)
            await hosted.commit(Entry([echo, *then], keys), [frame, *frames])
        except InvalidValue as error:
            call.finish(RequestError.invalid_params(f"prompt: as it is echoed, {error}"))
            return None
        except Exception as error:  # PROMPT-3
            logger.error("Could not store a prompt: %s", error)
            call.finish(error)
            return None
        call.finish(v2.PromptResponse(prompt.message_id))
        hosted.audience.hurry()  # so that clients take all this in while the handler runs
        return prompt

    async def take_prompt(self, work: Foreground, wait: bool) -> UserPrompt | None:
        await asyncio.sleep(0)  # so that a handler that polls in a loop lets prompts arrive
        while work is self.current and not work.cancelled and not work.concluding:
            if self._taking:
                if prompt := await self._taken(self._taking):
                    return prompt
            elif self.held and (call := self._take_steering()):
                self._taking = self._worker.tasks.own(self._insert(call, [], []))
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

    def _take_steering(self) -> Call | None:
        """Take the oldest prompt, unless it is a command. It overtakes turns that have none."""
        call = next((each for each in self.held if each.method != _UNPROMPTED), None)
        if call is None or self._command_in(text_of(call.params.prompt)):
            return None
        return self.held.take(self.held.index(call))

    async def _end_turn(self, status: v2.StateUpdate) -> None:
        """Send `idle` once it is stored, together with the author's data."""
        try:
            if self._taking:  # it shares this ending, so its echo has to come first
                await self._taken(self._taking)
            hosted = self._worker.hosted
            data = self._worker.changed_data()
            idle, frame = self._lane.enter_encoded(status)
            await hosted.commit(Entry([idle], {}, data), [frame])
            hosted.audience.hurry()
        except Exception as error:
            logger.error("Could not store the end of a turn: %s", error)
            problem = RequestError.of(error)
            # CANCEL-4. Work that is being stopped may have been cancelled by no user.
            if status.stop_reason == "cancelled" and not self._worker.stopping:
                self._lane.emit(v2.Notice("error", "The turn is not stored", problem.message))
            else:
                status = failure(problem)
            self._lane.report(status)
        finally:
            self.current = None
            self.advance()


def _log_unless_cancelled(outcome: RequestError) -> None:
    if outcome.code != RequestError.cancelled().code:
        logger.error("Could not start a turn: %s", outcome)
