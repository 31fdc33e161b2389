"""A link to a served agent that outlives its connections."""

from __future__ import annotations

import asyncio
import logging
import os
import random
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import partial
from time import monotonic
from typing import Any, Final

from msgspec import structs

from antiphon.client.mirror import Mirror
from antiphon.client.negotiation import Dial, Link
from antiphon.protocol import v2
from antiphon.protocol.call import Call, Endpoint
from antiphon.protocol.errors import (
    AUTH_REQUIRED,
    INVALID_PARAMS,
    NOT_FOUND,
    ConnectionClosed,
    RequestError,
)
from antiphon.rpc.peer import Peer
from antiphon.rpc.tasks import outcome_of
from antiphon.session.state import SessionState
from antiphon.session.tree import SessionTree
from antiphon.transport import Transport
from antiphon.transport.network import Denied

logger = logging.getLogger("antiphon.client")

_FIRST_DELAY: Final = 0.05
_LONGEST_DELAY: Final = 5.0
_SHORTEST_DIAL: Final = 1.0
_MAX_WAITING: Final = 4096
_IN_DOUBT: Final = "The connection was cut before the agent confirmed the cancel"


def lasting(link: Link, dial: Dial, client: Endpoint, patience: float) -> Link:
    """Return a link that dials again when it is cut, for up to `patience` seconds each time."""
    line = _Reconnecting(link, dial, client, patience)
    resources = AsyncExitStack()
    resources.push_async_callback(line.close)
    return link._replace(agent=line, peer=line, resources=resources)


