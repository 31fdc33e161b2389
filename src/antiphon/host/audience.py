"""The clients attached to one session: who hears what, who is asked, and who sets the pace."""

from __future__ import annotations

import asyncio
from collections import deque
from typing import Any

from antiphon.host.backend import Caller
from antiphon.protocol import v2
from antiphon.protocol.call import Call
from antiphon.protocol.capabilities import client_takes
from antiphon.protocol.errors import ConnectionClosed, NotSupported, RequestError
from antiphon.protocol.limits import Limits
from antiphon.transport import HIGH_WATER

_KEPT_NOTICES = 32


class Audience:
    def __init__(self, limits: Limits) -> None:
        self.callers: tuple[Caller, ...] = ()
        self._limits = limits
        self._questions: dict[Call, dict[Caller, Call]] = {}  # each with the copies still out
        self._sent_to_url: dict[str, Caller] = {}
        self._missed_notices: deque[v2.SessionNotification] = deque(maxlen=_KEPT_NOTICES)
        self._changed = asyncio.Event()

    @property
    def actors(self) -> list[Caller]:
        """The clients that may do more than watch."""
        return [caller for caller in self.callers if not caller.guard.watch_only]

    def attach(self, caller: Caller) -> None:
        """Send `caller` every update from now on, and put the open questions to it."""
        self.callers += (caller,)
        self._changed.set()
        while self._missed_notices:
            caller.client.update(self._missed_notices.popleft(), None)
        for question in list(self._questions):
            self._put(question)

    def mute(self, caller: Caller) -> None:
        """Stop sending to `caller`, but still accept its answers."""
        self.callers = tuple(other for other in self.callers if other is not caller)
        self._changed.set()

    def detach(self, caller: Caller) -> None:
        self.mute(caller)
        self._sent_to_url = {key: c for key, c in self._sent_to_url.items() if c is not caller}
        for question, copies in list(self._questions.items()):
            if copy := copies.pop(caller, None):
                copy.withdraw()
                self._put(question)

    def hurry(self) -> None:
        for caller in self.callers:
            caller.peer.hurry()

    def unheard(self, notification: v2.SessionNotification) -> None:
        """Keep a notice that nobody was there for. All else can be told from the state."""
        if type(notification.update) is v2.Notice:
            self._missed_notices.append(notification)

    def notify(self, method: str, params: Any) -> None:
        callers = self.callers
        if isinstance(params, v2.CompleteElicitationNotification):  # ELI-7
            asked = self._sent_to_url.pop(params.elicitation_id, None)
            callers = (asked,) if asked else ()
        for caller in callers:
            if method != "quota/status_update" or method in caller.schema.CLIENT_METHODS:
                caller.client.notify(method, params)

    def ask(self, question: Call) -> None:
        """Put a request to all who can answer it. With nobody attached, it waits for a resume."""
        if question.withdrawn:
            question.finish(RequestError.cancelled())
            return
        self._questions[question] = {}
        question.on_withdraw = lambda: self._settle(question, RequestError.cancelled())
        self._put(question)

    def _put(self, question: Call) -> None:
        method, params = question.method, question.params
        actors = self.actors
        able = [c for c in actors if client_takes(c.capabilities, method, params)]
        for caller in able:
            copies = self._questions.get(question)
            if copies is not None and caller not in copies:
                copies[caller] = self._copy(question, caller)
                caller.client.request(copies[caller])
        if actors and not able and not self._questions.get(question, True):
            problem = f"The client does not support this kind of {method} request"
            self._settle(question, NotSupported(problem))

    def _copy(self, question: Call, caller: Caller) -> Call:
        def answered(outcome: Any) -> None:
            copies = self._questions.get(question, {})
            if copies.get(caller) is not copy:
                return
            del copies[caller]
            if isinstance(outcome, ConnectionClosed) or (isinstance(outcome, Exception) and copies):
                return  # somebody else may yet answer
            if isinstance(outcome, v2.ElicitationAccepted) and isinstance(
                question.params, v2.UrlElicitation
            ):
                self._sent_to_url[question.params.elicitation_id] = caller
            self._settle(question, outcome)

        copy = Call(question.method, question.params, answered)
        return copy

    def _settle(self, question: Call, outcome: Any) -> None:
        for copy in self._questions.pop(question, {}).values():
            copy.withdraw()
        question.finish(outcome)

    async def keep_pace(self) -> None:
        """Wait for the quickest client, and drop those too far behind it. They can resume."""
        while self.callers:
            transports = [caller.peer.transport for caller in self.callers]
            least = min(transport.backlog for transport in transports)
            if all(caller.guard.watch_only for caller in self.callers):
                least = 0  # watching holds no work up
            for caller in self.callers:
                if caller.peer.transport.backlog > least + self._limits.backlog_bytes:
                    self.detach(caller)
                    caller.peer.input_ended(ConnectionClosed("The client fell too far behind"))
            if least <= HIGH_WATER:
                return
            self._changed.clear()
            waits = [self._changed.wait(), *(transport.drain() for transport in transports)]
            tasks = [asyncio.ensure_future(wait) for wait in waits]
            try:
                await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            finally:
                for task in tasks:
                    task.cancel()
            if not self._changed.is_set():
                return
