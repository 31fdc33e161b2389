"""One user's agent: started when it is needed, again after it has died, and ended when unused."""

from __future__ import annotations

import asyncio
import logging
from typing import Final, NamedTuple

from antiphon.client.targets import Reachable
from antiphon.host.audience import Audience
from antiphon.host.backend import Caller
from antiphon.protocol import v2
from antiphon.protocol.errors import AntiphonError
from antiphon.protocol.limits import Limits
from antiphon.relay.run import Run
from antiphon.rpc.tasks import Tasks
from antiphon.session.ansi import strip_ansi
from antiphon.store.contract import Store

logger = logging.getLogger("antiphon.relay")

_LINGER: Final = 30.0


class Launch(NamedTuple):
    target: Reachable
    offer_v2: bool
    limits: Limits


class Upstream:
    def __init__(self, launch: Launch, store: Store, offer: v2.InitializeRequest) -> None:
        self.offer = offer
        self.clients = Audience(launch.limits)
        self._launch = launch
        self._store = store
        self._run: Run | None = None
        self._starting: asyncio.Task[Run] | None = None
        self._tasks = Tasks()

    @property
    def current(self) -> Run | None:
        return self._run if self._run and self._run.alive else None

    async def running(self) -> Run:
        """Return the run of the agent, starting one if need be. Cancelling leaves it to start."""
        if run := self.current:
            return run
        self._starting = self._starting or self._tasks.own(self._start())
        return await asyncio.shield(self._starting)

    def welcome(self, caller: Caller, run: Run) -> None:
        """Let an initialized client hear what belongs to no session, until it leaves."""
        self.clients.attach(caller)
        caller.peer.ended.add_done_callback(lambda _: self.clients.detach(caller))
        run.greeted()

    async def close(self) -> None:
        if self._starting:
            self._starting.cancel()
        if self._run:
            self._run.stop()
        await self._tasks.wait()

    async def _start(self) -> Run:
        target, offer_v2, limits = self._launch
        run = Run(self.clients, self._store)
        try:
            await run.start(target, self.offer, offer_v2, limits)
        except AntiphonError as error:  # the client is told, but may be far from who can mend it
            logger.warning("The agent did not start: %s", strip_ansi(str(error)))
            raise
        finally:
            self._starting = None
        self._run = run
        self._tasks.spawn(self._see_out(run))
        if self.clients.callers:
            run.greeted()
        return run

    async def _see_out(self, run: Run) -> None:
        ended = run.link.peer.ended
        while run.alive:
            await asyncio.wait([ended], timeout=_LINGER)
            if not run.in_use:
                run.stop()
        await run.close(ended.result())
