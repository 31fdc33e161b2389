"""Restores the order that another server's HTTP streams lose against each other. No I/O."""

from __future__ import annotations

from collections import deque

from antiphon.transport.network.routing import RESUMING, Route


class Ordering:
    def __init__(self) -> None:
        self._resuming: dict[object, str] = {}  # sessions, by the id of the request
        self._held: dict[str, list[bytes]] = {}  # for sessions that replay on the other stream
        self._asked: deque[object] = deque(maxlen=1024)
        self._early_cancels: deque[tuple[object, bytes]] = deque(maxlen=1024)

    def sent(self, route: Route) -> None:
        if route.method in RESUMING and route.session is not None:
            self._resuming[route.id] = route.session

    def received(self, frame: bytes, route: Route, stream: str | None) -> list[bytes]:
        """Return what may be delivered, now that `frame` came on a session's stream or on none."""
        frames = [frame]
        if route.is_request:
            self._asked.append(route.id)
            frames += [cancel for target, cancel in self._early_cancels if target == route.id]
        elif route.method is None and route.id in self._resuming:
            return frames + self._held.pop(self._resuming.pop(route.id), [])
        elif (target := route.cancelled) is not None and target not in self._asked:
            self._early_cancels.append((target, frame))
            return []
        if stream in self._held:  # live updates must not beat the end of the replay
            self._held[stream] += frames
            return []
        if stream is None and (session := route.session) and session in self._resuming.values():
            self._held.setdefault(session, [])
        return frames
