"""One run of the agent, from its start to its death: carries messages to it and from it."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, Final

from msgspec import UNSET, structs

from antiphon.client.negotiation import Link, negotiate
from antiphon.client.targets import Reachable
from antiphon.host.audience import Audience
from antiphon.host.backend import Caller
from antiphon.protocol import v2
from antiphon.protocol.call import Call
from antiphon.protocol.errors import ConnectionClosed, NotSupported, RequestError
from antiphon.protocol.limits import Limits
from antiphon.relay.mending import mend_lists
from antiphon.relay.names import Names, session_id_in
from antiphon.relay.valve import Valve
from antiphon.rpc.tasks import Tasks, outcome_of
from antiphon.session import SessionState
from antiphon.store.contract import SessionRecord, Store
from antiphon.transport import Transport

if TYPE_CHECKING:
    from antiphon.relay.worker import RelayWorker

_MAX_EARLY: Final = 65_536


class Run:
    """The agent's client. What belongs to no session goes to `clients`, all those of its user."""

    link: Link
    valve: Valve

    def __init__(self, clients: Audience, store: Store) -> None:
        self.names = Names()
        self.routes: dict[str, RelayWorker] = {}  # by our id of a session, or of a subagent
        self.created: dict[str, v2.NewSessionResponse] = {}  # and not yet taken by a worker
        self._workers: dict[RelayWorker, set[str]] = {}  # each with its routes
        self._clients = clients
        self._store = store
        self._started_at = time.time()
        self._creating = 0
        self._early: deque[Callable[[], None]] = deque(maxlen=_MAX_EARLY)
        self._greeted = False
        self._questions: set[Call] = set()
        self._origins: dict[Call, tuple[Caller | None, Call]] = {}
        self._tasks = Tasks()

    async def start(
        self, target: Reachable, offer: v2.InitializeRequest, offer_v2: bool, limits: Limits
    ) -> None:
        @asynccontextmanager
        async def open_valve() -> AsyncIterator[Transport]:
            async with target.open_transport() as transport:
                self.valve = Valve(transport, self._passed_on, self._tasks)
                yield self.valve

        self.link = await negotiate(
            open_valve, self, offer, offer_v2=offer_v2, limits=limits, remembered=self._logged
        )
        self.valve.holdable = self.link.version == 1  # a v2 agent keeps keys itself

    def _logged(self, agents_id: str) -> SessionState | None:
        session_id = self.names.ours.get(agents_id, agents_id)
        worker = self.routes.get(session_id)
        return worker.hosted.tree.states.get(session_id) if worker else None

    @property
    def alive(self) -> bool:
        return not self.link.peer.ended.done()

    @property
    def in_use(self) -> bool:
        return bool(self._clients.callers or self.routes or self._origins)

    def stop(self) -> None:
        self.link.peer.input_ended(ConnectionClosed("The agent was stopped"))

    async def close(self, reason: ConnectionClosed) -> None:
        """End what the agent left open, and then what is left of its processes."""
        for question in list(self._questions):
            question.withdraw()
        for worker in self._workers:
            worker.lose(reason)
        await self._tasks.close()
        await self.link.resources.aclose()

    # To the agent

    def send(self, call: Call, caller: Caller | None = None) -> None:
        def finished(outcome: Any) -> None:
            self._origins.pop(onward, None)
            mend_lists(outcome)
            call.finish(outcome)

        try:
            onward = call.relayed(call.method, self.names.for_agent(call.params), finished)
        except RequestError as error:
            call.finish(error)
            return
        self._origins[onward] = caller, call
        self.link.agent.request(onward)

    def tell(self, method: str, params: Any) -> None:
        self.link.agent.notify(method, self.names.for_agent(params))

    async def create(self, setup: v2.NewSessionRequest, caller: Caller | None = None) -> str:
        """Return the agent's id of a new session, whose messages wait until it is `adopt`ed."""

        def created(response: v2.NewSessionResponse) -> None:
            self.created[response.session_id] = response

        def send(call: Call) -> None:
            call.id = caller.creating.id if caller and caller.creating else None
            self.send(call, caller)

        self._creating += 1
        try:
            response = await outcome_of(send, v2.SESSION_NEW.name, setup, created)
        finally:
            self._creating -= 1
        return str(response.session_id)

    async def restore_name(self, record: SessionRecord) -> None:
        """Take up the agent's id from an earlier process, unless this one has used it since."""
        if theirs := record.upstream_id:
            namesake = await self._store.get(theirs)
            used = namesake and namesake.updated_at >= self._started_at
            if not (used or theirs in self.routes or theirs in self.names.ours):
                self.names.add(record.id, theirs)

    def adopt(self, worker: RelayWorker) -> None:
        """Give `worker` the messages of its session and subagents, starting with the early ones."""
        self.routes[worker.hosted.id] = worker
        for session_id in worker.hosted.tree.states:
            self.route(session_id, worker)
        self._take_early()

    def route(self, session_id: str, worker: RelayWorker) -> None:
        # SUB-2: no id is taken over. An empty one stands for no session at all.
        if session_id and self.routes.setdefault(session_id, worker) is worker:
            self._workers.setdefault(worker, set()).add(session_id)

    def forget(self, worker: RelayWorker) -> None:
        for session_id in self._workers.pop(worker, ()):
            self.routes.pop(session_id, None)

    def greeted(self) -> None:
        """Pass on what the agent announced before any client was initialized."""
        self._greeted = True
        self._take_early()

    def _take_early(self) -> None:
        for _ in range(len(self._early)):
            self._early.popleft()()

    # From the agent

    def update(self, notification: v2.SessionNotification, frame: bytes | None) -> None:
        if frame is None and not mend_lists(notification.update):
            return
        ours = self.names.for_clients(notification) if self.names.ours else notification
        if worker := self.routes.get(ours.session_id):
            worker.take(ours, frame if ours is notification else None)
        elif self._creating or self.created:
            self._early.append(partial(self.update, notification, frame))

    def notify(self, method: str, params: Any) -> None:
        if not self._greeted or session_id_in(params) in self.created:
            self._early.append(partial(self.notify, method, params))
            return
        params = self.names.for_clients(params)
        worker = self.routes.get(session_id_in(params))
        if worker and worker.heard:
            worker.hosted.notify(method, params)
        else:
            self._clients.notify(method, params)
        if isinstance(params, v2.CompleteElicitationNotification):  # it names no session
            for each in self._workers:
                each.hosted.notify(method, params)

    def request(self, call: Call) -> None:
        def answered(outcome: Any) -> None:
            self._questions.discard(question)
            unanswerable = isinstance(outcome, NotSupported | ConnectionClosed)
            if unanswerable and call.method == v2.ELICITATION_CREATE.name:
                outcome = v2.ElicitationCancelled()
            call.finish(outcome)

        if session_id_in(call.params) in self.created:
            self._early.append(partial(self.request, call))
            return
        question = call.relayed(call.method, self.names.for_clients(call.params), answered)
        self._questions.add(question)
        if call.withdrawn:
            question.finish(RequestError.cancelled())
        elif getattr(question.params, "request_id", UNSET) is not UNSET:
            self._ask_within_request(question)
        elif call.method == v2.ELICITATION_CREATE.name and not session_id_in(question.params):
            question.finish(RequestError.invalid_params("no sessionId or requestId"))  # ELI-2
        else:
            self._ask(question)

    def _ask(self, question: Call) -> None:
        worker = self.routes.get(session_id_in(question.params))
        if worker and worker.heard:
            worker.ask(question)
        else:
            self._clients.ask(question)

    def _ask_within_request(self, question: Call) -> None:
        """The agent names a request of ours (ELI-2), which the client knows by another id."""
        params = question.params
        origins = (self._origins[call] for call in self._origins if call.id == params.request_id)
        caller, origin = next(origins, (None, None))
        if caller and origin and origin.id is not None:
            question.params = structs.replace(params, request_id=origin.id)
            only_caller = Audience(caller.peer.limits)
            only_caller.attach(caller)
            only_caller.ask(question)
        elif origin and (session_id := session_id_in(origin.params)):
            question.params = structs.replace(params, request_id=UNSET, session_id=session_id)
            self._ask(question)
        else:
            question.finish(NotSupported())

    async def _passed_on(self) -> None:
        """All the user's sessions share one pipe, so the quickest of all clients sets the pace."""
        for worker in list(self._workers):
            await worker.hosted.published()
        await self._clients.keep_pace()
