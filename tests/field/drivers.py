"""Two clients with one face, so that each field scenario is written once."""

from contextlib import asynccontextmanager

import antiphon
from antiphon.protocol import v2
from antiphon.protocol.reader import read
from antiphon.session import SessionState
from tests.support.puppets.control import SDKS, official_client


class Ours:
    def __init__(self, connection):
        self._connection = connection

    @classmethod
    @asynccontextmanager
    async def of(cls, command):
        async with antiphon.connect(command, v2=True, on_permission=antiphon.allow_all) as agent:
            yield cls(agent)

    @property
    def state(self):
        return self._session.state

    async def new(self, cwd):
        self._session = await self._connection.new_session(cwd)
        return self._session.id

    async def resume(self, session_id, cwd):
        self._session = await self._connection.resume_session(session_id, cwd=cwd)

    async def prompt(self, text):
        return (await self._session.prompt(text)).stop_reason

    async def cancel(self):
        await self._session.cancel()


class TypeScript:
    """The official v2 client. The state is folded from what that SDK parsed."""

    def __init__(self, puppet):
        self._puppet = puppet
        self._answered = 0

    @classmethod
    @asynccontextmanager
    async def of(cls, command):
        async with official_client(SDKS[0].values[0], 2, command) as puppet:
            puppet.check = lambda: None  # it drops real agents' unstable fields, as it may
            await puppet.request(
                "initialize", protocolVersion=2, info={"name": "field", "version": "1"}
            )
            yield cls(puppet)

    @property
    def state(self):
        state = SessionState()
        for update in self._updates():
            state.apply(read(v2.SessionUpdate, update))
        return state

    async def new(self, cwd):
        self._id = (await self._puppet.request("session/new", cwd=cwd))["sessionId"]
        return self._id

    async def resume(self, session_id, cwd):
        self._id, start = session_id, {"type": "start"}
        await self._puppet.request("session/resume", sessionId=self._id, cwd=cwd, replayFrom=start)

    async def prompt(self, text):
        def ending():
            updates = self._updates()
            ids = [update.get("messageId") for update in updates]
            later = updates[ids.index(message_id) :] if message_id in ids else []
            return next((update for update in later if update.get("state") == "idle"), None)

        blocks = [{"type": "text", "text": text}]
        answer = await self._puppet.request("session/prompt", sessionId=self._id, prompt=blocks)
        message_id = answer["messageId"]
        return (await self._puppet.until(lambda: self._allow() or ending())).get("stopReason")

    async def cancel(self):
        await self._puppet.notify("session/cancel", sessionId=self._id)

    def _updates(self):
        updates = []
        for event in self._puppet.events("heard", params={"sessionId": self._id}):
            if event["method"] == "session/update":
                updates.append(event["params"]["update"])
            elif call := (event["params"].get("subject") or {}).get("toolCall"):  # PERM-2
                updates.append({"sessionUpdate": "tool_call_update", **call})
        return updates

    def _allow(self):
        asked = self._puppet.events("heard", method="session/request_permission")
        for event in asked[self._answered :]:
            option = next(o for o in event["params"]["options"] if o["kind"] == "allow_once")
            outcome = {"outcome": "selected", "optionId": option["optionId"]}
            self._puppet.order("answer", event["number"], result={"outcome": outcome})
        self._answered = len(asked)
