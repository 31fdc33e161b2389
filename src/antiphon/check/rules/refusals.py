"""Requests that have to be refused, and the codes of errors."""

from __future__ import annotations

from typing import Final

from antiphon.check.conversation import Conversation, Message
from antiphon.check.report import SHOULD, Check
from antiphon.protocol import errors

MALFORMED = Check("ERR-2", "both", "malformed params get -32602", v1=SHOULD)
BAD_KEY = Check("KEY-1", "agent", "a key that is not 1 to 255 characters gets -32602")
NOT_ACTIVE = Check("ERR-3", "agent", "a request to an inactive session gets -32002", v1=SHOULD)
NAMES_SESSION = Check("ERR-3", "agent", "that error has data.sessionId")
PRIVATE_CODES = Check("ERR-4", "both", "private codes avoid the reserved ranges", v2=SHOULD)

# A login may be demanded, and a request withdrawn, before anything else is looked at.
_ALWAYS_FITTING: Final = (errors.AUTH_REQUIRED, errors.REQUEST_CANCELLED)
_ASSIGNED: Final = (-32700, -32600, -32601, -32602, -32603, -32800, -32000, -32002, -32022)
_UNSTABLE: Final = (-32003, -32004)


def malformed(request: Message, error: errors.InvalidValue) -> None:
    """Expect the refusal of a request whose params no receiver can read."""
    if error.path == ("prompt",) and "length" in error.problem:
        return  # PROMPT-1: an empty prompt may be accepted
    if (error.path, error.problem) == (("mcpServers",), "is missing"):
        return  # only v1 requires the list, and reading it as empty does no harm
    check = BAD_KEY if error.path == ("idempotencyKey",) else MALFORMED
    request.must_fail(check, errors.INVALID_PARAMS)
    if request.session and not request.session.active:
        request.must_fail(NOT_ACTIVE, errors.NOT_FOUND)


def judge_answer(talk: Conversation, answer: Message) -> None:
    """A request with several faults may be refused for any one of them."""
    refusals, code = answer.request.refusals, answer.code
    fitting = [check for check, wanted in refusals if code and wanted in (code, None)]
    for check in fitting:
        talk.judge(check, True)
    if refusals and not fitting and code not in _ALWAYS_FITTING:
        excused = refusals[0][0] is MALFORMED and code == errors.METHOD_NOT_FOUND
        if not excused:
            talk.judge(refusals[0][0], False, f"{answer.outcome} for {answer.topic}")
    if answer.error and NOT_ACTIVE in fitting:
        data = answer.error.get("data")
        named = data.get("sessionId") if isinstance(data, dict) else None
        talk.judge(NAMES_SESSION, named == answer.session.id, f"the data {data!r}")
    if code is not None:
        is_reserved = -32768 <= code <= -32000 or -32899 <= code <= -32800
        talk.judge(PRIVATE_CODES, code in _ASSIGNED + _UNSTABLE or not is_reserved, answer.outcome)
