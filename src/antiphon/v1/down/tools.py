"""Tool calls and terminals for a v1 client, which takes content only as whole snapshots.

A snapshot for each chunk would cost quadratic traffic. So chunks are gathered for a tick, and a
large snapshot waits until it has grown by a set share. One that stops growing is sent after a
wait that doubles each time. Traffic is thus linear in the output, plus logarithmic in the time.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, Final, get_args

from msgspec import UNSET

from antiphon.protocol import v1, v2
from antiphon.protocol.codec import encode
from antiphon.session import SessionState, Terminal, ToolCall
from antiphon.session.ansi import strip_ansi
from antiphon.v1.convert import block_down, fenced, recast
from antiphon.v1.diffs import diff_down
from antiphon.v1.down.editor import Editor

TICK: Final = 0.1
SMALL_SNAPSHOT: Final = 8 * 1024  # sent at every tick
SNAPSHOT_PER_NEW_BYTE: Final = 4
FIRST_PATIENCE: Final = 10  # ticks

_CUT: Final = "The start of this output is left out, because it is too large for one message."
_KINDS: Final = get_args(v1.ToolKind)
_STATUSES: Final[dict[str, v1.ToolCallStatus]] = {
    "pending": "pending",
    "completed": "completed",
    "failed": "failed",
    "cancelled": "failed",
}


class _Snapshots:
    """The pace of one call's snapshots."""

    __slots__ = ("patience", "size", "unsent", "waited")

    def __init__(self) -> None:
        self.size = self.unsent = self.waited = 0
        self.patience = FIRST_PATIENCE

    def tick(self) -> bool:
        """Let a tick pass, and return whether a snapshot is due."""
        self.waited += 1
        if self.size <= SMALL_SNAPSHOT + SNAPSHOT_PER_NEW_BYTE * self.unsent:
            return True
        if self.waited < self.patience:
            return False
        self.patience *= 2
        return True


