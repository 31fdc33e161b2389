"""The client behind a request that belongs to no session: a login, or an extension method."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast, overload

from antiphon.agent.asking import Asker
from antiphon.host.backend import Caller
from antiphon.protocol import v2
from antiphon.protocol.call import Call
from antiphon.protocol.capabilities import client_takes, has
from antiphon.protocol.codec import checked
from antiphon.protocol.errors import NotSupported, RequestError
from antiphon.protocol.model import Method, Params, Result
from antiphon.rpc.extensions import outgoing, typed_request
from antiphon.rpc.tasks import outcome_of

if TYPE_CHECKING:
    from antiphon.agent.session import AgentSession
    from antiphon.agent.worker import SessionWorker


class Context(Asker):
    """The client behind a login or a method that you handle, and a way to speak to it."""

    def __init__(self, caller: Caller, call: Call | None = None) -> None:
        self.client = caller.info
        self.capabilities = caller.capabilities
        self.user = caller.user
        self._caller = caller
        self._call = call

    def client_offers(self, capability: str) -> bool:
        """Whether this client advertised a capability, such as `elicitation.form`."""
        return has(self.capabilities, capability)

    def session(self, session_id: str) -> AgentSession:
        """Return a session that is active for this client, or raise the error that says not."""
        if session_id not in self._caller.sessions:
            raise RequestError.session_not_found(session_id)
        return cast("SessionWorker", self._caller.sessions[session_id].worker).session

    @overload
    async def request(self, method: Method[Params, Result], params: Params) -> Result: ...
    @overload
    async def request(self, method: str, params: Any = None) -> Any: ...
    async def request(self, method: Method[Any, Any] | str, params: Any = None) -> Any:
        """Send any request to this client."""
        return await typed_request(self._put, method, params, self._caller.schema.CLIENT_METHODS)

    async def notify(
        self, method: Method[Params, None] | str, params: Params | None = None
    ) -> None:
        """Send an extension notification, or a `…/status_update`, to this client."""
        known = self._caller.schema.CLIENT_METHODS
        allowed = {name: known[name] for name in known if name.endswith("/status_update")}
        self._notify(*outgoing(method, params, allowed))
        await self._caller.peer.transport.drain()

    def _put(self, call: Call) -> None:
        if not client_takes(self.capabilities, call.method, call.params):
            raise NotSupported(f"The client does not support this kind of {call.method} request")
        self._caller.client.request(call)

    async def _elicit(self, request: v2.FormElicitation | v2.UrlElicitation) -> Any:
        if self._call is None or self._call.finished or self._call.id is None:
            raise NotSupported("A question needs a session, or a request that is still pending")
        request.request_id = self._call.id
        return await outcome_of(self._put, v2.ELICITATION_CREATE.name, checked(request))

    def _notify(self, method: str, params: Any) -> None:
        self._caller.client.notify(method, params)
