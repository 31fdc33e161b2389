"""A v1 agent's tool calls, and the terminals that some report inside them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import count, filterfalse, groupby
from typing import Any, Final

from msgspec import UNSET

from antiphon.protocol import v1, v2
from antiphon.protocol.binary import to_base64
from antiphon.session import SessionState, ToolCall
from antiphon.session.items import FINAL_STATUSES
from antiphon.v1.convert import block_up, path_up, recast
from antiphon.v1.diffs import diffs_up
from antiphon.v1.up.link import Workspace

_OUTPUT_KEYS: Final = ("terminal_output", "terminal_output_delta")
_TERMINAL_KEYS: Final = ("terminal_info", *_OUTPUT_KEYS, "terminal_exit")
_AS_GIVEN: Final = ("name", "title", "kind", "raw_input", "raw_output")


class Tools:
    def __init__(
        self, state: SessionState, workspace: Workspace | None, is_taken: Callable[[str], bool]
    ) -> None:
        self._state = state
        self._workspace = workspace
        self._is_taken = is_taken
        self._renamed: dict[str, str] = {}
        self._patches: dict[str, tuple[list[v1.Diff], list[v2.ToolCallContent]]] = {}

    def current_id(self, given_id: str) -> str:
        return self._renamed.get(given_id, given_id)

    def translate(
        self, given: v1.ToolCall | v1.ToolCallUpdate, roots: Sequence[str], *, starts: bool
    ) -> list[v2.SessionUpdate]:
        """Return the updates for one report. The last is always the call's own."""
        call_id = self.current_id(given.tool_call_id)
        known = self._state.tool_calls.get(call_id)
        # Models reuse ids, and agents count from 1 in each process. v2 forbids both (ENT-1).
        if (starts and known.finished) if known else self._is_taken(call_id):
            names = (f"{given.tool_call_id}~{n}" for n in count(len(self._state.timeline)))
            call_id = next(filterfalse(self._is_taken, names))
            self._renamed[given.tool_call_id], known = call_id, None
        # In v1 null means unchanged, and in v2 it would clear.
        fields = {name: value for name in _AS_GIVEN if (value := getattr(given, name)) is not None}
        update = v2.ToolCallUpdate(call_id, **fields, status=_status(given.status, known))
        if isinstance(given.content, list):
            update.content = list(self._content(given.content, call_id, roots, update.status))
        if isinstance(given.locations, list):
            update.locations = [
                v2.ToolCallLocation(path_up(at.path, roots[0]), at.line or UNSET, at.meta)
                for at in given.locations
            ]
        if update.status in FINAL_STATUSES:
            self._patches.pop(call_id, None)
        if not (given.meta or self._state.terminals):
            return [update]
        meta = given.meta or {}
        update.meta = {key: meta[key] for key in meta if key not in _TERMINAL_KEYS} or UNSET
        return [*self._terminal_updates(meta, update, known, roots[0]), update]

    def _content(
        self, items: list[v1.ToolCallContent], call_id: str, roots: Sequence[str], status: Any
    ) -> Iterator[v2.ToolCallContent]:
        for path, group in groupby(items, lambda item: getattr(item, "path", None)):
            run: list[Any] = list(group)
            if path is not None:
                yield from self._diffs(path_up(path, roots[0]), run, call_id, roots, status)
                continue
            for item in run:
                if isinstance(item, v1.ToolOutput):
                    yield v2.ToolOutput(block_up(item.content, roots[0]), item.meta)
                elif isinstance(item, v1.TerminalReference):
                    yield v2.TerminalReference(self.current_id(item.terminal_id), item.meta)
                else:
                    yield recast(v2.SessionReference, item)

    def _diffs(
        self, path: str, diffs: list[v1.Diff], call_id: str, roots: Sequence[str], status: Any
    ) -> list[v2.ToolCallContent]:
        # A diff is sent again when the edit is done, and may by then be harder to find.
        earlier, content = self._patches.get(call_id, (None, []))
        if earlier != diffs:
            on_disk = self._workspace.peek(path, roots) if self._workspace else None
            content = diffs_up(path, diffs, on_disk, applied=status == "completed")
            if len(content) == 1:
                self._patches[call_id] = diffs, content
        return content

    def _terminal_updates(
        self, meta: dict[str, Any], update: v2.ToolCallUpdate, known: ToolCall | None, cwd: str
    ) -> Iterator[v2.SessionUpdate]:
        """Read the convention by which an agent shows a command that it runs itself."""
        reports = {key: meta[key] for key in _TERMINAL_KEYS if isinstance(meta.get(key), dict)}
        shown = update.content or (known.content if known else [])
        ids = [item.terminal_id for item in shown if isinstance(item, v2.TerminalReference)]
        command = update.raw_input.get("command") if isinstance(update.raw_input, dict) else None
        for terminal_id in ids if isinstance(command, str) else ():
            terminal = self._state.terminals.get(terminal_id)
            if (terminal and not terminal.command) or (not terminal and reports):
                yield v2.TerminalUpdate(terminal_id, command)
        for key, report in reports.items():
            terminal_id = self.current_id(str(report.get("terminal_id", update.tool_call_id)))
            if key == "terminal_info":
                where = report.get("cwd")
                where = path_up(where, cwd) if isinstance(where, str) else UNSET
                yield v2.TerminalUpdate(terminal_id, cwd=where)
            elif key == "terminal_exit":
                status = recast(v2.TerminalExitStatus, report, exitCode=report.get("exit_code"))
                yield v2.TerminalUpdate(terminal_id, exit_status=status)
            elif isinstance(text := report.get("data"), str):
                yield v2.TerminalOutputChunk(terminal_id, to_base64(text.encode()))


def _status(given: v1.ToolCallStatus | Any, known: ToolCall | None) -> Any:
    """TOOL-2: a call never goes back."""
    if known and given not in FINAL_STATUSES and (known.finished or given == "pending"):
        return UNSET
    return given or UNSET
