"""A tool call, from its announcement to its final status."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, Final, Self, TypedDict, TypeVar, Unpack

from msgspec import UNSET

from antiphon import tracing
from antiphon.agent import permission
from antiphon.agent.jobs import Background, Job
from antiphon.agent.scope import Scope, is_refusal
from antiphon.agent.terminal import RunResult, stream
from antiphon.protocol import v2
from antiphon.protocol.codec import checked
from antiphon.protocol.errors import InvalidValue
from antiphon.protocol.model import JsonObject
from antiphon.session.ids import new_id
from antiphon.session.items import FINAL_STATUSES

if TYPE_CHECKING:
    from antiphon.transport.command import RunningCommand
    from antiphon.transport.process import Command, Environment

T = TypeVar("T")

_PENDING_FOR: Final = 0.1  # a call that asks no permission by then is shown as running


class ToolFields(TypedDict, total=False):
    """What can be set on a tool call besides its title. None clears a field."""

    name: str | None
    kind: v2.ToolKind | None
    status: v2.ToolCallStatus
    content: list[v2.ToolCallContent] | None
    locations: list[v2.ToolCallLocation] | None
    raw_input: Any
    raw_output: Any
    meta: JsonObject | None


class Tool:
    """Use it with `async with`. Leaving the block completes the call, an exception fails it, and
    a refusal or a cancel cancels it, unless you gave it a final status yourself.

    Without a block, the first use announces the call and `update(status=…)` ends it.
    """

    # For a subclass: exceptions that leave the block without ending the call.
    _suspended_by: tuple[type[Exception], ...] = ()

    def __init__(self, scope: Scope, announcement: v2.ToolCallUpdate) -> None:
        self.id = announcement.tool_call_id
        self.session = scope.lane.worker.session
        self._scope = scope
        self._announcement = checked(announcement)
        self._status = announcement.status or "pending"
        self._announced = False
        self._timer: asyncio.TimerHandle | None = None
        self._command_failed = False
        self._span: tracing.Span | None = None

    def _announce(self) -> bool:
        if self._announced:
            return False
        self._announced = True
        self._scope.opened("tool_calls", self.id)
        return self._scope.emit(self._announcement)

    async def __aenter__(self) -> Self:
        if self._announce():
            await self._scope.hosted.pace()
        self._task = asyncio.current_task()
        self._scope.tool_running(self._task, 1)
        self._timer = asyncio.get_running_loop().call_later(_PENDING_FOR, self._begin_unasked)
        if tracing.enabled():
            attributes = {"acp.tool_call.id": self.id, "acp.tool.kind": self._announcement.kind}
            self._span = tracing.Span("acp.tool_call", "internal", attributes)
            self._in_span = self._span.current()
            self._in_span.__enter__()
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._stop_timer()
        self._scope.tool_running(self._task, -1)
        status: v2.ToolCallStatus = "failed" if error or self._command_failed else "completed"
        if error and (isinstance(error, asyncio.CancelledError) or is_refusal(error)):
            status = "cancelled"
        if suspended := isinstance(error, self._suspended_by):
            status, error = self._status, None
        if self._span:
            self._in_span.__exit__(None, None, None)
            self._span.end(self._status if self._status in FINAL_STATUSES else status, error)
        if suspended or self._finished:
            return
        if self._scope.emit(self._patch(status=status)) and not error:
            await self._scope.hosted.pace()

    async def update(self, title: str | None = None, **fields: Unpack[ToolFields]) -> None:
        """Patch the call. Fields that are left out keep their values."""
        titled: dict[str, Any] = {} if title is None else {"title": title}
        await self._scope.send(self._patch(**titled, **fields))

    async def show(self, item: str | v2.ContentBlock | v2.ToolCallContent) -> None:
        """Add text, a content block, a diff or a reference to the call's output."""
        content: Any
        if isinstance(item, str):
            content = v2.ToolOutput(v2.TextContent(str(item)))
        elif isinstance(item, _TOOL_CONTENT):
            content = checked(item, v2.ToolCallContent)
        else:
            content = v2.ToolOutput(checked(item, v2.ContentBlock))
        self._announce()
        await self._scope.send(v2.ToolCallContentChunk(self.id, content))

    async def require(
        self,
        title: str,
        description: str | None = None,
        *,
        command: Command | str | None = None,
        remember: str | None = None,
    ) -> None:
        """Ask permission for this call, or for its `command`. Raise `Refused` unless allowed.

        With `remember`, such as "edits", the user may allow all requests of that name for as long
        as the session stays open.
        """
        self._announce()
        self._stop_timer()
        subject: v2.PermissionSubject
        if command is None:
            await self._scope.hosted.published()
            call = self._scope.lane.state.tool_calls[self.id]
            current = v2.ToolCallUpdate(self.id, title=call.title, kind=call.kind)
            subject = v2.ToolCallSubject(current)
        else:
            from antiphon.transport.process import command_line

            line = command if isinstance(command, str) else command_line(command)
            subject = v2.CommandSubject(line, os.fspath(self.session.cwd), self.id)
        await permission.require(self._scope, title, description, subject, remember)
        self._begin()

    async def write(self, path: str | os.PathLike[str], text: str) -> None:
        """Write a file as `AgentSession.write_text` does, and show the change as a diff."""
        from antiphon.session.diff import text_diff

        self._scope.raise_if_abandoned()
        target = self.session.resolve(path)
        old: str | bytes | None = None
        try:
            old = await self.session.read_text(target)
        except UnicodeDecodeError as error:
            old = error.object
        except FileNotFoundError:
            pass
        await self.session.write_text(target, text)
        await self.show(text_diff(target, old, text))

    async def run(
        self,
        command: Command,
        *,
        cwd: str | os.PathLike[str] = ".",
        env: Environment | None = None,
    ) -> RunResult:
        """Run a program, with no shell, and stream it as a terminal.

        Whatever it started is ended when it exits or is cancelled. If the last command of a call
        exits with an error, the call fails.
        """
        running = self._launch(self._scope, command, cwd, env)
        result = await stream(running, self._scope)
        self._command_failed = result.returncode != 0
        return result

    async def start(
        self,
        command: Command,
        *,
        cwd: str | os.PathLike[str] = ".",
        env: Environment | None = None,
    ) -> Job[RunResult]:
        """Like `run`, but leave the program running as background work that a client may stop."""
        scope = Background(self._scope.lane)
        running = self._launch(scope, command, cwd, env)
        listed = v2.BackgroundTerminal(running.id)
        return scope.start(running.id, listed, lambda: stream(running, scope))

    def _launch(
        self, owner: Scope, command: Command, cwd: str | os.PathLike[str], env: Environment | None
    ) -> RunningCommand:
        from antiphon.transport.command import RunningCommand

        self._scope.raise_if_abandoned()
        self._announce()
        self._begin()
        running = RunningCommand(new_id(), command, os.path.normpath(self.session.cwd / cwd), env)
        owner.opened("terminals", running.id)
        owner.emit(running.announcement)
        owner.emit(v2.ToolCallContentChunk(self.id, v2.TerminalReference(running.id)))
        return running

    @property
    def _current_status(self) -> v2.ToolCallStatus:
        """Ours, unless the call was ended for us, as it is when its turn ends."""
        call = self._scope.lane.state.tool_calls.get(self.id)
        return call.status if call and call.finished else self._status

    @property
    def _finished(self) -> bool:
        return self._current_status in FINAL_STATUSES

    def _begin(self) -> None:
        if self._status == "pending" and not self._finished:
            self._scope.emit(self._patch(status="in_progress"))

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _begin_unasked(self) -> None:
        if not self._scope.abandoned and not self._scope.hosted.closed:
            self._begin()

    def _patch(self, **fields: Any) -> v2.ToolCallUpdate:
        update = checked(v2.ToolCallUpdate(self.id, **fields))
        self._announce()
        if update.status is UNSET or update.status == self._status:
            return update
        check_transition(self._current_status, update)
        self._status = update.status or self._status
        if self._status in FINAL_STATUSES and self._announcement.capabilities:
            update.capabilities = None  # CANCEL-8
        return update


def check_transition(old: v2.ToolCallStatus, update: v2.ToolCallUpdate) -> None:
    """TOOL-2: a call never returns to `pending`, and never leaves a final status."""
    new = update.status or "pending"
    if update.status is not UNSET and new != old and (old in FINAL_STATUSES or new == "pending"):
        raise InvalidValue(f"a call cannot go from {old} to {new}", "status")


_TOOL_CONTENT: Final = (
    v2.ToolOutput,
    v2.Diff,
    v2.TerminalReference,
    v2.SessionReference,
    v2.UnknownToolCallContent,
)


def start_background_tool(
    scope: Scope, announcement: v2.ToolCallUpdate, work: Callable[[Tool], Awaitable[T]]
) -> Job[T]:
    """Run `work` in a tool call that is listed as background work and that a client may cancel."""
    announcement.capabilities = v2.ToolCallCapabilities(cancel=v2.Supported())
    announcement = checked(announcement)
    scope.raise_if_abandoned()
    scope.open_stream = None
    background = Background(scope.lane)
    tool = Tool(background, announcement)
    tool._announce()

    async def run() -> T:
        async with tool:
            return await work(tool)

    return background.start(tool.id, v2.BackgroundToolCall(tool.id), run)
