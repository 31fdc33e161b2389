"""What `antiphon check` prints."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Literal

from antiphon.check.formats import as_json, as_junit
from antiphon.check.report import Report
from antiphon.check.summary import print_summary
from antiphon.console.output import print_json
from antiphon.render import make_console


def print_report(
    report: Report, output: Literal["text", "json", "junit"], junit: Path | None, *, strict: bool
) -> None:
    if output == "text":
        print_summary(report, make_console(), strict=strict)
    elif output == "json":
        print_json(as_json(report, strict=strict))
    else:
        sys.stdout.buffer.write(as_junit(report, strict=strict))
    if junit:
        junit.write_bytes(as_junit(report, strict=strict))
