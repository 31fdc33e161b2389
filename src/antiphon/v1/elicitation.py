"""Elicitations. v2 requires more of a form, and has dropped `pattern`."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any, Final, get_args

from antiphon.protocol import v1, v2
from antiphon.protocol.codec import to_json
from antiphon.protocol.errors import InvalidValue
from antiphon.v1.convert import recast

_MAX_MATCHED: Final = 256


def elicitation_up(request: v1.ElicitationRequest, **scope: Any) -> v2.ElicitationRequest:
    fields = to_json(request)
    if isinstance(request, v1.FormElicitation):
        schema = {"type": "object", "properties": {}} | fields["requestedSchema"]
        for name, pattern in _patterns(request).items():
            field = schema["properties"][name]
            field["description"] = (
                f"{field.get('description') or ''} (must match {pattern})".strip()
            )
        fields["requestedSchema"] = schema
    if fields.get("requestId", 0) is None:
        del fields["requestId"]
    result: v2.ElicitationRequest = recast(v2.ElicitationRequest, fields, **scope)
    return result


def answer_down(
    answer: v2.ElicitationResponse, request: v1.ElicitationRequest
) -> v1.ElicitationResponse:
    """An answer that the v1 form does not allow counts as none."""
    with suppress(InvalidValue):
        result: v1.ElicitationResponse = recast(v1.ElicitationResponse, answer)
        content = getattr(result, "content", None) or {}
        patterns = _patterns(request)
        if all(_matches(patterns[name], content[name]) for name in patterns if name in content):
            return result
    return v1.ElicitationCancelled()


def _patterns(request: v1.ElicitationRequest) -> dict[str, str]:
    fields = request.requested_schema.properties if isinstance(request, v1.FormElicitation) else {}
    return {
        name: field.pattern
        for name, field in (fields or {}).items()
        if isinstance(field, v1.StringPropertySchema) and field.pattern
    }


def _matches(pattern: str, value: object) -> bool:
    """What cannot be judged here passes, since the agent can still judge it."""
    if len(str(value)) > _MAX_MATCHED or re.search(r"\)[*+{]", pattern):
        return True  # nothing interrupts `re`, and a repeated group can keep it busy for years
    try:
        return re.search(pattern, str(value)) is not None
    except (re.error, OverflowError, RecursionError):  # JavaScript's syntax is wider
        return True


def elicitation_down(request: v2.ElicitationRequest, **scope: Any) -> v1.ElicitationRequest:
    fields = to_json(request)
    if isinstance(request, v2.FormElicitation):
        for field in fields["requestedSchema"]["properties"].values():
            if field.get("format") not in get_args(v1.StringFormat):
                field.pop("format", None)
    result: v1.ElicitationRequest = recast(v1.ElicitationRequest, fields, **scope)
    return result
