"""What `antiphon check` does and prints."""

from __future__ import annotations

import signal
import sys
from pathlib import Path
from typing import Any, Literal, NamedTuple

from antiphon.check.formats import as_json, as_junit
from antiphon.check.run import check_agent, check_recording
from antiphon.check.stage import Settings
from antiphon.check.summary import print_summary, progress_bar
from antiphon.console.output import print_json
from antiphon.render import make_console
from antiphon.settings import v2_flag


class Live(NamedTuple):
    command: list[str]
    only: list[str]
    v2: bool | None
    settings: dict[str, Any]  # the other fields of `Settings`


async def perform(
    target: Path | Live,
    output: Literal["text", "json", "junit"],
    junit: Path | None,
    *,
    strict: bool,
) -> bool:
    """Check a recording or a command, and return whether it is clean."""
    with progress_bar() as progress:
        if isinstance(target, Path):
            signal.signal(signal.SIGINT, signal.default_int_handler)  # asyncio's needs an await
            report = check_recording(target, progress)
        else:
            settings = Settings(v2_flag(target.v2, default=True), **target.settings)
            report = await check_agent(
                target.command, settings, only=target.only, progress=progress
            )
    if output == "text":
        print_summary(report, make_console(), strict=strict)
    elif output == "json":
        print_json(as_json(report, strict=strict))
    else:
        sys.stdout.buffer.write(as_junit(report, strict=strict))
    if junit:
        junit.write_bytes(as_junit(report, strict=strict))
    return report.is_clean(strict=strict)
