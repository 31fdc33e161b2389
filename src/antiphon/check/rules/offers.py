"""Each side uses only what the other advertised, and serves what it advertised itself."""

from __future__ import annotations

from typing import Final

from antiphon.check.conversation import OTHER, Message, Subject, on, repeated, updates
from antiphon.check.report import MUST, SHOULD, Check
from antiphon.check.shapes import is_absolute
from antiphon.protocol.errors import INVALID_PARAMS, METHOD_NOT_FOUND

ADVERTISED = Check("INIT-10", "both", "only what the peer advertised is used", v1=MUST)
SERVED = Check("INIT-9", "both", "an advertised method is served", v1=MUST)
NOT_SERVED = Check("ERR-1", "both", "a missing or unadvertised method gets -32601", v1=SHOULD)
BAD_BLOCK = Check("PROMPT-1", "agent", "a block of an unadvertised type gets -32602")
RELATIVE_CWD = Check("SESS-2", "agent", "a relative cwd gets -32602")
RELATIVE_ROOT = Check(
    "SESS-6", "agent", "a relative directory gets -32602", needs="session.additionalDirectories"
)
BAD_SERVER = Check(
    "SESS-7",
    "agent",
    "an MCP server with an unadvertised transport, a taken name or a relative command gets -32602",
)
RELATIVE_FILTER = Check("LIST-1", "agent", "a relative cwd filter gets -32602")

NO_SUCH_METHOD: Final = "_antiphon/no_such_method"
"""Any other unknown method might be an extension that the receiver has."""

_METHOD_NEEDS: Final = {
    **dict.fromkeys(("session/new", "session/prompt"), "session"),
    **{f"session/{verb}": f"session.{verb}" for verb in ("list", "resume", "close", "delete")},
    "session/load": "loadSession",
    "session/set_title": "session.title",
    **dict.fromkeys(("auth/login", "authenticate"), "auth.login"),
    **dict.fromkeys(("auth/logout", "logout"), "auth.logout"),
    "auth/status": "auth.status",
    "fs/read_text_file": "fs.readTextFile",
    "fs/write_text_file": "fs.writeTextFile",
    "terminal/create": "terminal",
}
_V1_UPDATE_NEEDS: Final = {
    **dict.fromkeys(updates("plan_update", "plan_removed"), "plan"),
    **dict.fromkeys(updates("notice"), "session.notices"),
    **dict.fromkeys(updates("compaction_update", "compaction_summary_chunk"), "session.compaction"),
    **dict.fromkeys(
        updates("subagent_update", "session_message", "session_message_chunk"), "subagents"
    ),
}
_BLOCK_NEEDS: Final = {"image": "image", "audio": "audio", "resource": "embeddedContext"}


class Offers(Subject):
    def _uses(self, message: Message, capability: str) -> bool:
        is_offered = capability in self.talk.offers[OTHER[message.sender]]
        self.judge(ADVERTISED, is_offered, f"{message.topic} without {capability}")
        return is_offered

    @on(*_METHOD_NEEDS)
    def method(self, request: Message) -> None:
        if self._uses(request, _METHOD_NEEDS[request.topic]):
            request.then(self._served)
        elif self.talk.version == 2:
            request.must_fail(NOT_SERVED, METHOD_NOT_FOUND)

    def _served(self, answer: Message) -> None:
        self.judge(SERVED, answer.code != METHOD_NOT_FOUND, f"-32601 for {answer.topic}")

    @on("extension")
    def extension(self, request: Message) -> None:
        if request.topic == NO_SUCH_METHOD:
            request.must_fail(NOT_SERVED, METHOD_NOT_FOUND)

    @on(*_V1_UPDATE_NEEDS, version=1)
    def gated_update(self, update: Message) -> None:
        self._uses(update, _V1_UPDATE_NEEDS[update.topic])

    @on("session/prompt")
    def prompt(self, request: Message) -> None:
        for kind in {block["type"] for block in request.body["prompt"]} & _BLOCK_NEEDS.keys():
            if not self._uses(request, f"session.prompt.{_BLOCK_NEEDS[kind]}"):
                request.must_fail(BAD_BLOCK, INVALID_PARAMS)

    @on("session/new", "session/resume", "session/load")
    def setup(self, request: Message) -> None:
        params = request.body
        if not is_absolute(params["cwd"]):
            request.must_fail(RELATIVE_CWD, INVALID_PARAMS)
        roots = params.get("additionalDirectories")
        is_used = roots and self._uses(request, "session.additionalDirectories")
        if is_used and not all(map(is_absolute, roots)):
            request.must_fail(RELATIVE_ROOT, INVALID_PARAMS)
        if system_prompt := params.get("systemPrompt"):
            mode = ".mode.override" if system_prompt["mode"] == "override" else ""
            self._uses(request, f"session.systemPrompt{mode}")
        self._see_servers(request)

    def _see_servers(self, request: Message) -> None:
        servers = request.body.get("mcpServers") or []
        is_bad = bool(repeated([str(server.get("name")) for server in servers]))
        for server in servers:
            transport = str(server.get("type", "stdio"))
            if not transport.startswith("_"):
                is_bad |= not self._uses(request, f"session.mcp.{transport}")
            is_bad |= transport == "stdio" and not is_absolute(server["command"])
        if is_bad:
            request.must_fail(BAD_SERVER, INVALID_PARAMS)

    @on("session/list")
    def listing(self, request: Message) -> None:
        cwd = request.body.get("cwd")
        if cwd is not None and not is_absolute(cwd):
            request.must_fail(RELATIVE_FILTER, INVALID_PARAMS)