class _Reconnecting:
    """The `Endpoint` towards the agent. What it is given during a cut waits, in order."""

    def __init__(self, link: Link, dial: Dial, client: Endpoint, patience: float) -> None:
        self.ended: asyncio.Future[ConnectionClosed] = asyncio.get_running_loop().create_future()
        self._link = link
        self._dial = dial
        self._patience = patience
        self._mirror = Mirror(client)
        self._rejoined = True
        self._failures = 0
        self._sessions: dict[str, v2.ResumeSessionRequest] = {}
        self._login: v2.LoginRequest | None = None
        # What the next connection does about each unanswered call and unsent notification.
        self._unsettled: dict[object, Callable[[], None]] = {}
        self._first_cuts: dict[Call, float] = {}  # since a connection last held
        assert isinstance(link.agent, Peer)  # as on any v2 link
        link.agent.handler = self._mirror
        self._keeper = asyncio.create_task(self._stay_connected())

    @property
    def transport(self) -> Transport:
        return self._link.peer.transport

    @property
    def _online(self) -> bool:
        return self._rejoined and not self._link.peer.ended.done()

    async def close(self) -> None:
        self._keeper.cancel()
        try:
            await asyncio.wait([self._keeper])
        finally:
            self.input_ended(ConnectionClosed("The connection was closed"))
            await self._link.resources.aclose()

    def input_ended(self, reason: ConnectionClosed) -> None:
        if not self.ended.done():
            self.ended.set_result(reason)
            for call in [call for call in self._unsettled if isinstance(call, Call)]:
                self._settle(call, reason)

    # Sending

    def request(self, call: Call) -> None:
        if self.ended.done():
            call.finish(self.ended.result())
            return
        if type(call.params) is v2.PromptRequest and not call.params.idempotency_key:
            call.params = structs.replace(call.params, idempotency_key=os.urandom(16).hex())
        elif isinstance(call.params, v2.ResumeSessionRequest) and call.params.replay_from:
            self._forget(call.params.session_id)  # as the client does (RES-9)
        self._unsettled[call] = partial(self._send, call)
        if self._online:
            self._send(call)
        else:
            call.on_withdraw = partial(self._settle, call, RequestError.cancelled())

    def notify(self, method: str, params: Any) -> None:
        """It is sent only once (ERR-5): a second cancel could stop somebody's newer turn."""
        if not self._online and len(self._unsettled) >= _MAX_WAITING:
            raise ConnectionClosed(f"{_MAX_WAITING} messages wait for the connection already")
        if type(params) is v2.CancelSessionNotification:
            send = self._cancel(params)
        else:
            send = partial(self._notify, method, params)

        def send_once() -> None:
            self._unsettled.pop(send, None)
            send()

        if self._online:
            send()
        else:
            self._unsettled[send] = send_once

    def update(self, notification: Any, frame: bytes | None) -> None:
        """Clients send no updates."""

    def _notify(self, method: str, params: Any) -> None:
        self._link.agent.notify(method, params)

    def _cancel(self, cancel: v2.CancelSessionNotification) -> Callable[[], None]:
        """Return what sends `cancel`, unless the work that it was meant for has ended by then."""
        session_id, online = cancel.session_id, self._online
        prompts = [
            call
            for call in self._unsettled
            if isinstance(call, Call)
            and type(call.params) is v2.PromptRequest
            and call.params.session_id == session_id
        ]
        if not online and self._mirror.at_work(session_id):
            self._mirror.cancelling.add(session_id)

        def send() -> None:
            unanswered = [prompt for prompt in prompts if not prompt.finished]
            if online or unanswered or session_id in self._mirror.cancelling:
                self._notify(v2.SESSION_CANCEL.name, cancel)
            for prompt in unanswered:  # sent again with no cancel behind it, it would run
                self._unsettled[prompt] = partial(self._settle, prompt, ConnectionClosed(_IN_DOUBT))

        return send

    def _send(self, call: Call) -> None:
        def answered(outcome: Any) -> None:
            # Prompts have keys and the other standard methods bear repeating. An extension may not.
            if not isinstance(outcome, ConnectionClosed) or call.method not in v2.AGENT_METHODS:
                self._settle(call, outcome)

        if isinstance(call.params, v2.ResumeSessionRequest):
            self._mirror.hold(call.params.session_id)
        onward = call.relayed(call.method, call.params, answered)
        self._link.agent.request(onward)
        call.id = onward.id
        if call.withdrawn:
            onward.withdraw()

    def _settle(self, call: Call, outcome: Any) -> None:
        self._unsettled.pop(call, None)
        if isinstance(call.params, v2.ResumeSessionRequest):
            for notification in self._mirror.release(call.params.session_id):
                self._mirror.update(notification, None)
        if not isinstance(outcome, BaseException):
            self._note(call, outcome)
        call.finish(outcome)

    def _note(self, call: Call, result: Any) -> None:
        """Keep what a success means for the next connection."""
        request = call.params
        if isinstance(request, v2.NewSessionRequest | v2.ResumeSessionRequest):
            session_id = getattr(request, "session_id", None) or result.session_id
            self._sessions[session_id] = v2.ResumeSessionRequest(
                session_id,
                request.cwd,
                request.additional_directories,
                request.mcp_servers,
                v2.ReplayFromStart(),
                request.system_prompt,  # SYS-1
                meta=request.meta,
            )
            _take_settings(self._mirror.told.state_of(session_id), result)
        elif isinstance(result, v2.SetConfigOptionResponse):
            self._mirror.told.state_of(request.session_id).config_options = result.config_options
        elif isinstance(request, v2.CloseSessionRequest | v2.DeleteSessionRequest):
            self._forget(request.session_id)
        elif call.method in (v2.AUTH_LOGIN.name, v2.AUTH_LOGOUT.name):
            self._login = request if isinstance(request, v2.LoginRequest) else None

    def _forget(self, session_id: str) -> None:
        self._sessions.pop(session_id, None)
        self._mirror.forget(session_id)

    # Reconnecting

    async def _stay_connected(self) -> None:
        reason = ConnectionClosed("The connection was closed")
        try:
            while True:
                since = monotonic()
                cause = await asyncio.shield(self._link.peer.ended)
                logger.info("Reconnecting after %r", str(cause))
                if monotonic() - since > _LONGEST_DELAY:  # or it is flapping, so keep backing off
                    self._failures, self._first_cuts = 0, {}
                self._give_up_calls(cause)
                await self._reconnect(cause)
        except ConnectionClosed as error:
            reason = error
        finally:
            self.input_ended(reason)

    def _give_up_calls(self, cause: ConnectionClosed) -> None:
        """A request that itself cuts each connection would be sent again for ever."""
        now = monotonic()
        calls = [call for call in self._unsettled if isinstance(call, Call)]
        self._first_cuts = {call: self._first_cuts.get(call, now) for call in calls}
        for call, first in self._first_cuts.items():
            if now - first > self._patience:
                problem = f"{cause} each time {call.method} was sent. Is it too large?"
                self._settle(call, ConnectionClosed(problem))

    async def _reconnect(self, cause: Exception) -> None:
        self._rejoined = False
        deadline = monotonic() + self._patience
        while not isinstance(cause, Denied):
            await self._link.resources.aclose()
            self._mirror.cut()
            if (left := deadline - monotonic()) <= 0:
                raise ConnectionClosed(f"{cause}. Gave up reconnecting after {self._patience:g} s")
            delay = min(_FIRST_DELAY * 2 ** min(self._failures, 10), _LONGEST_DELAY)
            self._failures += 1
            await asyncio.sleep(min(delay * random.uniform(0.5, 1), left))
            try:
                async with asyncio.timeout(max(deadline - monotonic(), _SHORTEST_DIAL)):
                    self._link = await self._dial(self._mirror)
                await self._rejoin()
            except (ConnectionClosed, RequestError) as error:
                cause = error
            except TimeoutError:
                cause = ConnectionClosed("The server did not answer")
            else:
                self._rejoined = True
                for send in list(self._unsettled.values()):
                    if self._online:
                        send()
                return
        raise cause

    async def _rejoin(self) -> None:
        if self._link.version != 2:
            raise Denied("The agent no longer speaks ACP v2")
        try:
            await self._resume_all()
        except RequestError as error:
            if error.code != AUTH_REQUIRED or not self._login:
                raise
            await outcome_of(self._link.agent.request, v2.AUTH_LOGIN.name, self._login)
            await self._resume_all()

    async def _resume_all(self) -> None:
        if self._login and not self._sessions:  # no resume would tell that the login is gone
            listing = v2.ListSessionsRequest()
            await outcome_of(self._link.agent.request, v2.SESSION_LIST.name, listing)
        resuming = map(self._resume, list(self._sessions.values()))
        for failure in await asyncio.gather(*resuming, return_exceptions=True):
            if failure:
                raise failure

    async def _resume(self, request: v2.ResumeSessionRequest) -> None:
        def resumed(result: v2.ResumeSessionResponse) -> None:
            fresh = SessionTree(session_id, self._mirror.release(session_id))
            _take_settings(fresh.root, result)
            if session_id in self._sessions:
                self._mirror.catch_up(fresh)

        session_id = request.session_id
        self._mirror.hold(session_id)
        try:
            await outcome_of(self._link.agent.request, v2.SESSION_RESUME.name, request, resumed)
        except RequestError as error:
            self._mirror.release(session_id)
            if error.code not in (NOT_FOUND, INVALID_PARAMS):
                raise
            self._mirror.lose(session_id, error)
            self._forget(session_id)


def _take_settings(
    state: SessionState, result: v2.NewSessionResponse | v2.ResumeSessionResponse
) -> None:
    state.config_options = result.config_options or []
    state.commands = result.available_commands or []
