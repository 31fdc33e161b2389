"""`initialize`: which version is spoken, and what each side offers."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Final

from antiphon.check import shapes
from antiphon.check.conversation import Conversation, Message, Subject, on, repeated
from antiphon.check.report import MUST, Check
from antiphon.protocol import errors, v1, v2
from antiphon.protocol.model import JsonObject

FIRST = Check("INIT-1", "client", "a connection starts with initialize", v1=MUST)
BAD_VERSION = Check("INIT-2", "agent", "a missing or impossible protocolVersion gets -32602")
NOT_HIGHER = Check("INIT-3", "agent", "the chosen version is not above the one asked for")
IN_SHAPE = Check("INIT-3", "agent", "the reply has the shape of the version it names", v1=MUST)
EARLY = Check("INIT-6", "agent", "a request before initialize gets -32600")
SILENT = Check("INIT-6", "agent", "the agent starts nothing before initialize has succeeded")
LATE_REPEAT = Check("INIT-7", "agent", "initialize after another request gets -32600")
LOGIN_IDS = Check("AUTH-2", "agent", "login methods have distinct ids", needs="auth.login")
BAD_LOGIN = Check("AUTH-2", "agent", "an unknown login method gets -32602", needs="auth.login")
TERMINAL_LOGIN = Check(
    "AUTH-3", "agent", "only a client with auth.terminal is offered it", v1=MUST, needs="auth.login"
)

MAX_VERSION: Final = 65535
_V2_NAMES: Final = {
    "sessionCapabilities": "session",
    "promptCapabilities": "session.prompt",
    "mcpCapabilities": "session.mcp",
}
# What a v2 client takes for granted and a v1 client has to offer.
_V2_BASELINE: Final = {
    *("plan", "subagents", "session.notices", "session.compaction"),
    "session.configOptions.boolean",
}


class Negotiation(Subject):
    def __init__(self, conversation: Conversation) -> None:
        super().__init__(conversation)
        self._has_begun = False
        self._is_final = False
        self._logins: list[str] = []

    def too_early(self, message: Message) -> None:
        """Take any other call that comes before a version is agreed."""
        if message.sender == "agent":
            self.judge(SILENT, False, message.topic)
        else:
            if not self._has_begun:
                self.judge(FIRST, False, message.topic)
            if message.request:
                message.must_fail(EARLY, errors.INVALID_REQUEST)
        self._has_begun = True

    def initialize(self, request: Message, params: Any) -> None:
        if not self._has_begun:
            self.judge(FIRST, True)
        self._has_begun = True
        asked = params.get("protocolVersion") if isinstance(params, dict) else None
        if self._is_final:
            request.must_fail(LATE_REPEAT, errors.INVALID_REQUEST)
        if not isinstance(asked, int | float) or asked not in range(MAX_VERSION + 1):
            request.must_fail(BAD_VERSION, errors.INVALID_PARAMS)
            asked = MAX_VERSION
        with suppress(errors.InvalidValue):
            shapes.inspect(self.talk, (v2 if asked > 1 else v1).InitializeRequest, params)
        fields = params if isinstance(params, dict) else {}
        offered = {
            2: set(_flattened(fields.get("capabilities"), flags=False)),
            1: set(_flattened(fields.get("clientCapabilities"), flags=True)),
        }
        if asked > 1 and "clientCapabilities" not in fields:
            offered[1] = offered[2] | _V2_BASELINE
        request.then(lambda answer: self._agree(answer, asked, offered))

    def _agree(self, answer: Message, asked: float, offered: dict[int, set[str]]) -> None:
        talk, result = self.talk, answer.body
        if answer.error is not None:
            return
        result = result if isinstance(result, dict) else {}
        named = result.get("protocolVersion")
        is_v1 = "agentCapabilities" in result and "info" not in result
        is_later = isinstance(named, int) and named > 1
        version = talk.version = 2 if is_later and not is_v1 else 1
        talk.decide()
        self.judge(SILENT, True)
        self.judge(IN_SHAPE, is_later == (version == 2), f"version {named} in the shape of v1")
        if isinstance(named, int):
            self.judge(NOT_HIGHER, named <= asked, f"version {named} for a request of {asked}")
        talk.offers["client"] = offered[version]
        try:
            result = shapes.inspect(talk, (v2 if version == 2 else v1).InitializeResponse, result)
        except errors.InvalidValue:
            result = {key: result.get(key) for key in ("capabilities", "agentCapabilities")}
        talk.offers["agent"] = _agent_offers(result, version)
        self._see_logins(result.get("authMethods") or [])
        if not talk.report.version:
            info = result.get("info" if version == 2 else "agentInfo") or {}
            talk.report.agent = f"{info['name']} {info['version']}" if info else ""
            talk.report.version, talk.report.capabilities = version, talk.offers["agent"]

    def _see_logins(self, methods: list[JsonObject]) -> None:
        ids = [str(method.get("methodId", method.get("id"))) for method in methods]
        kinds = [method.get("type") for method in methods]
        self._logins = [name for name, kind in zip(ids, kinds, strict=True) if kind != "terminal"]
        if methods:
            twice = repeated(ids)
            self.judge(LOGIN_IDS, not twice, twice)
            is_allowed = "terminal" not in kinds or "auth.terminal" in self.talk.offers["client"]
            self.judge(TERMINAL_LOGIN, is_allowed, "a terminal login")

    @on("request", "extension")
    def request(self, request: Message) -> None:
        self._is_final |= request.sender == "client"

    @on("auth/login")
    def login(self, request: Message) -> None:
        if request.body["methodId"] not in self._logins:
            request.must_fail(BAD_LOGIN, errors.INVALID_PARAMS)


def _agent_offers(result: JsonObject, version: int) -> set[str]:
    """Return an agent's capabilities by their v2 names, with what its version implies."""
    offers = {"auth.login"} if result.get("authMethods") else set()
    if version == 1:
        offers |= {"session", "session.mcp.stdio"}
        for path in _flattened(result.get("agentCapabilities"), flags=True):
            group, dot, rest = path.partition(".")
            offers.add(_V2_NAMES.get(group, group) + dot + rest)
        return offers
    offers.update(_flattened(result.get("capabilities"), flags=False))
    if "auth.login" in offers:
        offers.add("auth.logout")
    if "session" in offers:
        offers |= {"session.list", "session.resume", "session.close"}
    return offers


def _flattened(group: Any, *, flags: bool, depth: int = 4) -> Iterator[str]:
    """Yield the dotted path of each object (INIT-8) and, with `flags`, of each `true`."""
    for name, value in group.items() if depth and isinstance(group, dict) else ():
        if isinstance(value, dict) or (flags and value is True):
            yield name
            yield from (
                f"{name}.{rest}" for rest in _flattened(value, flags=flags, depth=depth - 1)
            )
