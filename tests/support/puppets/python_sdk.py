"""The Python SDK as a puppet. `control.py` gives the arguments and describes the orders."""

import asyncio
import inspect
import json
import sys
from itertools import count
from typing import get_type_hints

from acp import RequestError
from acp.connection import Connection
from pydantic import TypeAdapter
from pydantic.alias_generators import to_camel, to_snake
from pydantic_core import to_jsonable_python

from benchmarks.python_sdk.transport import load, reach, serve

PORT, ROLE, VERSION, *TARGET = sys.argv[1:]
SDK = load(int(VERSION))
OWN, OTHER = (SDK.Agent, SDK.Client) if ROLE == "agent" else (SDK.Client, SDK.Agent)


def routes(interface):
    return {f.__route__.method: f for f in vars(interface).values() if hasattr(f, "__route__")}


def as_json(value):
    """Return what the SDK parsed, without the defaults that it filled in."""
    if isinstance(value, list):
        return [as_json(item) for item in value]
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True, exclude_unset=True)
    return to_jsonable_python(value)


class Puppet:
    def __init__(self, orders, events):
        self.orders, self.events = orders, events
        self.numbers = count()
        self.unanswered = {}
        for declared in routes(OWN).values():
            setattr(self, declared.__name__, self.handler(declared))

    def on_connect(self, peer):
        self.peer = peer

    def tell(self, event, **fields):
        self.events.write(json.dumps({"event": event, **fields}).encode() + b"\n")

    def record(self, connection):
        """The SDK's own observers hear of a POST when it returns, which can be after its answer."""
        send, receive = connection._transport.send, connection._transport.receive

        async def sending(message):
            self.tell("frame", incoming=False, message=message)
            await send(message)

        async def receiving():
            if (message := await receive()) is not None:
                self.tell("frame", incoming=True, message=message)
            return message

        connection._transport.send, connection._transport.receive = sending, receiving

    def handler(self, declared):
        route, named = declared.__route__, inspect.signature(declared).parameters

        async def handle(**fields):
            # The SDK spreads `_meta` among the keyword arguments.
            meta = {name: fields.pop(name) for name in list(fields) if name not in named}
            params = {to_camel(name): as_json(value) for name, value in fields.items()}
            params |= {"_meta": meta} if meta else {}
            if route.kind == "notification":
                return self.tell("heard", method=route.method, params=params)
            result = await self.ask(route.method, params)
            return TypeAdapter(get_type_hints(declared)["return"]).validate_python(result)

        return handle

    async def ext_method(self, method, params):
        return await self.ask(f"_{method}", params)

    async def ext_notification(self, method, params):
        self.tell("heard", method=f"_{method}", params=params)

    async def ask(self, method, params):
        number = next(self.numbers)
        answer = self.unanswered[number] = asyncio.Future()
        self.tell("heard", method=method, params=params, number=number)
        try:
            return await answer
        except asyncio.CancelledError:
            self.tell("withdrawn", number=number)
            raise

    async def send(self, order, number, method, params):
        try:
            if method.startswith("_"):
                send = self.peer.ext_method if order == "request" else self.peer.ext_notification
                result = await send(method[1:], params)
            else:
                fields = {to_snake(name): params[name] for name in params if name != "_meta"}
                send = getattr(self.peer, routes(OTHER)[method].__name__)
                result = await send(**fields, **params.get("_meta", {}))
        except RequestError as error:
            self.tell("done", number=number, error=error.to_error_obj())
        except Exception as error:
            self.tell("done", number=number, error={"message": repr(error)})
        else:
            self.tell("done", number=number, result=as_json(result))

    def answer(self, order, number, result=None, error=None):
        if error:
            self.unanswered[number].set_exception(RequestError(**error))
        else:
            self.unanswered[number].set_result(result)

    async def obey(self, tasks):
        async for line in self.orders:
            order = json.loads(line)
            if order["order"] == "answer":
                self.answer(**order)
            else:
                tasks.create_task(self.send(**order))


async def main():
    puppet = Puppet(*await asyncio.open_connection("127.0.0.1", int(PORT), limit=2**26))
    set_up = Connection.__init__

    def recorded(connection, *arguments, **options):
        set_up(connection, *arguments, **options)
        puppet.record(connection)

    Connection.__init__ = recorded
    async with asyncio.TaskGroup() as tasks:
        if ROLE == "agent":
            tasks.create_task(puppet.obey(tasks))
            await serve(int(VERSION), lambda: puppet, listen="--listen" in TARGET)
        else:
            async with reach(int(VERSION), puppet, TARGET):
                await puppet.obey(tasks)
        puppet.events.close()


if __name__ == "__main__":
    asyncio.run(main())
