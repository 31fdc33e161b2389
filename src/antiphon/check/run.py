"""The two ways to check: a live agent, or a recording."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Final

from antiphon.check.monitor import Monitor
from antiphon.check.probe import Stuck
from antiphon.check.recording import Recording
from antiphon.check.report import Report
from antiphon.check.scenarios import SCENARIOS, SESSIONLESS, V2_ONLY, Scenario
from antiphon.check.stage import NOTES, Settings, Stage
from antiphon.protocol.errors import ConnectionClosed, InvalidValue
from antiphon.transport.process import Command

Progress = Callable[[str, int, int], object]
"""Takes what is being done, how much is done, and the whole."""

NAMES: Final = {scenario.__name__.replace("_", "-"): scenario for scenario in SCENARIOS}
_LINES_PER_STEP: Final = 5000


def check_recording(path: str | os.PathLike[str], progress: Progress | None = None) -> Report:
    """Judge both sides of a recording. Raises `InvalidValue` if the file is not one."""
    recording, monitor = Recording(path), Monitor()
    size = os.path.getsize(path)
    for line, sender, message, time in recording:
        monitor.see(sender, message, line=line, time=time)
        if progress and not line % _LINES_PER_STEP:
            progress("reading", recording.position, size)
    report = monitor.finish()
    report.notes += recording.notes
    if not report.version:
        report.notes.append("No initialize succeeded, so only the framing could be judged.")
    return report


async def check_agent(
    command: Command,
    settings: Settings | None = None,
    *,
    only: Collection[str] = (),
    progress: Progress | None = None,
) -> Report:
    """Play the scenarios, or `only` those named. Raises `ConnectionClosed` if none can begin."""
    if unknown := [name for name in only if name not in NAMES]:
        raise InvalidValue(f"no scenario is named {unknown[0]!r}; there are {', '.join(NAMES)}")
    chosen = [name for name in NAMES if name in only or not only]
    with tempfile.TemporaryDirectory(prefix="antiphon-check-", ignore_cleanup_errors=True) as root:
        folder = Path(root, "project").resolve()
        folder.mkdir()
        stage = Stage(command, settings or Settings(), folder)
        try:
            for done, name in enumerate(["handshake", *chosen]):
                if progress:
                    progress(name, done, len(chosen) + 1)
                stage.scenario = name
                await (_play(stage, NAMES[name]) if done else _shake_hands(stage))
                await stage.stop()
        finally:
            await stage.stop()
    return stage.report


async def _shake_hands(stage: Stage) -> None:
    try:
        await stage.connect()
    except Stuck as error:
        if not stage.report.version:
            hint = "" if stage.settings.v2 or "-32022" not in str(error) else ". Try --v2"
            raise ConnectionClosed(f"Cannot check this agent: {error}{hint}") from None


async def _play(stage: Stage, scenario: Scenario) -> None:
    report = stage.report
    if report.version == 1 and scenario in V2_ONLY:
        return
    if "session" not in report.capabilities and scenario not in SESSIONLESS:
        return
    (stage.folder / NOTES).write_bytes(b"first line\nhello\nlast line\n")
    try:
        await scenario(stage)
    except Stuck as error:
        report.stopped[stage.scenario] = str(error)
    if stage.probe:
        await stage.probe.collect_debts(stage.settings.grace)
