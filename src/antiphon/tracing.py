"""OpenTelemetry spans for prompts, turns and tool calls. They hold ids and outcomes, no content.

Callers ask `enabled` first, so a program that never imports OpenTelemetry pays nothing else.
"""

from __future__ import annotations

import sys
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Literal

from antiphon import __version__
from antiphon.protocol.model import JsonObject

if TYPE_CHECKING:
    from opentelemetry.trace import Span as OpenTelemetrySpan

_FAILURES = ("error", "failed")


def enabled() -> bool:
    return "opentelemetry.trace" in sys.modules


class Span:
    """Starts at once. A `server` span continues the trace in `meta`, and any other the current."""

    def __init__(
        self,
        name: str,
        kind: Literal["client", "server", "internal"],
        attributes: dict[str, Any],
        meta: JsonObject | None = None,
    ) -> None:
        from opentelemetry import trace
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        self._w3c = TraceContextTextMapPropagator()  # EXT-2. Baggage may be private, so it stays
        headers = {key: value for key, value in (meta or {}).items() if isinstance(value, str)}
        self._span: OpenTelemetrySpan = trace.get_tracer("antiphon", __version__).start_span(
            name,
            self._w3c.extract(headers) if kind == "server" else None,
            trace.SpanKind[kind.upper()],
            {key: str(value) for key, value in attributes.items() if value},
        )
        self._context = trace.set_span_in_context(self._span)

    def carried_in(self, meta: JsonObject | None) -> JsonObject:
        """Return `meta` with this span as the parent, unless it names one already."""
        headers: JsonObject = {}
        if "traceparent" not in (meta or {}):
            self._w3c.inject(headers, self._context)
        return headers | (meta or {})

    def current(self) -> AbstractContextManager[object]:
        """Make this the parent of the spans that start within the block."""
        from opentelemetry.trace import use_span

        return use_span(self._span, record_exception=False, set_status_on_exception=False)

    def end(self, outcome: object, error: BaseException | None = None) -> None:
        """End with a stop reason or a status. Of an error only the class is kept."""
        from opentelemetry.trace import StatusCode

        if outcome:
            self._span.set_attribute("acp.outcome", str(outcome))
        if outcome in _FAILURES:
            self._span.set_status(StatusCode.ERROR)
            if error:
                self._span.set_attribute("error.type", type(error).__name__)
        self._span.end()
