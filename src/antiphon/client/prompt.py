"""A prompt that was sent, and how its work ended."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Generator
from typing import TYPE_CHECKING, Any, Self

from msgspec import UNSET, Struct

from antiphon import tracing
from antiphon.client.feed import Feed
from antiphon.protocol import v2
from antiphon.protocol.call import Call
from antiphon.protocol.errors import REQUEST_CANCELLED, RequestError
from antiphon.protocol.frames import PROMPT
from antiphon.session.endings import Ending
from antiphon.session.items import Item, Message

if TYPE_CHECKING:
    from antiphon.client.session import Session
    from antiphon.protocol.unstable import Usage


class PromptResult(Struct, eq=False):
    """`message_id` is None if the prompt was cancelled before it entered the conversation."""

    message_id: str | None
    status: v2.StateUpdate
    items: list[Item]
    """What the work added to the timeline, behind the prompt itself."""

    @property
    def stop_reason(self) -> v2.StopReason | None:
        """Why the work ended, if the agent said."""
        return self.status.stop_reason or None

    @property
    def error(self) -> v2.ErrorObject | None:
        """Why the work failed, if the stop reason is `error` and the agent said."""
        return self.status.error or None

    @property
    def usage(self) -> Usage | None:
        """The tokens that the work took, if both ends are `unstable` and the agent counted."""
        return getattr(self.status, "usage", None) or None

    @property
    def text(self) -> str:
        """The agent's messages, with a blank line between them."""
        said = (item.text for item in self.items if type(item) is Message and item.role == "agent")
        return "\n\n".join(filter(None, said))

    def __repr__(self) -> str:
        return f"<PromptResult {self.stop_reason}: {self.text[:60]!r}>"


class Prompt:
    """Await it for the result, iterate over it for the updates until then, or cancel it.

    Leaving the loop, or cancelling the task that waits, leaves the agent's work alone.
    """

    _cancel_once_inserted = False
    _feed_dropped = False  # because it was awaited, with no loop over it in sight
    _ended: asyncio.Event | None = None  # once somebody has to wait

    def __init__(self, session: Session, request: v2.PromptRequest, may_be_retry: bool) -> None:
        self.request = request
        self.message_id: str | None = None
        """The id of the user's message, once the agent has inserted it."""
        self._session = session
        self._view = view = session._view
        self._may_be_retry = may_be_retry
        self._feed = view.feed_for_prompt()
        self._iterated = False
        self._result: PromptResult | None = None
        self._error: BaseException | None = None
        self._watch = view.endings.open(self._work_ended)
        self._span: tracing.Span | None = None
        if tracing.enabled():
            self._span = tracing.Span("acp.prompt", "client", {"acp.session.id": session.id})
            request.meta = self._span.carried_in(request.meta or None) or UNSET
        self._call = Call(PROMPT, request, self._answered)

    @property
    def done(self) -> bool:
        """Whether its work has ended, in whatever way."""
        return self._result is not None or self._error is not None

    def __aiter__(self) -> AsyncIterator[v2.SessionUpdate]:
        updates = self._iterate().read()
        callbacks = self._session._callbacks
        return callbacks.ending(updates) if callbacks else updates

    def _iterate(self) -> Feed:
        if self._feed_dropped and not self._iterated and not self.done:
            self._view.restore_feed(self._feed)  # as for a reader's task that had yet to start
        self._iterated = True
        return self._feed

    def __await__(self) -> Generator[Any, None, PromptResult]:
        if not self._iterated:
            self._feed_dropped = True
            self._view.drop_feed(self._feed)
        if not self._result:
            yield from self._end().__await__()
        if self._session._callbacks:
            yield from self._session._callbacks.finished().__await__()
        if self._error:
            raise self._error
        assert self._result
        return self._result

    async def _end(self) -> None:
        if not self.done:
            self._ended = self._ended or asyncio.Event()
            await self._ended.wait()

    def cancel(self) -> Self:
        """Stop this prompt's work. Awaiting what this returns waits until it has stopped.

        A prompt that is still held is withdrawn, and the work ahead of it goes on.
        """
        if self.done:
            return self
        if self.message_id is None and not self._watch.alone:
            self._cancel_once_inserted = True
            self._call.withdraw()
            self._session._expect_end([self])
        else:
            self._session.cancel()
        return self

    def _answered(self, outcome: v2.PromptResponse | BaseException) -> None:
        if isinstance(outcome, BaseException):
            self._fail(outcome)
        else:
            self.message_id = outcome.message_id
            self._view.endings.answered(self._watch, outcome.message_id)
            if self._cancel_once_inserted:
                self.cancel()
            if self._may_be_retry and not self.done and not self._echoed:
                # A retry gets no echo. One more round trip tells that from an echo on its way.
                self._session._round_trip(self._no_echo_came)

    @property
    def _echoed(self) -> bool:
        return self.message_id in self._view.state.user_messages

    def _no_echo_came(self) -> None:
        if not self._echoed:
            self._view.endings.inserted_earlier(self._watch)

    def _work_ended(self, ending: Ending) -> None:
        state = self._view.state
        echo = state.user_messages.get(self.message_id or "")
        start = echo.index + 1 if echo else self._watch.known_items
        items = state.timeline[start : ending.timeline_end]
        if echo and echo.index < self._watch.known_items:  # a retry: its answer came long ago
            later = (at for at, item in enumerate(items) if getattr(item, "role", "") == "user")
            items = items[: next(later, None)]
        self._result = PromptResult(self.message_id, ending.status, items)
        self._finish()

    def _fail(self, error: BaseException) -> None:
        if self.done:
            return
        self._view.endings.forget(self._watch)
        if isinstance(error, RequestError) and error.code == REQUEST_CANCELLED:
            cancelled = v2.StateUpdate("idle", stop_reason="cancelled")
            self._result = PromptResult(self.message_id, cancelled, [])
        else:
            self._error = error
        self._finish()

    def _finish(self) -> None:
        if self._span:
            self._span.end(self._result.stop_reason if self._result else "error", self._error)
        self._view.drop_feed(self._feed)
        self._feed.close(self._error)
        self._session._prompt_ended(self)
        if self._ended:
            self._ended.set()
