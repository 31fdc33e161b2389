"""Questions to a session's clients on every server. The first answer wins."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Final

from antiphon.host.audience import Audience
from antiphon.host.shared.letters import ANSWER, SHOWN, Outcome, Question
from antiphon.protocol import v2
from antiphon.protocol.call import Call
from antiphon.protocol.errors import RequestError

_SECOND_OPINION: Final = 1.0  # seconds for another server to say that its client can answer


class Poll:
    """The owner's side of one question. A failure counts only if no other client may answer."""

    def __init__(self, question: Call, audience: Audience, on_end: Callable[[], object]) -> None:
        self.method = question.method
        self.shown_by: set[str] = set()
        self._question = question
        self._audience = audience
        self._on_end = on_end
        self._here = Call(question.method, question.params, partial(self.answer, ""))
        self._over = False
        question.on_withdraw = self.cancel

    def put_here(self) -> None:
        self._audience.ask(self._here)

    def cancel(self) -> None:
        self._end(RequestError.cancelled())

    def answer(self, server: str, outcome: Any) -> None:
        self.shown_by.discard(server)
        if not isinstance(outcome, Exception):
            self._end(outcome)
        elif not self._over:
            asyncio.get_running_loop().call_later(_SECOND_OPINION, self._fail, outcome)

    def _fail(self, error: Exception) -> None:
        if not self.shown_by and (self._here.finished or not self._audience.actors):
            self._end(error)

    def _end(self, outcome: Any) -> None:
        if not self._over:
            self._over = True
            self._here.withdraw()
            self._on_end()
            self._question.finish(outcome)


class Copies:
    """A follower's side: the owner's open questions, as they are put to the clients here."""

    def __init__(self, audience: Audience, tell: Callable[[str, str, Any], object]) -> None:
        self._audience = audience
        self._tell = tell
        self._calls: dict[str, Call] = {}

    def withdraw_all_but(self, standing: Mapping[str, Question]) -> None:
        for question_id in self._calls.keys() - standing.keys():
            self._calls.pop(question_id).withdraw()

    def put(self, standing: Mapping[str, Question]) -> None:
        for question in standing.values():
            if question.id not in self._calls:
                params = question.params(v2.CLIENT_METHODS)
                call = Call(question.method, params, partial(self._answered, question.id))
                self._calls[question.id] = call
                self._audience.ask(call)
                if self._audience.actors and not call.finished:
                    self._tell(SHOWN, question.id, None)

    def _answered(self, question_id: str, outcome: Any) -> None:
        if question_id in self._calls:
            self._tell(ANSWER, question_id, Outcome.of(question_id, outcome))