class Tools:
    """One session's calls. Each method takes an update that `state` has already folded."""

    def __init__(
        self, editor: Editor, state: SessionState, send: Callable[[Any], None], prefix: str = ""
    ) -> None:
        self._editor = editor
        self._state = state
        self._send = send
        self.prefix = prefix  # set for a child whose calls appear in its root, once asked about
        self._shown: dict[str, _Snapshots] = {}
        self._stale: dict[str, _Snapshots] = {}
        self._showing_terminal: dict[str, set[str]] = {}
        self._ticking = False

    def on_upsert(self, update: v2.ToolCallUpdate, call: ToolCall) -> None:
        for item in update.content or ():
            self._link(call, item)
        if call.id not in self._shown:
            if not self.prefix:
                self.show(call)
            return
        fields = {
            name: v for name, v in _fields(call).items() if getattr(update, name) is not UNSET
        }
        if update.content is not UNSET or (call.finished and call.id in self._stale):
            fields["content"] = self._snapshot(call)
        if fields:
            self._send(v1.ToolCallUpdate(self.prefix + call.id, **fields))

    def on_chunk(self, chunk: v2.ToolCallContentChunk, call: ToolCall) -> None:
        self._link(call, chunk.content)
        if call.id in self._shown:
            self._grown(call.id, len(encode(chunk.content)))
        elif not self.prefix:
            self.show(call)

    def on_terminal(
        self, update: v2.TerminalUpdate | v2.TerminalOutputChunk, terminal: Terminal
    ) -> None:
        for call_id in self._showing_terminal.get(terminal.id, ()):
            if call_id not in self._shown:
                continue
            if isinstance(update, v2.TerminalOutputChunk):
                self._grown(call_id, len(update.data) * 3 // 4)
            elif update.exit_status or update.output is not UNSET:
                self._grown(call_id, len(update.output.data) if update.output else 0)

    def show(self, call: ToolCall) -> None:
        """Make sure that the client has `call` as it is now."""
        if call.id not in self._shown:
            self._shown[call.id] = _Snapshots()
            self._send(v1.ToolCall(self.prefix + call.id, **self._all_fields(call)))
        elif call.id in self._stale:
            self._send(v1.ToolCallUpdate(self.prefix + call.id, content=self._snapshot(call)))

    def whole(self, call: ToolCall) -> v1.ToolCallUpdate:
        """Return all that the client has been shown of `call`."""
        self.show(call)
        return v1.ToolCallUpdate(self.prefix + call.id, **self._all_fields(call))

    def restore(self, call: ToolCall, *, with_content: bool) -> None:
        """Send again what a permission request has replaced."""
        content = self._snapshot(call) if with_content or call.id in self._stale else UNSET
        self._send(v1.ToolCallUpdate(self.prefix + call.id, title=_title(call), content=content))

    def flush(self) -> None:
        for call_id in list(self._stale):
            self.show(self._state.tool_calls[call_id])

    def stop(self) -> None:
        self._stale.clear()

    def _link(self, call: ToolCall, item: v2.ToolCallContent) -> None:
        if type(item) is v2.TerminalReference:
            self._showing_terminal.setdefault(item.terminal_id, set()).add(call.id)

    def _grown(self, call_id: str, size: int) -> None:
        snapshots = self._stale[call_id] = self._shown[call_id]
        snapshots.size += size
        snapshots.unsent += size
        self._await_tick()

    def _await_tick(self) -> None:
        if self._stale and not self._ticking:
            self._ticking = True
            self._editor.later(TICK, self._tick)

    def _tick(self) -> None:
        self._ticking = False
        for call_id, snapshots in list(self._stale.items()):
            if snapshots.tick():
                self.show(self._state.tool_calls[call_id])
        self._await_tick()

    def _all_fields(self, call: ToolCall) -> dict[str, Any]:
        return _fields(call) | {
            "title": _title(call),
            "content": self._snapshot(call) or UNSET,
            "meta": call.meta or UNSET,
        }

    def _snapshot(self, call: ToolCall) -> list[v1.ToolCallContent]:
        content = [shown for item in _text_joined(call.content) for shown in self._item(item)]
        snapshots = self._shown[call.id]
        snapshots.size, snapshots.unsent, snapshots.waited = len(encode(content)), 0, 0
        self._stale.pop(call.id, None)
        room = self._editor.message_bytes // 2  # the call's other fields need some too
        return content if snapshots.size <= room else _end_of(content, room)

    def _item(self, item: v2.ToolCallContent) -> Iterator[v1.ToolCallContent]:
        if isinstance(item, v2.ToolOutput) and (block := block_down(item.content)):
            yield v1.ToolOutput(block, item.meta)
        elif isinstance(item, v2.Diff):
            yield from diff_down(item)
        elif isinstance(item, v2.SessionReference) and self._editor.subagents:
            yield recast(v1.SessionReference, item)
        elif isinstance(item, v2.TerminalReference):
            # In v1 a reference would name a process that the client runs.
            terminal = self._state.terminals.get(item.terminal_id)
            if terminal and (text := _terminal_text(terminal)):
                yield v1.ToolOutput(v1.TextContent(text))


def _title(call: ToolCall) -> str:
    return call.title or call.name or "Tool call"


def _fields(call: ToolCall) -> dict[str, Any]:
    """Return all but the content, in v1's terms. Null would clear nothing there."""
    fields = {
        "name": call.name,
        "title": call.title,
        "kind": call.kind if call.kind in _KINDS else "other",
        "status": _STATUSES.get(call.status, "in_progress"),
        "locations": [v1.ToolCallLocation(at.path, at.line, at.meta) for at in call.locations],
        "raw_input": call.raw_input,
        "raw_output": call.raw_output,
        "meta": call.meta,
    }
    return {name: value for name, value in fields.items() if value is not None}


def _text_joined(content: list[v2.ToolCallContent]) -> Iterator[v2.ToolCallContent]:
    """Join adjacent plain text (MSG-2), since editors draw each item as a block of its own."""
    run: list[str] = []
    for item in [*content, None]:
        if type(item) is v2.ToolOutput and not item.meta:
            block = item.content
            if type(block) is v2.TextContent and not (block.annotations or block.meta):
                run.append(block.text)
                continue
        if run:
            yield v2.ToolOutput(v2.TextContent("".join(run)))
            run.clear()
        if item:
            yield item


def _end_of(content: list[v1.ToolCallContent], room: int) -> list[v1.ToolCallContent]:
    """Return what fits in `room` bytes. A message past the limit would be lost, status and all."""
    kept: list[v1.ToolCallContent] = []
    for item in reversed(content):
        size = len(encode(item))
        if size > room:
            if isinstance(item, v1.ToolOutput) and isinstance(item.content, v1.TextContent):
                text = item.content.text
                tail = text[-(room // 6 + 1) :]  # JSON spends up to six bytes on a character
                kept.append(v1.ToolOutput(v1.TextContent(fenced(tail))))
            break
        kept.append(item)
        room -= size
    return [v1.ToolOutput(v1.TextContent(_CUT)), *reversed(kept)]


def _terminal_text(terminal: Terminal) -> str:
    output = strip_ansi(terminal.output)
    parts = [fenced(output, "console")] if output else []
    if terminal.exit_status and terminal.exit_status.exit_code:
        parts.append(f"Exit code {terminal.exit_status.exit_code}")
    elif terminal.exit_status and terminal.exit_status.signal:
        parts.append(f"Ended by {terminal.exit_status.signal}")
    return "\n\n".join(parts)
