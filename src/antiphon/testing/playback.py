"""Decides what a recorded agent says next, given what a live client has sent. No I/O.

A live client seldom sends just what the recorded one did. Its requests that open a session or
prompt one move the recording on, past whatever it did not do. Any other is answered as the nearest
such request was, and moves nothing.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Final, TypeAlias

from antiphon.check.recording import Entry
from antiphon.protocol.errors import INTERNAL_ERROR, UNSUPPORTED_VERSION
from antiphon.protocol.model import JsonObject

_MOVING: Final = ("session/new", "session/load", "session/resume", "session/prompt")

Key: TypeAlias = tuple[str, str]
"""What makes two messages of a client the same: the method and session, or a response's id."""


def _key(message: JsonObject) -> Key:
    if "method" not in message:
        return "", repr(message.get("id"))
    params = message.get("params")
    session_id = params.get("sessionId", "") if isinstance(params, dict) else ""
    return str(message["method"]), str(session_id)


def _is_request(message: Any) -> bool:
    return isinstance(message, dict) and "method" in message and "id" in message


class Playback:
    def __init__(self, entries: list[Entry]) -> None:
        self._entries = entries
        self._at = 0
        self._places: dict[Key, list[int]] = defaultdict(list)  # of the recorded requests
        self._answers: dict[int, JsonObject] = {}  # by the place of the request
        self._answered: dict[int, int] = {}  # the request's place, by its answer's
        self._requests: list[JsonObject] = []  # live ones that have no place yet
        self._live_ids: dict[int, Any] = {}  # by the place that a live request was given
        self._heard: set[Key] = set()  # responses and cancels
        self._asked: set[Key] = set()  # the responses that the live client owes
        self._skipping = False
        self._busy = False
        waiting: dict[str, int] = {}
        for place, (_, sender, message, _) in enumerate(entries):
            if sender == "client" and _is_request(message):
                self._places[_key(message)].append(place)
                waiting[repr(message["id"])] = place
            elif sender == "agent" and isinstance(message, dict) and "method" not in message:
                asked = waiting.pop(repr(message.get("id")), None)
                if asked is not None:
                    self._answers[asked], self._answered[place] = message, asked

    def hear(self, message: Any) -> None:
        if _is_request(message):
            self._requests.append(message)
        elif isinstance(message, dict):
            self._heard.add(_key(message))

    def due(self) -> Iterator[tuple[float, Any]]:
        """Yield what to send now, each message with the seconds that passed before it."""
        while True:
            if self._requests:
                yield from self._answer_out_of_turn()
            if self._at == len(self._entries):
                return
            entry = self._entries[self._at]
            if entry.sender == "agent":
                if (message := self._spoken(entry.message)) is not None:
                    before = self._entries[max(self._at - 1, 0)].time
                    yield entry.time - before if entry.time and before else 0, message
            elif not self._passes(entry.message):
                return
            self._at += 1

    def _spoken(self, message: Any) -> Any:
        if (asked := self._answered.get(self._at)) is not None:
            return message | {"id": self._live_ids.pop(asked)} if asked in self._live_ids else None
        if self._skipping:
            return None
        if _is_request(message):
            response = "", repr(message["id"])
            self._asked.add(response)
            self._heard.discard(response)  # ids may be used again
        elif (state := _state_in(message)) is not None:
            self._busy = state != "idle"
        return message

    def _passes(self, recorded: Any) -> bool:
        """Whether the live client has done what the recorded one did here, or need not."""
        if not isinstance(recorded, dict):
            return True
        key = _key(recorded)
        if not _is_request(recorded):
            owed = key in self._asked or (key[0] == "session/cancel" and not self._skipping)
            if owed and key not in self._heard and not self._requests:
                return False
            self._asked.discard(key)
            self._heard.discard(key)
            return True
        if live := next((each for each in self._requests if _key(each) == key), None):
            self._requests.remove(live)
            self._live_ids[self._at], self._skipping = live["id"], False
            return True
        if key[0] not in _MOVING and (self._live_ids or self._busy):
            return True  # work must not hang on a request that the client may never make
        self._skipping = self._skipping or bool(self._requests)
        return bool(self._requests)

    def _answer_out_of_turn(self) -> Iterator[tuple[float, Any]]:
        for request in self._requests.copy():
            key = _key(request)
            places = self._places.get(key, [])
            ahead = bisect_left(places, self._at)
            place = places[min(ahead, len(places) - 1)] if places else -1
            answer = self._answers.get(place)
            if key[0] == "initialize" and _is_v2(answer) and not _offers_v2(request):
                answer = _error(UNSUPPORTED_VERSION, "The recording is of ACP v2")
                answer["error"]["data"] = {"requested": 1, "supported": [2]}  # INIT-3
            elif place == self._at or (place > self._at and key[0] in _MOVING):
                continue
            elif key[0] in _MOVING or not answer:
                what = " for ".join(filter(None, key))
                answer = _error(INTERNAL_ERROR, f"The recording has no {what} left")
            self._requests.remove(request)
            yield 0, {**answer, "id": request["id"]}


def _error(code: int, message: str) -> JsonObject:
    return {"jsonrpc": "2.0", "error": {"code": code, "message": message}}


def _is_v2(answer: Any) -> bool:
    return _dig(answer, "result", "info") is not None


def _offers_v2(request: JsonObject) -> bool:
    return bool(_dig(request, "params", "protocolVersion") != 1)


def _state_in(message: Any) -> Any:
    update = _dig(message, "params", "update")
    return update.get("state") if _dig(update, "sessionUpdate") == "state_update" else None


def _dig(value: Any, *path: str) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value
