"""The rule monitor: reads a conversation, message by message, and judges both sides. No I/O."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Final

from antiphon.check import shapes
from antiphon.check.conversation import OTHER, Conversation, Message, Request
from antiphon.check.recording import parse
from antiphon.check.report import MUST, SHOULD, Breach, Check, Report, Side
from antiphon.check.rules import LINGERING, SUBJECTS, refusals
from antiphon.check.rules.negotiation import Negotiation
from antiphon.protocol import errors, v1, v2
from antiphon.protocol.codec import encode
from antiphon.protocol.errors import InvalidValue
from antiphon.protocol.frames import read_envelope, read_head
from antiphon.protocol.model import JsonObject

JSON_RPC = Check("FRAME-1", "both", "each line is one JSON-RPC 2.0 message in UTF-8", v1=MUST)
NO_BATCHES = Check("FRAME-2", "both", "no batch is sent")
BATCH_REFUSED = Check("FRAME-2", "both", "a batch gets one -32600 with a null id")
GOOD_ID = Check("FRAME-3", "both", "a request's id is a string or an integer")
FREE_ID = Check("FRAME-3", "both", "the id of a pending request is not reused", v1=MUST)
BAD_ID_REFUSED = Check("FRAME-3", "both", "a null or fractional id gets -32600 with a null id")
SOLICITED = Check("FRAME-4", "both", "a response answers a pending request, once", v1=MUST)
ANSWERED = Check("FRAME-4", "both", "every request is answered", v1=MUST)
NOISE_REFUSED = Check(
    "FRAME-5", "agent", "a line that is not JSON gets -32700", v2=SHOULD, v1=SHOULD
)
CUSTOM_METHODS = Check("EXT-1", "both", "a custom method starts with '_'", v1=MUST)

_NULL_ID_CODES: Final = {
    NOISE_REFUSED: errors.PARSE_ERROR,
    BATCH_REFUSED: errors.INVALID_REQUEST,
    BAD_ID_REFUSED: errors.INVALID_REQUEST,
}
_METHODS: Final = {
    (version, sender): {**table, schema.CANCEL_REQUEST.name: schema.CANCEL_REQUEST}
    for version, schema in ((1, v1), (2, v2))
    for sender, table in (("client", schema.AGENT_METHODS), ("agent", schema.CLIENT_METHODS))
}
_NOT_JSON: Final = object()


class Monitor:
    """Judges one connection. Give it every message, in the order that one end saw them.

    The other end saw another order, so a message is never blamed for ignoring one that may still
    have been on its way.
    """

    def __init__(self, report: Report | None = None, scenario: str = "") -> None:
        self.report = report or Report()
        self.talk = Conversation(self.report, scenario)
        self._negotiation = Negotiation(self.talk)
        self._unreadable: Counter[tuple[Check, Side]] = Counter()
        self._unowed: set[tuple[Side, str]] = set()  # ids that may be answered, but need not be
        self._watchers: dict[tuple[int | None, str], list[Callable[[Message], None]]]
        self._watchers = defaultdict(list)
        for subject in (self._negotiation, *(subject(self.talk) for subject in SUBJECTS)):
            for name, handler in vars(type(subject)).items():
                topics, only = getattr(handler, "watches", ((), None))
                for key in ((v, topic) for v in ((only,) if only else (1, 2)) for topic in topics):
                    self._watchers[key].append(getattr(subject, name))

    @property
    def breaches(self) -> list[Breach]:
        """The rules broken so far."""
        return self.report.breaches

    def see(
        self, sender: Side, message: Any, *, line: int | None = None, time: float | None = None
    ) -> None:
        """Judge the next message: a line's bytes, or parsed JSON. `time` is in seconds."""
        talk = self.talk
        seen = talk.message = Message(sender, line or talk.message.line + 1, time, message)
        if isinstance(message, bytes):
            if not message or message.isspace():
                return
            try:
                message = parse(message)
            except ValueError:
                message = _NOT_JSON
        if isinstance(message, list):
            self._see_batch(seen, message)
        elif problem := _not_json_rpc(message):
            talk.judge(JSON_RPC, False, problem)
            if message is _NOT_JSON:
                self._see_noise(seen)
            elif isinstance(message, dict):
                self._excuse(seen, message)
        else:
            talk.judge(JSON_RPC, True)
            talk.judge(NO_BATCHES, True)
            (self._see_call if "method" in message else self._see_response)(seen, message)

    def overdue(self) -> None:
        """Blame whatever is still owed. Call it when there has been ample time to send it."""
        for sender, requests in self.talk.pending.items():
            for request in requests.values():
                found = f"no answer to {request.method}"
                self.talk.judge(ANSWERED, False, found, OTHER[sender], request.place)
        for check, key in list(self.talk.debts):
            self.talk.settle(check, key, False)
        self.talk.decide()

    def finish(self) -> Report:
        """End the conversation. It may have been cut short, so a missing answer is no fault."""
        for check, key in list(self.talk.debts):
            self.talk.settle(check, key, False if check in LINGERING else None)
        self.talk.decide()
        return self.report

    def _see_noise(self, seen: Message) -> None:
        # A tolerant receiver may still make out an id, and answer that.
        request_id = read_head(seen.source).request_id
        with suppress(ValueError, RecursionError):
            request_id = read_envelope(seen.source).request_id
        if request_id is not None:
            self._excuse(seen, {"id": request_id})
        elif seen.sender == "client":
            self._owe_refusal(NOISE_REFUSED, seen)

    def _see_batch(self, seen: Message, batch: list[Any]) -> None:
        self.talk.judge(NO_BATCHES, False, "an array")
        self._owe_refusal(BATCH_REFUSED, seen)
        for element in batch:
            if isinstance(element, dict):
                self._excuse(seen, element)

    def _excuse(self, seen: Message, message: JsonObject) -> None:
        """Keep one fault from being blamed again, on the side that has to cope with it."""
        request_id = message.get("id")
        if "result" not in message and "error" not in message:
            self._unowed.add((seen.sender, repr(request_id)))
        elif isinstance(request_id, str | int):
            self.talk.pending[OTHER[seen.sender]].pop(request_id, None)

    def _owe_refusal(self, check: Check, seen: Message) -> None:
        receiver = OTHER[seen.sender]
        self._unreadable[check, receiver] += 1
        self.talk.owe(check, receiver, "no such error", receiver)

    def _see_call(self, seen: Message, message: JsonObject) -> None:
        talk = self.talk
        name, params = message["method"], message.get("params", {})
        seen.topic = name
        if type(params) is dict and type(session_id := params.get("sessionId")) is str:
            seen.session = talk.session(session_id)
        if "id" in message and not self._admit(seen, message):
            return
        if name == "initialize" and seen.sender == "client" and seen.request:
            self._negotiation.initialize(seen, params)
        elif talk.version:
            self._dispatch(seen, params, talk.version)
        elif seen.sender == "agent" or not (handshake := talk.awaits("initialize")):
            self._negotiation.too_early(seen)
        elif seen.request:  # sent ahead of the answer, so it may well be served
            handshake.callbacks.append(lambda answer: self._dispatch_late(seen, params))

    def _dispatch_late(self, seen: Message, params: Any) -> None:
        if self.talk.version:
            self.talk.message = seen
            self._dispatch(seen, params, self.talk.version)

    def _dispatch(self, seen: Message, params: Any, version: int) -> None:
        talk, name = self.talk, seen.topic
        method = _METHODS[version, seen.sender].get(name)
        if not method:
            self._see_extension(seen)
        elif (method.result is None) != (seen.request is None):
            talk.judge(shapes.VALID, False, f"{name} {'with' if seen.request else 'without'} an id")
        elif self._read_params(seen, method.params, params):
            if seen.request:
                seen.request.result_shape = method.result
                self._tell("request", seen)
            if seen.sender == "agent" and seen.session:
                self._tell("agent", seen)
            self._tell(seen.topic, seen)

    def _admit(self, seen: Message, message: JsonObject) -> bool:
        """Start waiting for the answer to a request, if its id allows one."""
        talk, request_id = self.talk, message["id"]
        is_whole = type(request_id) is float and request_id.is_integer()
        is_good = is_whole or type(request_id) in (str, int)
        talk.judge(GOOD_ID, is_good, f"the id {request_id!r}")
        if not is_good:
            self._owe_refusal(BAD_ID_REFUSED, seen)
            self._excuse(seen, message)
            return False
        pending = talk.pending[seen.sender]
        talk.judge(FREE_ID, request_id not in pending, f"the id {request_id!r} again")
        if request_id in pending:
            pending[request_id].twins += 1
            self._excuse(seen, message)
            return False
        request = Request(seen.topic, seen.sender, seen.place, seen.session)
        seen.request = pending[request_id] = request
        return True

    def _see_extension(self, seen: Message) -> None:
        name = seen.topic
        if name not in shapes.UNSTABLE_METHODS:
            self.talk.judge(CUSTOM_METHODS, name.startswith(("_", "$/")), name)
        if seen.request:
            self._tell("extension", seen)

    def _read_params(self, seen: Message, shape: Any, params: Any) -> bool:
        is_update = seen.topic == "session/update"
        if is_update and shapes.is_plain_chunk(params, shape):
            self.talk.judge(shapes.VALID, True)
        else:
            try:
                params = shapes.inspect(self.talk, shape, params)
            except InvalidValue as error:
                if seen.request:
                    refusals.malformed(seen, error)
                return False
        seen.body = params["update"] if is_update else params
        if is_update:
            seen.topic = "update:" + seen.body["sessionUpdate"]
        return True

    def _see_response(self, seen: Message, message: JsonObject) -> None:
        talk, request_id, asker = self.talk, message["id"], OTHER[seen.sender]
        if "error" in message:
            seen.error = {}
            with suppress(InvalidValue):
                seen.error = shapes.inspect(talk, v2.ErrorObject, message["error"])
        is_id = type(request_id) in (str, int, float)
        request = talk.pending[asker].get(request_id) if is_id else None
        if request is None:
            self._see_stray(seen, request_id)
            return
        if request.twins and seen.code == errors.INVALID_REQUEST:
            request.twins -= 1
            return
        if request.twins:  # there is no telling whose answer this is
            request.result_shape, request.refusals = None, []
        del talk.pending[asker][request_id]
        talk.judge(SOLICITED, True)
        talk.judge(ANSWERED, True)
        seen.topic, seen.request, seen.session = request.method, request, request.session
        if seen.error is None and request.method == "initialize" and asker == "client":
            seen.body = message["result"]  # its shape depends on the version that it names
        elif seen.error is None and request.result_shape:
            with suppress(InvalidValue):
                seen.body = shapes.inspect(talk, request.result_shape, message["result"])
        elif seen.error is None and request.method == "session/fork":
            seen.body = message["result"]
        refusals.judge_answer(talk, seen)
        for callback in request.callbacks:
            callback(seen)
        if seen.body is not None and request.result_shape:
            self._tell("result:" + request.method, seen)

    def _see_stray(self, seen: Message, request_id: Any) -> None:
        side = seen.sender
        if request_id is None:
            for check, code in _NULL_ID_CODES.items():
                if seen.code == code and self._unreadable[check, side]:
                    self._unreadable[check, side] -= 1
                    if not self._unreadable[check, side]:
                        self.talk.settle(check, side)
                    return
            # A line may be unreadable to its receiver alone: too long, say, or too deep.
            if seen.code in _NULL_ID_CODES.values():
                return
        if (OTHER[side], repr(request_id)) not in self._unowed:
            self.talk.judge(
                SOLICITED, False, f"{seen.outcome} for the id {encode(request_id).decode()}"
            )

    def _tell(self, topic: str, seen: Message) -> None:
        for watcher in self._watchers.get((self.talk.version, topic), ()):
            watcher(seen)


def _not_json_rpc(message: Any) -> str:
    if type(message) is not dict:
        return "a line that is not JSON" if message is _NOT_JSON else "JSON that is not an object"
    if message.get("jsonrpc") != "2.0":
        return 'no "jsonrpc": "2.0"'
    if "method" in message:
        return "" if type(message["method"]) is str else "a method that is not a string"
    if "id" not in message or ("result" in message) == ("error" in message):
        return "neither a method nor an id with exactly one of result and error"
    return ""
