"""All that an agent can say and do in a session, during a turn or outside one."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, Final, Literal, TypeVar, Unpack, overload

from msgspec import UNSET

from antiphon.agent import permission
from antiphon.agent.asking import Asker
from antiphon.agent.config import check_options
from antiphon.agent.jobs import Job
from antiphon.agent.message import Part, Stream, as_block, checked_chunk
from antiphon.agent.plan import Plan
from antiphon.agent.scope import Scope
from antiphon.agent.tool import Tool, ToolFields, check_transition, start_background_tool
from antiphon.protocol import v2
from antiphon.protocol.capabilities import has
from antiphon.protocol.codec import checked, decode, encode
from antiphon.protocol.errors import InvalidValue
from antiphon.protocol.model import Method, Params, Result
from antiphon.protocol.v2 import AgentMessageChunk, SessionNotification, TextContent
from antiphon.rpc.extensions import outgoing, typed_request
from antiphon.session.ids import new_id
from antiphon.session.items import KINDS
from antiphon.session.state import SessionState

if TYPE_CHECKING:
    from antiphon.agent.turn import Handler

T = TypeVar("T")

_KINDS: Final = {kind.role or kind.table: kind for kind in KINDS}
_UPDATES: Final = {update for kind in KINDS for update in (kind.upsert, kind.chunk)}
_OPENS: Final = {
    update: kind for kind in KINDS if not kind.role for update in (kind.upsert, kind.chunk)
}
_AGENT: Final = _KINDS["agent"]
_ROLES: Final = ("agent", "thought", "user")


class Voice(Asker):
    """The base of `Turn` and `AgentSession`. A mistake raises `InvalidValue` and sends nothing."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._session_id = scope.lane.id

    @property
    def state(self) -> SessionState:
        """The folded history and state of the session. Read it; never change it."""
        return self._scope.lane.state

    async def say(self, part: Part) -> Stream:
        """Add text or a block to the current message, which a thought or a tool call ends."""
        scope = self._scope
        message = scope.open_stream
        if message is None or message.kind is not _AGENT:
            message = scope.open_stream = Stream(scope, _AGENT, new_id())
        # The hot path, so `Stream.append` and `Scope.send` are written out.
        block = TextContent(part) if type(part) is str else as_block(part)
        if scope.publish(
            SessionNotification(self._session_id, AgentMessageChunk(message.id, block))
        ):
            await scope.hosted.pace()
        return message

    async def think(self, part: Part) -> Stream:
        """Add to the current thought."""
        thought = self._scope.open_stream
        if thought is None or thought.kind is not _KINDS["thought"]:
            thought = self.message(role="thought")
        await thought.append(part)
        return thought

    def message(
        self, message_id: str | None = None, role: Literal["agent", "thought", "user"] | None = None
    ) -> Stream:
        """Start a new message, or take up an earlier one by its id to replace or redact it.

        `role` defaults to that of the earlier message, thought or prompt, and else to "agent".
        """
        if role and role not in _ROLES:
            raise InvalidValue(f"{role!r} is not one of {', '.join(_ROLES)}", "role")
        if not (message_id is None or isinstance(message_id, str)):
            raise InvalidValue(f"expected a string, got {message_id!r}", "message_id")
        kinds = (_KINDS[each] for each in _ROLES)
        earlier = (kind for kind in kinds if message_id in getattr(self.state, kind.table))
        kind = _KINDS[role] if role else next(earlier, _AGENT)
        stream = Stream(self._scope, kind, message_id or new_id())
        if not message_id:
            self._scope.open_stream = stream
        return stream

    def tool(self, title: str, **fields: Unpack[ToolFields]) -> Tool:
        """Return a tool call, to be used with `async with`."""
        return Tool(self._scope, v2.ToolCallUpdate(new_id(), title=title, **fields))

    def background(
        self, title: str, work: Callable[[Tool], Awaitable[T]], **fields: Unpack[ToolFields]
    ) -> Job[T]:
        """Run `work(tool)` as a tool call that outlives the turn and that a client may cancel."""
        announcement = v2.ToolCallUpdate(new_id(), title=title, **fields)
        return start_background_tool(self._scope, announcement, work)

    def subagent(
        self, title: str, handler: Handler, *instructions: Part, background: bool = False
    ) -> Job[str]:
        """Run `handler` as a turn of a new child session. Await the job for what the child said.

        Unless it is `background` work, the child stops with the turn that started it. Started
        through a session, it stops when a task that awaits it is cancelled.
        """
        from antiphon.agent.subagent import start_subagent

        blocks = [as_block(part) for part in instructions]
        return start_subagent(self._scope, title, handler, blocks, background)

    async def plan(self, steps: str | Iterable[str | v2.PlanEntry], plan_id: str = "plan") -> Plan:
        """Show a list of steps, or a Markdown text, in place of the plan with the same id."""
        plan = Plan(self._scope, plan_id)
        await plan.set(steps)
        return plan

    async def notice(
        self, title: str, description: str | None = None, severity: v2.NoticeSeverity = "info"
    ) -> None:
        """Tell the user something that is no part of the conversation."""
        await self.send(v2.Notice(severity, title, description or UNSET))

    async def usage(
        self, used: int, size: int, cost: float | None = None, currency: str = "USD"
    ) -> None:
        """Report the tokens in the context window, its size, and the session's cost so far."""
        await self.send(
            v2.UsageUpdate(used, size, UNSET if cost is None else v2.Cost(cost, currency))
        )

    @asynccontextmanager
    async def compaction(self) -> AsyncIterator[Stream]:
        """Report a compaction of the model's context. Append its summary to what this yields."""
        summary = Stream(self._scope, _KINDS["compactions"], new_id())
        await self.send(v2.CompactionUpdate(summary.id, "in_progress"))
        status: v2.CompactionStatus = "failed"
        try:
            yield summary
            status = "completed"
        except asyncio.CancelledError:
            status = "cancelled"
            raise
        finally:
            self._scope.emit(v2.CompactionUpdate(summary.id, status))  # COMP-2

    async def require(
        self,
        title: str,
        description: str | None = None,
        *,
        subject: v2.PermissionSubject | None = None,
        remember: str | None = None,
    ) -> None:
        """Ask permission for anything, as `Tool.require` does for a tool call."""
        await permission.require(self._scope, title, description, subject, remember)

    async def choose(
        self,
        title: str,
        options: Sequence[v2.PermissionOption],
        description: str | None = None,
        *,
        subject: v2.PermissionSubject | None = None,
    ) -> v2.PermissionOption | None:
        """Ask permission with options of your own. Return the one chosen, or None for no answer."""
        return await permission.choose(self._scope, title, description, subject, options)

    async def send(self, update: v2.SessionUpdate) -> None:
        """Send any update but those that Antiphon keeps: `state_update` and `replay_complete`."""
        update = self._checked(update)
        if isinstance(update, (v2.StateUpdate, v2.ReplayComplete)):
            raise InvalidValue("Antiphon sends this update itself", "sessionUpdate")
        if isinstance(update, v2.ConfigOptionUpdate):
            check_options(update.config_options)
            self._scope.lane.options = update.config_options
        elif isinstance(update, v2.ToolCallUpdate) and update.tool_call_id in self.state.tool_calls:
            check_transition(self.state.tool_calls[update.tool_call_id].status, update)
        if kind := _OPENS.get(type(update)):
            item_id = getattr(update, kind.upsert.__struct_fields__[0])
            if item_id not in getattr(self.state, kind.table):
                self._scope.opened(kind.table, item_id)
        await self._scope.send(update)

    def _checked(self, update: v2.SessionUpdate) -> v2.SessionUpdate:
        schema = self._scope.lane.worker.schema
        if schema is v2:
            if type(update) is AgentMessageChunk or type(update) is v2.AgentThoughtChunk:
                return checked_chunk(update)
            # By its own class where that will do, since looking up the whole union is slow.
            return checked(update, None if type(update) in _UPDATES else v2.SessionUpdate)
        notification = SessionNotification(self._session_id, update)
        checked(notification, schema.CLIENT_METHODS[v2.SESSION_UPDATE.name].params)
        stable: SessionNotification = decode(SessionNotification, encode(notification))
        return stable.update  # as the store will read it, which is all that the host knows

    def client_offers(self, capability: str) -> bool:
        """Whether any attached client advertised a capability, such as `elicitation.form`."""
        return any(has(c.capabilities, capability) for c in self._scope.hosted.audience.callers)

    @overload
    async def request(self, method: Method[Params, Result], params: Params) -> Result: ...
    @overload
    async def request(self, method: str, params: Any = None) -> Any: ...
    async def request(self, method: Method[Any, Any] | str, params: Any = None) -> Any:
        """Send any request to the session's clients. The first answer wins."""
        known = self._scope.lane.worker.schema.CLIENT_METHODS
        return await typed_request(self._scope.put, method, params, known)

    async def notify(
        self, method: Method[Params, None] | str, params: Params | None = None
    ) -> None:
        """Send an extension notification, or an unstable one, to the session's clients."""
        known = self._scope.lane.worker.schema.CLIENT_METHODS
        unstable = {name: known[name] for name in known.keys() - v2.CLIENT_METHODS.keys()}
        self._notify(*outgoing(method, params, unstable))
        await self._scope.hosted.pace()

    async def _elicit(self, request: v2.FormElicitation | v2.UrlElicitation) -> Any:
        request.session_id = self._session_id
        return await self._scope.ask_user(v2.ELICITATION_CREATE.name, checked(request))

    def _notify(self, method: str, params: Any) -> None:
        self._scope.hosted.notify(method, params)
