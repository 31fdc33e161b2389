"""One session's share of a transcript: folds its updates and decides when each thing is drawn."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Final

from msgspec import UNSET
from rich.console import RenderableType

from antiphon.protocol import v2
from antiphon.render import blocks
from antiphon.render.layout import Lines, Margin, line
from antiphon.render.page import Page, Path, indented
from antiphon.render.prose import Prose, markdown
from antiphon.render.work import Work
from antiphon.session import (
    Compaction,
    Extension,
    Item,
    Message,
    SessionState,
    Subagent,
    Terminal,
    ToolCall,
)
from antiphon.session.items import KINDS

MAX_DEPTH: Final = 4  # subagents nested deeper than this are not indented further

_MESSAGE_KINDS: Final = [kind for kind in KINDS if kind.role]
_MESSAGE_CHUNKS: Final = {kind.chunk for kind in _MESSAGE_KINDS}
_MESSAGE_TABLES: Final = {kind.upsert: kind.table for kind in _MESSAGE_KINDS}
_VOICES: Final = {  # a mark and a style
    "agent": ("", ""),
    "user": ("❯ ", "bold"),
    "thought": ("∴ ", "dim italic"),
    "peer": ("» ", "italic"),
}


class Lane:
    def __init__(self, page: Page, cwd: str | None, prompts: bool, path: Path = ()) -> None:
        self.state = SessionState()
        self._page = page
        self._cwd = cwd
        self._prompts = prompts
        self._path = path
        self._rich_text = page.console.is_terminal
        self._work = Work(page, path, cwd)
        self._message: Message | None = None  # the one being spoken
        self._prose = Prose()
        self._begun = False  # whether any of it has been written
        self._written: set[int] = set()  # messages that can no longer be changed in place
        self._asked: object = None

    def child(self, session_id: str) -> Lane:
        path = (*self._path[-MAX_DEPTH + 1 :], self.state.subagents[session_id])
        return Lane(self._page, self._cwd, self._prompts, path)

    def show(self, update: Any) -> None:
        state = self.state
        if type(update) in _MESSAGE_CHUNKS:
            self._say(state.apply(update), blocks.text_of(update.content))
        elif type(update) in _MESSAGE_TABLES:
            self._replace(update)
        elif isinstance(update, v2.StateUpdate):
            self._change_state(update)
        elif isinstance(update, v2.PlanUpdate):
            self._change_plan(update)
        elif isinstance(update, v2.Notice):
            self._interject(update, blocks.notice(update))
        else:
            count = len(state.timeline)
            if item := state.apply(update):
                self._change_item(item, update, is_new=item.index == count)

    def ask(self, request: v2.PermissionRequest) -> None:
        subject, call = request.subject, None
        self.end_message()
        if isinstance(subject, v2.ToolCallSubject):
            self.show(subject.tool_call)  # PERM-2
            call = self.state.tool_calls[subject.tool_call.tool_call_id]
        elif isinstance(subject, v2.CommandSubject):
            call = self.state.tool_calls.get(subject.tool_call_id or "")
        if call:
            self._work.present(call)
        self._asked = call or request
        self._add(self._asked, Margin("  " if call else "", blocks.permission(request, call)))

    def answer(self, verdict: RenderableType) -> None:
        indent = "    " if isinstance(self._asked, ToolCall) else "  "
        self._add(self._asked, Margin(f"{indent}→ ", verdict, "dim"))

    def flush(self) -> None:
        if self._message:
            self._write(self._prose.take_all() if self._verbatim else self._prose.take_finished())
        self._work.flush()

    def finish(self) -> None:
        self.end_message()
        self._work.finish()

    def unfinished(self) -> Iterator[RenderableType]:
        if self._message and self._prose.text.strip():
            yield indented(self._spoken(self._message, self._prose.text), self._path)
        yield from (indented(block, self._path) for block in self._work.unfinished())

    def end_message(self) -> None:
        if self._message:
            self._write(self._prose.take_all())
            self._message = None

    def _say(self, message: Any, text: str) -> None:
        if message is not self._message:
            if not text or (message.role == "user" and not self._prompts):
                return
            self.end_message()
            self._work.flush()
            self._message, self._prose, self._begun = message, Prose(), False
        self._prose.append(text)

    def _replace(self, update: Any) -> None:
        if update.content is UNSET:
            self.state.apply(update)
            return
        known = getattr(self.state, _MESSAGE_TABLES[type(update)]).get(update.message_id)
        old = blocks.text_of_all(known.content) if known else ""
        new = blocks.text_of_all(update.content or ())
        message: Any = self.state.apply(update)
        if new.startswith(old):
            self._say(message, new[len(old) :])
            return
        if message is self._message:
            self._message = None  # what was held back is never drawn
        if message.index in self._written:
            change = "replaced by what follows" if new else "withdrawn"
            self._interject(update, line((f"(An earlier message was {change}.)", "dim italic")))
        self._say(message, new)

    @property
    def _verbatim(self) -> bool:
        """Whether this is the answer going to a pipe, which gets it just as it comes."""
        is_answer = self._message is not None and self._message.role == "agent" and not self._path
        return is_answer and not self._rich_text

    def _write(self, text: str) -> None:
        if not self._message or not (text if self._verbatim else text.strip()):
            return
        if self._verbatim:
            self._page.write(self._message, text)
        else:
            self._add(self._message, self._spoken(self._message, text), apart=True)
        self._begun = True
        self._written.add(self._message.index)

    def _spoken(self, message: Message, text: str) -> RenderableType:
        mark, style = _VOICES[message.role]
        if self._rich_text and message.role != "user":
            body = markdown(text, style)
        else:
            body = Lines(text.strip("\n"), style, words=True)
        return Margin(" " * len(mark) if self._begun else mark, body, style) if mark else body

    def _change_state(self, status: v2.StateUpdate) -> None:
        before = self.state.status
        self.state.apply(status)
        if status.state != "idle":
            return
        self.end_message()
        self._work.flush()
        ends_work = before.state != "idle"  # STATE-6
        if ends_work and status.stop_reason and status.stop_reason != "end_turn":
            self._add(status, blocks.stop(status))
        if status.background and (ends_work or status.background != before.background):
            self._add(status, blocks.background(self.state))

    def _change_plan(self, update: v2.PlanUpdate) -> None:
        plan = update.plan
        plan_id = str(plan.fields["planId"]) if isinstance(plan, v2.UnknownPlan) else plan.plan_id
        old = self.state.plans.get(plan_id)
        self.state.apply(update)
        if plan != old:
            self._interject(plan, blocks.plan(plan, old, rich_text=self._rich_text))

    def _change_item(self, item: Item, update: Any, *, is_new: bool) -> None:
        if isinstance(item, Extension):
            if item.update.tag.startswith("_"):  # the rest belong to a later ACP (EXT-1)
                self._interject(item, blocks.extension(item.update))
            return
        if is_new:
            self.end_message()
        if isinstance(item, ToolCall):
            self._work.change_call(item, update)
        elif isinstance(item, Terminal):
            self._work.change_terminal(item)
        elif isinstance(item, Compaction) and item.finished and getattr(update, "status", None):
            self._interject(item, blocks.compaction(item))
        elif isinstance(item, Subagent) and is_new:
            self._page.introduce((*self._path, item))

    def _interject(self, topic: object, block: RenderableType) -> None:
        self.end_message()
        self._work.flush()
        self._add(topic, block)

    def _add(self, topic: object, block: RenderableType, *, apart: bool = False) -> None:
        self._page.add(topic, block, self._path, apart=apart)
