"""The `Endpoint` at the edge: turns typed messages into frames, and frames into typed messages."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable, Mapping
from itertools import count
from typing import Any, Final, TypeAlias

import msgspec
from msgspec import UNSET

from antiphon.protocol import frames, v2
from antiphon.protocol.call import Call, Endpoint
from antiphon.protocol.codec import decode
from antiphon.protocol.errors import (
    INTERNAL_ERROR,
    INVALID_REQUEST,
    PARSE_ERROR,
    ConnectionClosed,
    InvalidValue,
    RequestError,
)
from antiphon.protocol.frames import Envelope, Oversized, RequestId
from antiphon.protocol.limits import Limits
from antiphon.protocol.model import Method
from antiphon.transport import Flushable, Transport

logger = logging.getLogger("antiphon.rpc")

Methods: TypeAlias = Mapping[str, Method[Any, Any]]

_CANCEL: Final = v2.CANCEL_REQUEST.name
_UNREADABLE: Final = (ValueError, RecursionError, MemoryError)
_NULL: Final = msgspec.Raw(b"null")
_BELOW_USUAL: Final = 98  # bytes. No update or prompt is this short, but most responses are


class Peer:
    """Passes what arrives to `handler`, in order, and sends what it is given as an `Endpoint`.

    Params and results are plain JSON until `speak` names their types, and always for `initialize`,
    whose version decides its shape. A client sets `ignores_noise`, because agents log to stdout.
    """

    _decode_usual: Callable[[bytes], Any]

    def __init__(
        self, transport: Transport, limits: Limits, *, ignores_noise: bool = False
    ) -> None:
        self.transport = transport
        self.limits = limits
        self.ended: asyncio.Future[ConnectionClosed] = asyncio.get_running_loop().create_future()
        """Has the reason once no more can arrive. Shield it to wait, since others wait too."""
        self._ignores_noise = ignores_noise
        self._trivial_bytes = limits.trivial_bytes
        self._deaf_bytes = 4 * (limits.message_bytes + limits.backlog_bytes)
        self._send = transport.send
        self._flush = transport.flush if isinstance(transport, Flushable) else None
        self._ids = count()
        self._sent: dict[RequestId, Call] = {}
        self._received: dict[RequestId, Call] = {}
        self._all_answered: asyncio.Event | None = None
        self._reason: ConnectionClosed | None = None
        self.speak({}, {})

    def start(self, handler: Endpoint) -> None:
        self.handler = handler
        self.transport.start(self, self.limits.message_bytes)

    def speak(self, incoming: Methods, outgoing: Methods) -> None:
        """Read the peer's params by `incoming`, and its results by `outgoing`."""
        self._params = {name: m.params for name, m in incoming.items() if name != "initialize"}
        self._results = {name: m.result for name, m in outgoing.items() if name != "initialize"}
        self._requests = {name for name, m in incoming.items() if m.result}
        # Most of what a client gets is updates, and most of what an agent gets is prompts.
        self._takes_updates = frames.UPDATE in incoming
        usual = incoming.get(frames.UPDATE if self._takes_updates else frames.PROMPT)

        def decode_first(frame: bytes) -> Any:  # building the decoder now would delay the start
            if not usual:
                raise ValueError
            self._decode_usual = frames.exact_decoder(usual).decode
            return self._decode_usual(frame)

        self._decode_usual = decode_first

    async def finish_answering(self) -> None:
        """Wait until each of the peer's requests has been answered."""
        while self._received:
            self._all_answered = self._all_answered or asyncio.Event()
            await self._all_answered.wait()

    async def close(self, reason: str = "The connection was closed") -> None:
        self.input_ended(ConnectionClosed(reason))
        await self.transport.close()

    # Sending

    def request(self, call: Call) -> None:
        if self._reason:
            call.finish(self._reason)
            return
        request_id = call.id = next(self._ids)
        try:
            frame = frames.request_frame(request_id, call.method, call.params)
            if len(frame) > self._trivial_bytes:
                self.limits.check(frame, call.params)
        except InvalidValue as error:
            call.finish(error)
            return
        self._sent[request_id] = call
        call.on_withdraw = lambda: self.notify(_CANCEL, v2.CancelRequestNotification(request_id))
        self._send(frame)

    def notify(self, method: str, params: Any) -> None:
        frame = frames.notification_frame(method, params)
        self.limits.check(frame, params)
        self._send(frame)

    def update(self, notification: Any, frame: bytes | None) -> None:
        self._send(frame or frames.update_frame(notification))

    def _answer(self, request_id: RequestId, outcome: Any) -> None:
        del self._received[request_id]
        if self._all_answered and not self._received:
            self._all_answered.set()
            self._all_answered = None
        try:
            if isinstance(outcome, BaseException):
                frame = frames.error_frame(request_id, RequestError.of(outcome))
            else:
                frame = frames.result_frame(request_id, outcome)
                if len(frame) > self._trivial_bytes:
                    self.limits.check(frame, outcome)
        except InvalidValue as error:
            problem = RequestError(INTERNAL_ERROR, f"The answer cannot be sent: {error}")
            frame = frames.error_frame(request_id, problem)
        self._send(frame)

    def hurry(self) -> None:
        """Let the other end get on with what was sent, unless more answers may join it."""
        if self._flush and not self._received:
            self._flush()

    # Receiving

    def input_ended(self, reason: ConnectionClosed) -> None:
        if self._reason:
            return
        self._reason = reason
        sent, self._sent = self._sent, {}
        for call in sent.values():  # FRAME-7
            _guarded(call.finish, reason)
        if not self.ended.done():
            self.ended.set_result(reason)

    def frames_received(self, batch: list[bytes]) -> None:
        for frame in batch:
            try:
                size = len(frame)
                usual = self._decode_usual(frame) if size > _BELOW_USUAL else None
                if size > self._trivial_bytes and usual:
                    self.limits.check(frame, usual.params)
            except _UNREADABLE:
                usual = None
            try:
                if usual is None:
                    self._receive(frame)
                elif self._takes_updates:
                    self.handler.update(usual.params, frame)
                elif not self._reason:
                    self._take_request(usual.id, usual.method, usual.params)
            except Exception:  # which must not lose the messages behind it
                logger.exception("Failed to handle a message")

    def _receive(self, frame: bytes) -> None:
        if self._reason:
            return
        try:
            if type(frame) is Oversized:
                raise self.limits.too_long
            message = frames.read_envelope(frame)
            if len(frame) > self._trivial_bytes and self.limits.may_be_too_deep(frame):
                self.limits.check(frame, decode(Any, message.params or message.result or b"0"))
            if message.method is UNSET and (message.result or message.error):
                self._take_response(message)
            else:
                self._dispatch(message)
        except RecursionError:
            self._refuse(frames.read_head(frame), self.limits.too_deep)
        except MemoryError:  # small values take twenty times their size in JSON
            self._refuse(frames.read_head(frame), InvalidValue("it does not fit in memory"))
        except InvalidValue as error:
            self._refuse(frames.read_head(frame), error)
        except msgspec.ValidationError:
            if frame.lstrip().startswith(b"["):  # FRAME-2
                self._reject(None, _invalid("batches are not supported"))
            else:
                self._noise(frame, _invalid("expected an object"))
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            if frame.strip():
                self._noise(frame, RequestError(PARSE_ERROR, f"Parse error: {error}"))

    def _dispatch(self, message: Envelope) -> None:
        if message.jsonrpc != "2.0" or type(message.method) is not str:
            problem = _invalid('expected "jsonrpc": "2.0" and a method')
            if message.id is UNSET and message.method is UNSET:
                self._noise(b"an object that is no message", problem)
            else:
                self._reject(message.request_id, problem)
        elif message.id is UNSET:
            self._take_notification(message)
        elif message.request_id is None:
            self._reject(None, _invalid("an id is a string or an integer"))
        else:
            try:
                params = self._params_of(message)
            except InvalidValue as error:
                self._reject(message.id, RequestError.invalid_params(error))
            else:
                self._take_request(message.id, message.method, params)

    def _params_of(self, message: Envelope) -> Any:
        shape = self._params.get(message.method, Any)
        absent = not message.params or message.params == _NULL
        return decode(shape, b"{}" if absent else message.params)  # FRAME-5

    def _take_request(self, request_id: RequestId, method: str, params: Any) -> None:
        if request_id in self._received:
            self._reject(request_id, _invalid("that id is still pending"))
            return
        if len(self._received) >= (limit := self.limits.pending_requests):
            problem = f"Over the limit of {limit} pending requests"
            self._reject(request_id, RequestError(INTERNAL_ERROR, problem))
            return
        call = Call(method, params, lambda outcome: self._answer(request_id, outcome), request_id)
        self._received[request_id] = call
        try:
            self.handler.request(call)
        except RequestError as error:
            call.finish(error)
        except Exception as error:
            logger.exception("Failed to handle %r", method)
            call.finish(error)
        self._drop_if_deaf()

    def _take_notification(self, message: Envelope) -> None:
        try:
            if message.method == _CANCEL:
                request_id = decode(
                    v2.CancelRequestNotification, message.params or b"{}"
                ).request_id
                if request_id in self._received:
                    self._received[request_id].withdraw()
                return
            if message.method in self._requests:  # passed on, it would escape a request's checks
                raise InvalidValue("is missing", "id")
            params = self._params_of(message)
        except InvalidValue as error:
            logger.warning("Dropped an invalid %r: %r", message.method, str(error))
            return
        if message.method == frames.UPDATE and self._takes_updates:
            _guarded(self.handler.update, params, None)
        else:
            _guarded(self.handler.notify, message.method, params)

    def _take_response(self, message: Envelope) -> None:
        call = self._sent.get(message.id) if type(message.id) is int else None  # as all ours are
        if call is None:
            logger.debug("Dropped a response to no request: %.200r", bytes(message.error))
            return
        try:
            if message.error and message.error != _NULL:
                error = decode(v2.ErrorObject, message.error)
                data = None if error.data is UNSET else error.data
                outcome = RequestError(error.code, error.message, data)
            else:
                shape = self._results.get(call.method) or Any
                # Some peers send null where the schema wants an empty object.
                empty = not message.result or (message.result == _NULL and shape is not Any)
                outcome = decode(shape, b"{}" if empty else message.result)
        except (InvalidValue, UnicodeDecodeError) as error:
            outcome = RequestError(INTERNAL_ERROR, f"Invalid response to {call.method}: {error}")
        del self._sent[message.id]
        try:
            call.finish(outcome)
        except Exception:  # the caller's, which is no sign of a bad frame
            logger.exception("Failed to handle a response")

    def _refuse(self, head: Envelope, error: InvalidValue) -> None:
        """Tell whoever waits for a message that it was past a limit."""
        logger.warning("Dropped a message: %s", error)
        if head.method is UNSET and head.request_id is not None:
            if call := self._sent.pop(head.id, None):
                problem = f"Invalid response to {call.method}: {error}"
                call.finish(RequestError(INTERNAL_ERROR, problem))
        elif not (self._ignores_noise and head.method is not UNSET and head.id is UNSET):
            self._reject(head.request_id, _invalid(error))

    def _noise(self, frame: bytes, problem: RequestError) -> None:
        if self._ignores_noise:
            logger.debug("Ignored a line that is no message: %r", frame[:200])
        else:
            self._reject(None, problem)

    def _reject(self, request_id: RequestId | None, problem: RequestError) -> None:
        self._send(frames.error_frame(request_id, problem))
        self._drop_if_deaf()

    def _drop_if_deaf(self) -> None:
        """Bound the answers that pile up for a peer that sends but never reads."""
        if self.transport.backlog > self._deaf_bytes:
            self.input_ended(ConnectionClosed("The peer sends requests but reads no answers"))


def _invalid(problem: object) -> RequestError:
    return RequestError(INVALID_REQUEST, f"Invalid request: {problem}")


def _guarded(step: Callable[..., object], *arguments: Any) -> None:
    """Keep a fault in handling one message from losing those behind it."""
    try:
        step(*arguments)
    except Exception:
        logger.exception("Failed to handle a message")
