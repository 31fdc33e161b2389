"""The bottom of the terminal: what is unfinished, the line being typed, and a status line."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import IO, Final, cast

from prompt_toolkit.application import Application
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import Completer
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, has_focus
from prompt_toolkit.formatted_text import ANSI, AnyFormattedText
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.layout import (
    BufferControl,
    CompletionsMenu,
    ConditionalContainer,
    Dimension,
    FormattedTextControl,
    HSplit,
    Layout,
    VerticalAlign,
    Window,
)
from prompt_toolkit.layout.processors import BeforeInput
from prompt_toolkit.styles import Style
from rich.console import RenderableType

from antiphon.console.asking import ReadLine
from antiphon.console.chat.scrollback import Scrollback
from antiphon.render import make_console
from antiphon.render.layout import visible

QUIET: Final = 0.4  # seconds without a key, before keys can be an answer to what was just shown

_WAITING: Final = "To answer, send or clear your text, or press Ctrl-O"
_STYLE: Final = {
    "mark": "ansicyan bold",
    "rule": "ansibrightblack",
    "status": "ansibrightblack",
    "hint": "ansiyellow",
    "completion-menu": "bg:default fg:default",
    "completion-menu.completion.current": "bg:default fg:default reverse",
    "completion-menu.meta.completion": "bg:default fg:ansibrightblack",
    "completion-menu.meta.completion.current": "bg:default fg:default",
}


class Editor:
    """Keys go to the draft of the next prompt, except while a question has the keyboard."""

    def __init__(
        self, completer: Completer, status: Callable[[], str], interrupt: Callable[[], bool]
    ) -> None:
        """`interrupt` is called for Ctrl-C, and returns whether it had anything to stop."""
        self.sent: asyncio.Queue[str] = asyncio.Queue()
        self._status = status
        self._interrupt = interrupt
        self._draft = Buffer(
            completer=completer, complete_while_typing=True, accept_handler=self._send
        )
        self._answer = Buffer(multiline=False)
        self._answers: asyncio.Queue[str | None] | None = None  # while a question has the keyboard
        self._restored = ""
        self._question = ""
        self._question_waits = False
        self._draft_set_aside = False
        self._last_key = 0.0
        self._hint = ""
        self._frame = ("", "")
        self._unfinished: AnyFormattedText = ""
        self._app: Application[None] = Application(
            self._layout(),
            Style.from_dict(_STYLE),
            key_bindings=self._bindings(),
            erase_when_done=True,
            max_render_postpone_time=None,
        )
        # Knowing the cursor's row would only let it claim the rest of the screen.
        vars(self._app.output)["enable_cpr"] = False
        self._app.key_processor.before_key_press += self._key_pressed
        self._scrollback = Scrollback(self._app)
        self.console = make_console(cast(IO[str], self._scrollback))
        """Prints above the editor."""

    async def run(self) -> None:
        """Edit until the user leaves."""
        try:
            await self._app.run_async(set_exception_handler=False, handle_sigint=False)
        except EOFError:  # the terminal was closed
            pass
        finally:
            self._scrollback.release()

    def close(self) -> None:
        if not self._app.is_done:
            self._app.exit()

    def draw(self, unfinished: RenderableType) -> None:
        """Show the next frame, unless it is the same as the last."""
        with self.console.capture() as capture:
            self.console.print(unfinished)
        room = max(self.console.height - 6, 1)
        text = "\n".join(capture.get().rstrip("\n").split("\n")[-room:])
        if (frame := (text, self._status())) != self._frame:
            self._frame, self._unfinished = frame, ANSI(text)
            self._app.invalidate()

    def restore(self, text: str) -> None:
        """Give back a prompt that could not be sent, unless the next one has been begun."""
        draft = self._draft
        if draft.text in ("", self._restored):  # several come back together, each on its line
            self._restored = f"{draft.text}\n{text}".lstrip()
            draft.document = Document(self._restored)

    @asynccontextmanager
    async def question(self, *, expected: bool = False) -> AsyncIterator[ReadLine]:
        """Take the keyboard for one question's answers.

        Unless the user asked for it, it gets no key that may have been meant for the draft.
        """
        answers: asyncio.Queue[str | None] = asyncio.Queue()

        async def read(prompt: str) -> str:
            if self._answers is not answers:
                if not expected:
                    await self._until_attentive()
                self._answers = answers
                self._app.layout.focus(self._answer)
            self._question = visible(prompt).replace("\n", " ")
            self._app.invalidate()
            reply = await answers.get()
            print(self._question + visible(reply or ""), file=self._scrollback, flush=True)
            if reply is None:
                raise EOFError
            return reply.strip()

        try:
            yield read
        finally:
            self._answers = None
            self._answer.reset()
            self._app.layout.focus(self._draft)
            self._app.invalidate()

    async def _until_attentive(self) -> None:
        self._question_waits, self._draft_set_aside = True, False
        self._last_key = time.monotonic()
        self._app.invalidate()
        try:
            while not self._draft_set_aside:
                quiet = time.monotonic() - self._last_key >= QUIET
                await asyncio.sleep(0.02)  # after the clock, so that unread keys are seen first
                if quiet and not self._draft.text and time.monotonic() - self._last_key >= QUIET:
                    return
        finally:
            self._question_waits = False

    def _key_pressed(self, _: object) -> None:
        self._last_key, self._hint = time.monotonic(), ""

    def _send(self, draft: Buffer) -> bool:
        if draft.text.strip():
            self.sent.put_nowait(draft.text.strip())
        return False  # clears the draft

    def _status_line(self) -> AnyFormattedText:
        hint = _WAITING if self._question_waits and self._draft.text else self._hint
        return [("class:hint", hint) if hint else ("class:status", self._frame[1])]

    def _layout(self) -> Layout:
        asking = Condition(lambda: self._answers is not None)
        draft = Window(
            BufferControl(self._draft),
            get_line_prefix=lambda row, wraps: [("class:mark", "  " if row or wraps else "❯ ")],
            height=Dimension(max=10),
            wrap_lines=True,
            dont_extend_height=True,
        )
        answer = BufferControl(self._answer, [BeforeInput(lambda: self._question, "bold")])
        rows = [
            Window(FormattedTextControl(lambda: self._unfinished), dont_extend_height=True),
            Window(height=1, char="─", style="class:rule"),
            ConditionalContainer(draft, ~asking),
            ConditionalContainer(Window(answer, wrap_lines=True, dont_extend_height=True), asking),
            CompletionsMenu(max_height=8),
            Window(
                FormattedTextControl(self._status_line), wrap_lines=True, dont_extend_height=True
            ),
        ]
        return Layout(HSplit(rows, align=VerticalAlign.TOP), draft)

    def _bindings(self) -> KeyBindings:
        keys, draft = KeyBindings(), self._draft
        drafting = has_focus(draft)

        @keys.add("enter")
        def enter(event: KeyPressEvent) -> None:
            if self._answers is not None:
                self._answers.put_nowait(self._answer.text)
                self._answer.reset()
            elif draft.complete_state and draft.complete_state.current_completion:
                draft.complete_state = None
            else:
                draft.validate_and_handle()

        @keys.add("escape", "enter", filter=drafting)
        def new_line(event: KeyPressEvent) -> None:
            draft.insert_text("\n")

        @keys.add("c-z")
        def suspend(event: KeyPressEvent) -> None:
            event.app.suspend_to_background()

        @keys.add("c-o")
        def answer_now(event: KeyPressEvent) -> None:
            self._draft_set_aside = True

        @keys.add("c-c")
        def interrupt(event: KeyPressEvent) -> None:
            stopped = self._interrupt()
            if self._answers is not None:
                self._answers.put_nowait(None)
            elif not stopped:
                self._hint = "" if draft.text else "Ctrl-D leaves"
                draft.reset(append_to_history=True)

        @keys.add("c-d", filter=Condition(lambda: not self._app.current_buffer.text))
        def end_input(event: KeyPressEvent) -> None:
            if self._answers is not None:
                self._answers.put_nowait(None)
            else:
                self.close()

        return keys
