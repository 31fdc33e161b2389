"""Permission requests, and the policies that answer them.

A policy is any function, plain or async, that takes a `Permission`. It returns one of its options,
True to allow once, False to reject once, or None to dismiss the request.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeAlias

from antiphon.protocol import v2
from antiphon.protocol.codec import checked
from antiphon.protocol.errors import InvalidValue
from antiphon.protocol.model import Custom
from antiphon.session.items import ToolCall

if TYPE_CHECKING:
    from antiphon.client.session import Session

Decision: TypeAlias = v2.PermissionOption | bool | None
Policy: TypeAlias = "Callable[[Permission], Decision | Awaitable[Decision]]"


class Permission:
    """What an agent asks for. Its text is the agent's, so show it as plain text (SEC-1)."""

    def __init__(self, session: Session, request: v2.PermissionRequest) -> None:
        self.session = session
        self.request = request
        self.title = request.title
        self.description = request.description or None
        self.options = request.options
        self.subject = request.subject or None

    @property
    def tool_call(self) -> ToolCall | None:
        """The call that the request is about, with all that is known of it."""
        if isinstance(self.subject, v2.ToolCallSubject):
            return self.session.state.tool_calls.get(self.subject.tool_call.tool_call_id)
        if isinstance(self.subject, v2.CommandSubject) and self.subject.tool_call_id:
            return self.session.state.tool_calls.get(self.subject.tool_call_id)
        return None

    @property
    def kind(self) -> v2.ToolKind | None:
        """The call's kind, `execute` for a command, and None for any other subject (SEC-5)."""
        if isinstance(self.subject, v2.CommandSubject):
            return "execute"
        if not (call := self.tool_call):
            return None
        return "other" if isinstance(call.kind, Custom) else call.kind  # TOOL-4

    def option_for(self, decision: Decision) -> v2.PermissionOption | None:
        """Return the option that a policy's decision stands for, if the agent offered one."""
        if not isinstance(decision, bool):
            return decision
        kind = "allow_once" if decision else "reject_once"
        return next((option for option in self.options if option.kind == kind), None)

    def response(self, decision: Decision) -> v2.PermissionResponse:
        """Return a policy's decision as it is sent."""
        decision = self.option_for(decision)
        if decision is None:  # PERM-4
            return v2.PermissionResponse(v2.PermissionCancelled())
        if decision not in self.options:
            raise InvalidValue("a policy returns one of the options, a bool or None")
        return v2.PermissionResponse(v2.PermissionSelected(decision.option_id))


def refuse(permission: Permission) -> bool:
    """The default policy: nothing runs unasked."""
    return False


def allow_all(permission: Permission) -> bool:
    """Allow every request, once."""
    return True


def allow(*kinds: v2.ToolKind, otherwise: Policy = refuse) -> Policy:
    """Return a policy that allows these kinds of tool call, and leaves the rest to `otherwise`."""
    allowed = [checked(kind, v2.ToolKind) for kind in kinds]
    return lambda permission: permission.kind in allowed or otherwise(permission)
