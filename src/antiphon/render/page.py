"""Collects what is drawn, spaces it, and writes it to the console a batch at a time."""

from __future__ import annotations

from typing import Final, TypeAlias

from rich.console import Console, Group, RenderableType

from antiphon.render import blocks
from antiphon.render.layout import Flood, quoted
from antiphon.session import Subagent

MAX_BATCH: Final = 256
MAX_HELD: Final = 16_000  # characters of one block

Path: TypeAlias = tuple[Subagent, ...]
"""Who is speaking: the subagents that lead from the root session to this one."""


def indented(block: RenderableType, path: Path) -> RenderableType:
    for _ in path:
        block = quoted(block, "magenta")
    return block


class Page:
    """Output that is only appended to. `topic` is whatever the last of it was about."""

    def __init__(self, console: Console) -> None:
        self.console = console
        self.topic: object = None
        self._batch: list[RenderableType] = []
        self._mid_line = False
        self._speaker: Subagent | None = None

    def add(
        self, topic: object, block: RenderableType, path: Path = (), *, apart: bool = False
    ) -> None:
        """Add whole lines. An empty line parts them from another topic, or if `apart`."""
        self._append(topic, indented(block, path), path, apart)

    def quote(self, topic: object, text: str, path: Path, indent: str) -> None:
        """Add any number of lines that are already safe, as `add` would if they were `quoted`."""
        margin = ("│ " * len(path), "magenta"), (f"{indent}│ ", "dim")
        self._append(topic, Flood(text, *margin), path, apart=False, size=len(text))

    def introduce(self, path: Path) -> None:
        """Name the subagent whose lines follow."""
        self._turn_to(path, (), apart=True)
        self._batch.append(indented(blocks.subagent(path[-1]), path[:-1]))
        self.topic, self._speaker = None, path[-1]

    def write(self, topic: object, text: str) -> None:
        """Add text that is already safe exactly as it is, even part of a line."""
        if topic is not self.topic:
            self._turn_to(topic, (), apart=False)
        self.flush()
        self.console.file.write(text)
        self._mid_line = not text.endswith("\n")

    def end_line(self) -> None:
        if self._mid_line:
            self._mid_line = False
            self.console.file.write("\n")

    def flush(self) -> None:
        if self._batch:
            batch, self._batch = self._batch, []
            self.console.print(Group(*batch), crop=False)
        self.console.file.flush()

    def _append(
        self, topic: object, block: RenderableType, path: Path, apart: bool, size: int = 0
    ) -> None:
        if path and path[-1] is not self._speaker:
            self.introduce(path)
        self._turn_to(topic, path, apart)
        self._batch.append(block)
        if len(self._batch) >= MAX_BATCH or size >= MAX_HELD:
            self.flush()

    def _turn_to(self, topic: object, path: Path, apart: bool) -> None:
        self.end_line()
        speaker = path[-1] if path else None
        parted = self.topic is not None and (apart or topic is not self.topic)
        if parted or speaker is not self._speaker:
            self._batch.append(indented("", path))
        self.topic, self._speaker = topic, speaker
