"""Tool calls and their terminals, which change many times but are drawn once."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import Any, Final

from rich.console import RenderableType

from antiphon.protocol import v2
from antiphon.protocol.codec import encode
from antiphon.render import blocks
from antiphon.render.diffs import draw_diff, draw_fragment
from antiphon.render.layout import Lines, Margin, line, quoted
from antiphon.render.page import Page, Path
from antiphon.session import Terminal, ToolCall
from antiphon.session.ansi import AnsiStripper

MAX_UNFINISHED_CALLS: Final = 8
MAX_UNFINISHED_LINE: Final = 1_000
_PIECE: Final = 256 * 1024  # bytes of output, of which drawing makes several copies


class _Output:
    """How far a terminal has been drawn."""

    def __init__(self, terminal: Terminal) -> None:
        self.terminal = terminal
        self.exited = False
        self.restart()

    def restart(self) -> None:
        self.source = self.terminal.output
        self.position = 0
        self.stripper = AnsiStripper()
        self.last_line = ""

    def take(self, *, final: bool) -> Iterator[str]:
        """Yield the new lines, some at a time and without their last newline."""
        data = self.terminal.output
        if data is not self.source and not data.startswith(self.source[: self.position]):
            self.restart()  # a snapshot that does more than add (TERM-2)
        start, self.source, self.position = self.position, data, len(data)
        begun = [self.last_line]
        for at in range(start, len(data), _PIECE):
            lines, newline, rest = self.stripper.feed(data[at : at + _PIECE]).rpartition("\n")
            if newline:
                yield "".join([*begun, lines])
                begun.clear()
            begun.append(rest)
        self.last_line = "".join(begun)
        if self.last_line and (final or len(self.last_line) > MAX_UNFINISHED_LINE):
            lines, self.last_line = self.last_line, ""
            yield lines


class Work:
    """A call waits among the unfinished until it ends, asks permission or has output to stream."""

    def __init__(self, page: Page, path: Path, cwd: str | None) -> None:
        self._page = page
        self._path = path
        self._cwd = cwd
        self._open: dict[str, ToolCall] = {}
        self._drawn: dict[str, set[int]] = {}  # by call, the hashes of its content that was drawn
        self._owners: dict[str, ToolCall] = {}  # by terminal
        self._outputs: dict[str, _Output] = {}
        self._changed: dict[str, _Output] = {}
        self._streaming: _Output | None = None

    def change_call(self, call: ToolCall, update: Any) -> None:
        added = update.content if isinstance(update, v2.ToolCallUpdate) else [update.content]
        for content in added or ():
            if isinstance(content, v2.TerminalReference):
                self._owners[content.terminal_id] = call
        if not call.finished:
            self._open[call.id] = call
            return
        self.flush()
        if self._open.pop(call.id, None) or call.id not in self._drawn:
            was_topic = self._page.topic is call
            self._draw_call(call, call.content, heading=not was_topic)
            if was_topic:
                self._add(call, Margin("  ", blocks.with_status(call.status, line(call.status))))
        elif added:
            self._draw_call(call, added, heading=self._page.topic is not call)

    def change_terminal(self, terminal: Terminal) -> None:
        if terminal.id not in self._outputs:
            self._outputs[terminal.id] = _Output(terminal)
        self._changed[terminal.id] = self._outputs[terminal.id]

    def present(self, call: ToolCall) -> None:
        """Draw a call as it stands now."""
        self.flush()
        self._draw_call(call, call.content, heading=self._page.topic is not call)

    def flush(self, *, final: bool = False) -> None:
        changed, self._changed = self._changed, {}
        for output in changed.values():
            status = output.terminal.exit_status
            for lines in output.take(final=final or status is not None):
                topic, indent = self._turn_to(output)
                self._page.quote(topic, lines, self._path, indent)
            if status is not None and not output.exited:
                output.exited = True
                topic, indent = self._turn_to(output)
                self._add(topic, Margin(indent, blocks.exit_status(status)))
            elif output.last_line:
                self._changed[output.terminal.id] = output

    def finish(self) -> None:
        self.flush(final=True)
        for call in self._open.values():
            self._draw_call(call, call.content, heading=call.id not in self._drawn)
        self._open.clear()

    def unfinished(self) -> Iterator[RenderableType]:
        for output in islice(self._changed.values(), MAX_UNFINISHED_CALLS):
            if output is not self._streaming:
                yield Margin("  ", blocks.command(output.terminal))
            yield Margin("  ", quoted(Lines(output.last_line)))
        calls = islice(reversed(self._open.values()), MAX_UNFINISHED_CALLS)
        yield from (blocks.tool_call(c) for c in reversed([*calls]) if c is not self._page.topic)

    def _draw_call(self, call: ToolCall, contents: list[Any], *, heading: bool) -> None:
        drawn = self._drawn.setdefault(call.id, set())
        if heading:
            self._add(call, blocks.tool_call(call))
        fresh = [content for content in contents if hash(encode(content)) not in drawn]
        drawn.update(hash(encode(content)) for content in fresh)
        outputs = []
        for content in fresh:
            if isinstance(content, v2.Diff):
                self._add(call, Margin("  ", draw_diff(content, self._cwd)))
            elif isinstance(content, v2.ToolOutput):
                text = blocks.text_of(content.content)
                if fragment := draw_fragment(text):
                    self._add(call, Margin("  ", fragment))
                else:
                    outputs.append(blocks.unfenced(text).removesuffix("\n"))
        if text := "\n".join(outputs):
            self._add(call, Margin("  ", blocks.excerpt(text)))

    def _turn_to(self, output: _Output) -> tuple[object, str]:
        """Say whose output follows, unless that is plain. Return its topic and indent."""
        terminal = output.terminal
        owner = self._owners.get(terminal.id)
        topic = owner or terminal
        resumed = self._page.topic is not topic
        if owner and resumed:
            self._draw_call(owner, [], heading=True)
        indent = "  " if owner else ""
        if resumed or self._streaming is not output:
            self._add(topic, Margin(indent, blocks.command(terminal)))
        self._streaming = output
        return topic, indent

    def _add(self, topic: object, block: RenderableType) -> None:
        self._page.add(topic, block, self._path)
