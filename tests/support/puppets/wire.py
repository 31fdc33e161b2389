"""Updates as plain JSON, the way a puppet reports and takes them."""

from tests.support.puppets.control import contains

INFO = {"name": "puppet", "version": "1"}
OPTIONS = [
    {"optionId": "always", "name": "Always", "kind": "allow_always"},
    {"optionId": "yes", "name": "Yes", "kind": "allow_once"},
    {"optionId": "no", "name": "No", "kind": "reject_once"},
]


def text(words):
    return {"type": "text", "text": words}


def update(tag, **fields):
    return {"sessionUpdate": tag, **fields}


def said(words, **fields):
    return update("agent_message_chunk", content=text(words), **fields)


def state(name, **fields):
    return update("state_update", state=name, **fields)


def call(**fields):
    return update("tool_call_update", **fields)


def idle(reason="end_turn", **fields):
    return state("idle", stopReason=reason, **fields)


def choose(request, kind):
    option_id = next(o["optionId"] for o in request.params["options"] if o["kind"] == kind)
    request.answer(outcome={"outcome": "selected", "optionId": option_id})


def in_order(updates, *shapes):
    """Return the updates that have these shapes. They must come in this order, others between."""
    rest = iter(updates)
    found = [next((each for each in rest if contains(each, shape)), None) for shape in shapes]
    assert all(found), f"No {shapes[found.index(None)]} in its place among {updates}"
    return found


class Session:
    """One session as a puppet in either role sees it."""

    def __init__(self, puppet, session_id):
        self.puppet, self.id = puppet, session_id
        self._read = 0

    async def request(self, method, /, **params):
        return await self.puppet.request(method, sessionId=self.id, **params)

    async def send(self, *updates):
        for each in updates:
            await self.puppet.notify("session/update", sessionId=self.id, update=each)

    async def prompt(self, words, **params):
        return await self.request("session/prompt", prompt=[text(words)], **params)

    async def cancel(self):
        await self.puppet.notify("session/cancel", sessionId=self.id)

    async def turn(self, words):
        """Prompt in v2, and return the updates up to the end of the work."""
        await self.prompt(words)
        return await self.until(state("idle"))

    async def until(self, shape):
        """Read on, up to and including the next update with this shape."""

        def count():
            return next((n for n, u in enumerate(self._unread(), 1) if contains(u, shape)), 0)

        return self.read(await self.puppet.until(count))

    def read(self, count=None):
        """Return the updates that have been heard and not yet read."""
        updates = self._unread()[:count]
        self._read += len(updates)
        return updates

    def _unread(self):
        heard = self.puppet.heard("session/update")
        return [each["update"] for each in heard if each["sessionId"] == self.id][self._read :]
