"""How each thing in a session looks. These only describe; `Transcript` decides when to draw."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any, Final

from rich.console import Group, RenderableType

from antiphon.protocol import v2
from antiphon.protocol.codec import encode
from antiphon.render.layout import Lines, Margin, line, quoted, shortened
from antiphon.render.prose import markdown
from antiphon.session import Compaction, SessionState, Subagent, Terminal, ToolCall
from antiphon.session.ansi import strip_ansi

MAX_EXCERPT_LINES: Final = 10
MAX_EXCERPT_SIZE: Final = 1_000
MAX_INPUT_SIZE: Final = 20_000  # of what the user is asked to approve

_ACTIVE: Final = ("●", "cyan")  # also any status that we do not know (TOOL-4)
_STATUSES: Final = {
    "pending": ("○", "dim"),
    "paused": ("‖", "yellow"),
    "completed": ("✓", "green"),
    "failed": ("✗", "red"),
    "cancelled": ("⊘", "yellow"),
}
_SEVERITIES: Final = {"warning": "yellow", "error": "red"}
_STOPS: Final = {
    "cancelled": "Cancelled",
    "error": "Failed",
    "max_tokens": "Stopped at the token limit",
    "max_turn_requests": "Stopped at the limit of model requests",
    "refusal": "The agent refused to go on",
}


def text_of(block: v2.ContentBlock) -> str:
    """Return a block's text, or a short stand-in for what a terminal cannot show."""
    match block:
        case v2.TextContent():
            return block.text
        case v2.ImageContent() | v2.AudioContent():
            return f"[{block.mime_type}]"
        case v2.ResourceLink():
            return f"[{block.title or block.name}: {block.uri}]"
        case v2.EmbeddedResource():
            return f"[{block.resource.uri}]"
    return f"[{block.tag}]"


def text_of_all(content: Iterable[v2.ContentBlock]) -> str:
    """Join a message's blocks, with a space to keep a stand-in off the word before it."""
    parts: list[str] = []
    for block in content:
        crowded = parts and type(block) is not v2.TextContent and parts[-1][-1:].strip()
        parts.append(f" {text_of(block)}" if crowded else text_of(block))
    return "".join(parts)


def with_status(status: str, body: RenderableType) -> RenderableType:
    mark, style = _STATUSES.get(status, _ACTIVE)
    return Margin(f"{mark} ", body, style)


def title_of(call: ToolCall) -> str:
    return call.title or call.name or f"Tool call {call.id}"


def tool_call(call: ToolCall) -> RenderableType:
    kind = "" if call.kind == "other" else f"  {call.kind}"
    status = "in_progress" if call.status == "pending" else call.status  # the line outlasts it
    return with_status(status, line((title_of(call), "bold"), (kind, "dim")))


def unfenced(text: str) -> str:
    """Drop the fences of a leading code block, in which v1 agents wrap a command's output."""
    if opening := re.match(r"(`{3,})\w*\n", text):
        inside, closed, rest = text[opening.end() :].partition(f"\n{opening[1]}")
        if closed and rest[:1] in "\n":
            return inside + rest
    return text


def excerpt(text: str) -> RenderableType:
    """The start of a tool's output."""
    text = strip_ansi(text).strip("\n")
    start = "\n".join(text[:MAX_EXCERPT_SIZE].split("\n")[:MAX_EXCERPT_LINES])
    lines = text.count("\n", len(start))
    more = "" if start == text else f"\n… {lines:,} more lines" if lines else "…"
    return quoted(Lines(start + more, "dim"))


def command(terminal: Terminal) -> RenderableType:
    return Margin("$ ", line(terminal.command or f"terminal {terminal.id}"), "dim")


def ending_of(status: v2.TerminalExitStatus) -> tuple[str, str]:
    """Return how a process ended, and the colour of that."""
    if isinstance(status.exit_code, int):
        return f"exit {status.exit_code}", "red" if status.exit_code else "dim"
    return f"ended by {status.signal}" if status.signal else "ended", "yellow"


def exit_status(status: v2.TerminalExitStatus) -> RenderableType:
    return Margin("└ ", line(ending_of(status)), "dim")


