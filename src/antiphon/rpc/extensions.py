"""Methods outside the schema (EXT-1), typed or plain, for either end."""

from __future__ import annotations

import inspect
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from antiphon.protocol.call import Call
from antiphon.protocol.codec import checked, to_json
from antiphon.protocol.errors import ConnectionClosed, InvalidValue, RequestError
from antiphon.protocol.model import Method
from antiphon.protocol.reader import read
from antiphon.rpc.peer import Methods
from antiphon.rpc.tasks import Tasks, outcome_of

logger = logging.getLogger("antiphon")

_MAX_RUNNING = 4096  # a notification has no answer to hold its sender back


async def settled(result: Any) -> Any:
    """Return what a plain or an async callback gave."""
    return await result if inspect.isawaitable(result) else result


async def called(callback: Callable[..., Any], *arguments: Any) -> Any:
    """Run an author's plain or async callback, on whose outcome a peer waits."""
    with own_connections():
        return await settled(callback(*arguments))


@contextmanager
def own_connections() -> Iterator[None]:
    """Keep from the peer why an author's other connection ended, which may quote its stderr."""
    try:
        yield
    except ConnectionClosed as error:
        logger.exception("A handler failed")
        raise RequestError.naming(error) from error


def outgoing(method: Method[Any, Any] | str, params: Any, standard: Methods) -> tuple[str, Any]:
    """Check an author's message, and return its name and params as an `Endpoint` takes them."""
    name = method if isinstance(method, str) else method.name
    params = {} if params is None else params
    if name in standard:
        return name, checked(params, standard[name].params)
    if not name.startswith("_"):
        raise InvalidValue(f"{name!r} is unknown; a custom method starts with '_'", "method")
    plain = to_json(params if isinstance(method, str) else checked(params, method.params))
    if not isinstance(plain, dict | list):
        raise InvalidValue("expected an object or an array", "params")
    return name, plain


async def typed_request(
    send: Callable[[Call], object], method: Method[Any, Any] | str, params: Any, standard: Methods
) -> Any:
    """Send an author's request, and return its result as the method's type."""
    name, params = outgoing(method, params, standard)
    result = await outcome_of(send, name, params)
    if isinstance(method, str) or name in standard:
        return result
    return read(method.result or Any, result)


class Extensions:
    """An application's handlers, by method. Each gets the params, then the `context` given."""

    def __init__(self) -> None:
        self._handlers: dict[str, tuple[Method[Any, Any], Callable[..., Any]]] = {}

    def add(self, method: Method[Any, Any] | str, handler: Callable[..., Any]) -> None:
        method = Method(method) if isinstance(method, str) else method
        self._handlers[method.name] = method, handler

    def request(self, tasks: Tasks, call: Call, *context: Any) -> None:
        if call.method in self._handlers:
            tasks.answer(call, self._run(call.method, call.params, context))
        else:
            call.finish(RequestError.method_not_found(call.method))  # ERR-1

    def notify(self, tasks: Tasks, name: str, params: Any, *context: Any) -> None:
        if name not in self._handlers:
            return
        if len(tasks) < _MAX_RUNNING:
            tasks.spawn(self._run(name, params, context))
        else:
            logger.warning("Dropped %r: %d handlers are running already", name, _MAX_RUNNING)

    async def _run(self, name: str, params: Any, context: tuple[Any, ...]) -> Any:
        method, handler = self._handlers[name]
        try:
            params = read(method.params, to_json(params))
        except InvalidValue as error:
            raise RequestError.invalid_params(error) from None
        result = await called(handler, params, *context)
        return to_json(checked(result, method.result or Any))
