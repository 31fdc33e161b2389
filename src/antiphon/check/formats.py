"""A report for programs: JSON, and JUnit XML."""

from __future__ import annotations

import re
from typing import Final
from xml.etree import ElementTree

import msgspec

from antiphon.check.report import Report
from antiphon.protocol.model import JsonObject
from antiphon.session.ansi import CONTROLS

_TOTALS: Final = {
    "tests": "testcase",
    "failures": "failure",
    "errors": "error",
    "skipped": "skipped",
}
_NOT_FOR_XML: Final = re.compile(f"[{CONTROLS}\ud800-\udfff\ufffe\uffff]")


def as_json(report: Report, *, strict: bool = False) -> JsonObject:
    return {
        "clean": report.is_clean(strict=strict),
        "agent": report.agent or None,
        "protocolVersion": report.version,
        "rules": report.statuses(),
        "checks": msgspec.to_builtins(report.outcomes()),
        "stopped": report.stopped,
        "notes": report.notes,
    }


def as_junit(report: Report, *, strict: bool = False) -> bytes:
    """One test case a check and side. Unless `strict`, a broken SHOULD is output, not a failure."""
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name=_safe(f"ACP {report.agent}".strip()))
    for outcome in report.outcomes():
        names = {"classname": f"{outcome.side}.{outcome.rule}", "name": outcome.expected}
        case = ElementTree.SubElement(suite, "testcase", names)
        if outcome.status == "failed":
            if strict or outcome.level == "MUST":
                found = _safe(outcome.breaches[0].found)
                detail = ElementTree.SubElement(case, "failure", message=found)
            else:
                detail = ElementTree.SubElement(case, "system-out")
            detail.text = _safe("\n".join(map(str, outcome.breaches)))
        elif outcome.status != "passed":
            ElementTree.SubElement(case, "skipped", message=outcome.status)
    for scenario, reason in report.stopped.items():
        case = ElementTree.SubElement(suite, "testcase", classname="scenario", name=scenario)
        ElementTree.SubElement(case, "error", message=_safe(reason))
    for total, tag in _TOTALS.items():
        suite.set(total, str(len(suite.findall(f".//{tag}"))))
    ElementTree.SubElement(suite, "system-out").text = _safe("\n".join(report.notes))
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
    return document + b"\n"


def _safe(text: str) -> str:
    return _NOT_FOR_XML.sub("\ufffd", text)
