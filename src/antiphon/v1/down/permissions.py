"""Permission requests for a v1 client, where each is about a tool call and has no text itself."""

from __future__ import annotations

from typing import Any, Final, get_args

from antiphon.protocol import v1, v2
from antiphon.protocol.call import Call
from antiphon.session import ToolCall
from antiphon.v1.convert import fenced, recast
from antiphon.v1.down.view import View

_OPTION_KINDS: Final = get_args(v1.PermissionOptionKind)


def ask_permission(view: View, call: Call) -> None:
    request: v2.PermissionRequest = call.params
    options = [recast(v1.PermissionOption, o) for o in request.options if o.kind in _OPTION_KINDS]
    if not options:
        call.finish(v2.PermissionResponse(v2.PermissionCancelled()))
        return
    named = _named_call(view, request.subject)
    tool_call = named or _invented_call(view, request)
    shown = view.tools.whole(tool_call)
    retitled = shown.title != request.title
    shown.title = request.title
    if notes := _notes(request):
        shown.content = [*notes, *(shown.content or ())]

    def take_back(answer: Any) -> None:
        """The client took the request for an update of the call."""
        if not named:
            chosen = getattr(getattr(answer, "outcome", None), "option_id", None)
            allowed = any(o.option_id == chosen and o.kind.startswith("allow") for o in options)
            view.show(v2.ToolCallUpdate(tool_call.id, status="completed" if allowed else "failed"))
        elif notes or retitled:
            view.tools.restore(tool_call, with_content=bool(notes))

    def answered(answer: Any) -> None:
        if not call.withdrawn:
            take_back(answer)
        failed = isinstance(answer, Exception)
        call.finish(answer if failed else recast(v2.PermissionResponse, answer))

    def withdrawn() -> None:
        take_back(None)  # now, since the answer may come only after the turn has ended
        onward.withdraw()

    params = v1.PermissionRequest(view.shown_as, shown, options, request.meta)
    onward = Call(call.method, params, answered)
    call.on_withdraw = withdrawn
    view.editor.endpoint.request(onward)


def _named_call(view: View, subject: object) -> ToolCall | None:
    if isinstance(subject, v2.ToolCallSubject):
        view.show(subject.tool_call)  # PERM-2
        return view.state.tool_calls[subject.tool_call.tool_call_id]
    if isinstance(subject, v2.CommandSubject) and subject.tool_call_id:
        return view.state.tool_calls.get(subject.tool_call_id)
    return None


def _invented_call(view: View, request: v2.PermissionRequest) -> ToolCall:
    update = v2.ToolCallUpdate(f"permission~{len(view.state.timeline)}", title=request.title)
    if isinstance(request.subject, v2.CommandSubject):
        update.kind = "execute"
        update.raw_input = {"command": request.subject.command, "cwd": request.subject.cwd}
    view.show(update)
    return view.state.tool_calls[update.tool_call_id]


def _notes(request: v2.PermissionRequest) -> list[v1.ToolCallContent]:
    texts = [request.description]
    if isinstance(request.subject, v2.CommandSubject):
        texts.append(fenced(request.subject.command, "sh"))
    return [v1.ToolOutput(v1.TextContent(text)) for text in texts if text]