def plan(new: v2.AnyPlan, old: v2.AnyPlan | None, *, rich_text: bool) -> RenderableType:
    """A plan whose steps are still those of `old` shows only the ones that moved on."""
    if isinstance(new, v2.UnknownPlan):
        return line(("Plan", "bold"), (f"  of type {new.tag}", "dim"))
    if isinstance(new, v2.PlanMarkdown):
        text = strip_ansi(new.content).strip("\n")
        return Group(line(("Plan", "bold")), quoted(markdown(text) if rich_text else Lines(text)))
    entries = new.entries
    before = old.entries if isinstance(old, v2.PlanItems) else []
    if [entry.content for entry in before] == [entry.content for entry in entries]:
        entries = [entry for entry, was in zip(entries, before, strict=True) if entry != was]
    done = sum(entry.status == "completed" for entry in new.entries)
    steps = (with_status(entry.status, line(entry.content)) for entry in entries)
    heading = line(("Plan", "bold"), (f"  {done} of {len(new.entries)} done", "dim"))
    return Group(heading, Margin("  ", Group(*steps)))


def permission(request: v2.PermissionRequest, call: ToolCall | None) -> RenderableType:
    """What is asked and what it would really do, which a title alone may not say (SEC-5)."""
    rows = [line(("Permission: ", "yellow"), (request.title, "bold"))]
    if request.description:
        rows.append(line(request.description))
    subject = request.subject
    if isinstance(subject, v2.CommandSubject):
        rows += [line(("$ ", "dim"), subject.command), line((f"in {subject.cwd}", "dim"))]
    elif isinstance(subject, v2.UnknownPermissionSubject):
        rows.append(line((f"{subject.tag} {_json(subject.fields, MAX_INPUT_SIZE)}", "dim")))
    elif call and not any(isinstance(content, v2.Diff) for content in call.content):
        places = shortened("\n".join(place.path for place in call.locations), MAX_INPUT_SIZE)
        given = _json(call.raw_input, MAX_INPUT_SIZE) if call.raw_input else ""
        rows += [line((detail, "dim")) for detail in (places, given) if detail]
    return Margin("? ", Group(*rows), "bold yellow")


def verdict(option: v2.PermissionOption | None) -> RenderableType:
    allowed = option is not None and option.kind in ("allow_once", "allow_always")
    return line((option.name if option else "Refused", "green" if allowed else "red"))


def notice(update: v2.Notice) -> RenderableType:
    style = _SEVERITIES.get(update.severity, "blue")
    details = f"\n{update.description}" if update.description else ""
    return Margin("! ", line((update.title, style), (details, "dim")), style)


def compaction(item: Compaction) -> RenderableType:
    return with_status(item.status, line(("Compact the context", "bold"), f"  {item.error or ''}"))


def subagent(child: Subagent) -> RenderableType:
    details = f"  {child.description}" if child.description else ""
    name = line((child.title or child.id, "bold"), ("  subagent", "dim"), (details, "dim"))
    return Margin("◆ ", name, "magenta")


def extension(update: v2.UnknownUpdate) -> RenderableType:
    details = _json(update.fields)
    return Margin("◇ ", line((update.tag, "magenta"), (f" {details}", "dim")), "magenta")


def stop_of(status: v2.StateUpdate) -> tuple[str, str]:
    """Return why work stopped short, and the colour of that."""
    reason = _STOPS.get(status.stop_reason or "", f"Stopped: {status.stop_reason}")
    if error := status.error:
        reason += f": {error.message}" + (f" {_json(error.data)}" if error.data else "")
    return reason, "yellow" if status.stop_reason == "cancelled" else "red"


def stop(status: v2.StateUpdate) -> RenderableType:
    reason, style = stop_of(status)
    return Margin("■ ", line((reason, style)), style)


def background(state: SessionState) -> RenderableType:
    names = ", ".join(name_of(work, state) for work in state.status.background or ())
    return Margin("◌ ", line(("In the background: ", "dim"), names), "cyan")


def name_of(work: v2.BackgroundWork, state: SessionState) -> str:
    match work:
        case v2.BackgroundTerminal(terminal_id):
            return getattr(state.terminals.get(terminal_id), "command", None) or terminal_id
        case v2.BackgroundToolCall(call_id):
            return getattr(state.tool_calls.get(call_id), "title", None) or call_id
        case v2.BackgroundSubagent(session_id):
            return getattr(state.subagents.get(session_id), "title", None) or session_id
    return work.tag


def _json(value: Any, limit: int = MAX_EXCERPT_SIZE) -> str:
    return shortened(encode(value).decode(), limit)
