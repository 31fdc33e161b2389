"""Prompts that the agent has been given, until their answers are stored and sent."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Final

from msgspec import structs

from antiphon.host.session import HostedSession
from antiphon.protocol import v2
from antiphon.protocol.call import Call
from antiphon.protocol.errors import ConnectionClosed, RequestError, StoreError
from antiphon.relay.run import Run
from antiphon.relay.valve import Valve
from antiphon.rpc.tasks import Tasks
from antiphon.store.contract import Entry

logger = logging.getLogger("antiphon.relay")

_ECHO_WAIT: Final = 0.5  # for an echo that trails its answer (PROMPT-5), and may never come


class Prompts:
    def __init__(
        self, hosted: HostedSession, tasks: Tasks, unechoed: Callable[[str], object]
    ) -> None:
        self.unstarted = False
        """Whether a prompt was inserted since the agent last reported its state."""
        self.stand_ins: set[str] = set()
        """The messages that we have echoed, and the agent still has not."""
        self.closed = False
        self._hosted = hosted
        self._unechoed = unechoed
        self._tasks = tasks
        self._pending = 0
        self._echoes: dict[str, None] = {}  # in order, and so far with no answer
        self._awaited: dict[str, asyncio.Event] = {}

    @property
    def under_way(self) -> bool:
        return self.unstarted or self._pending > 0

    def forward(self, call: Call, run: Run) -> None:
        self._pending += 1
        run.send(call.relayed(call.method, call.params, partial(self._answered, call, run.valve)))

    def echoed(self, message_id: str) -> None:
        if event := self._awaited.pop(message_id, None):
            event.set()
        elif message_id in self.stand_ins:  # the agent's own echo may come in chunks
            self.stand_ins.remove(message_id)
            self._hosted.emit(self._echo(message_id, []))
        elif self._pending and message_id not in self._hosted.tree.root.user_messages:
            self._echoes[message_id] = None
            self.unstarted = True

    def _answered(self, call: Call, valve: Valve, outcome: Any) -> None:
        stored = self._hosted.tree.root.user_messages
        if isinstance(outcome, ConnectionClosed) and self._echoes:  # PROMPT-3
            outcome = v2.PromptResponse(next(iter(self._echoes)))
        if isinstance(outcome, Exception):
            call.finish(outcome)
        elif self.closed:  # an answer would promise storage
            call.finish(RequestError.cancelled())
        elif outcome.message_id in self._echoes or outcome.message_id in stored:
            self._echoes.pop(outcome.message_id, None)
            self._acknowledge(call, valve, outcome)
        else:
            self.unstarted = True
            echo = self._awaited.setdefault(outcome.message_id, asyncio.Event())
            self._tasks.spawn(self._acknowledge_after(echo, call, valve, outcome))
        self._pending -= 1
        if not self._pending:
            self._echoes.clear()

    async def _acknowledge_after(
        self, echo: asyncio.Event, call: Call, valve: Valve, response: v2.PromptResponse
    ) -> None:
        message_id, echoes = response.message_id, []
        try:
            await asyncio.wait_for(echo.wait(), _ECHO_WAIT)
        except TimeoutError:
            # An agent that had the key from an owner that died does not echo it again (KEY-2).
            if self._awaited.pop(message_id, None):
                self.stand_ins.add(message_id)
                self._unechoed(message_id)
                echoes.append(self._echo(message_id, call.params.prompt))
        self._acknowledge(call, valve, response, *echoes)

    def _echo(self, message_id: str, content: list[v2.ContentBlock]) -> v2.SessionNotification:
        return v2.SessionNotification(self._hosted.id, v2.UserMessage(message_id, content))

    def _acknowledge(
        self, call: Call, valve: Valve, response: v2.PromptResponse, *echoes: v2.SessionNotification
    ) -> None:
        journal, key = self._hosted.journal, call.params.idempotency_key
        keys = {key: response.message_id} if key else {}
        journal.record = structs.replace(journal.record, updated_at=time.time())

        async def answer(committed: Awaitable[None]) -> None:
            try:
                await committed
            except StoreError as error:
                # An answer would promise storage, and an error would deny the insertion (PROMPT-3).
                logger.error("Could not store a prompt: %s", error)
                journal.keys |= keys
                await self._drop_clients(f"Could not store a prompt: {error}")
            finally:
                valve.release_output()
            call.finish(response)

        # A v1 agent keeps no keys. Its prompt was sent in this very step, and waits for the commit.
        valve.hold_output()
        self._tasks.spawn(answer(self._hosted.commit(Entry(list(echoes), keys))))

    async def _drop_clients(self, reason: str) -> None:
        await asyncio.gather(*(c.peer.close(reason) for c in self._hosted.audience.callers))
