"""What `antiphon check` prints."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from rich.progress import BarColumn, TaskProgressColumn, TimeElapsedColumn
from rich.progress import Progress as Bar

from antiphon.check.formats import as_json, as_junit
from antiphon.check.report import Report
from antiphon.check.run import Progress
from antiphon.check.summary import print_summary
from antiphon.console.output import print_json
from antiphon.render import make_console


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """Draw on stderr if that is a terminal, and leave no trace."""
    console = make_console(sys.stderr)
    columns = BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), "{task.description}"
    with Bar(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("")
        yield lambda doing, done, total: bar.update(
            task, description=doing, completed=done, total=total
        )


def print_report(
    report: Report, output: Literal["text", "json", "junit"], junit: Path | None, *, strict: bool
) -> None:
    if junit:  # first, since stdout may be a pipe that nobody reads to its end
        junit.write_bytes(as_junit(report, strict=strict))
    if output == "text":
        print_summary(report, make_console(), strict=strict)
    elif output == "json":
        print_json(as_json(report, strict=strict))
    else:
        sys.stdout.buffer.write(as_junit(report, strict=strict))
