"""Asking the user for permission. Only an allow option that we offered is approval (PERM-3)."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import UNSET

from antiphon.agent.scope import Scope
from antiphon.protocol import v2
from antiphon.protocol.codec import checked
from antiphon.protocol.errors import InvalidValue, Refused, RequestError


async def choose(
    scope: Scope,
    title: str,
    description: str | None,
    subject: v2.PermissionSubject | None,
    options: Sequence[v2.PermissionOption],
) -> v2.PermissionOption | None:
    request = v2.PermissionRequest(
        scope.lane.id, title, list(options), description or UNSET, subject or UNSET
    )
    request = checked(request)
    offered = {option.option_id: option for option in request.options}
    if len(offered) < len(request.options):  # PERM-1
        raise InvalidValue("two options have the same optionId", "options")
    if isinstance(request.subject, v2.ToolCallSubject):
        await _keep_subject(scope, request.subject.tool_call)
    try:
        response = await scope.ask_user(v2.SESSION_REQUEST_PERMISSION.name, request)
    except RequestError:
        return None
    outcome = response.outcome
    return offered.get(outcome.option_id) if isinstance(outcome, v2.PermissionSelected) else None


async def _keep_subject(scope: Scope, update: v2.ToolCallUpdate) -> None:
    """Clients fold the subject (PERM-2), so whatever it adds must be in our log as well."""
    call = scope.lane.state.tool_calls.get(update.tool_call_id)
    given = ((name, getattr(update, name)) for name in update.__struct_fields__[1:])
    if not call:
        scope.opened("tool_calls", update.tool_call_id)
    if not call or any(
        value is not UNSET and value != getattr(call, name) for name, value in given
    ):
        await scope.send(update)


async def require(
    scope: Scope,
    title: str,
    description: str | None,
    subject: v2.PermissionSubject | None,
    remember: str | None,
) -> None:
    allowed = scope.lane.worker.always_allowed
    if remember in allowed:  # PERM-5
        return
    options = [
        v2.PermissionOption("allow", "Allow", "allow_once"),
        v2.PermissionOption("reject", "Reject", "reject_once"),
    ]
    if remember:
        name = f"Allow {remember} for this session"
        options.insert(1, v2.PermissionOption("allow_always", name, "allow_always"))
    chosen = await choose(scope, title, description, subject, options)
    if not chosen or chosen.kind == "reject_once":
        raise Refused(title)
    if remember and chosen.kind == "allow_always":
        allowed.add(remember)
