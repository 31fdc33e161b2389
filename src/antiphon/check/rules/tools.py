"""Tool calls, terminals and diffs, and their place in the list of background work."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Final

from antiphon.check.conversation import (
    Conversation,
    Message,
    Session,
    Subject,
    on,
    repeated,
    updates,
)
from antiphon.check.report import MUST, SHOULD, Check
from antiphon.protocol.errors import INVALID_PARAMS
from antiphon.protocol.model import JsonObject
from antiphon.session.items import FINAL_STATUSES

TITLED = Check("TOOL-1", "agent", "a tool call's first update has a title", v2=SHOULD)
FORWARD = Check("TOOL-2", "agent", "a tool call never returns to pending or leaves a final status")
FINALIZED = Check("TOOL-3", "agent", "tool calls end with their work", v2=SHOULD, v1=SHOULD)
FRESH_ID = Check("ENT-1", "agent", "each tool_call has a new id", v2=None, v1=MUST)
CALLED_FIRST = Check("V1-1", "agent", "a tool_call precedes its updates", v2=None, v1=SHOULD)
OUTPUT_FIRST = Check("TERM-4", "agent", "a terminal's output precedes its exit", v2=SHOULD)
ONE_CHANGE = Check("DIFF-1", "agent", "a diff names each path once")
GIT_PATCH = Check("DIFF-3", "agent", "a git_patch is 'diff --git' sections on the paths in changes")
ANNOUNCED = Check("BG-2", "agent", "background work is announced before it is listed")
ENDED = Check("BG-2", "agent", "background work ends before it leaves the list")
OFFERED = Check("CANCEL-8", "client", "only an item that offered it is cancelled")
REFUSED = Check("CANCEL-9", "agent", "cancelling an unknown or uncancellable item gets -32602")
CREATED = Check("V1-2", "agent", "content names a terminal of the client's", v2=None, v1=MUST)
RELEASED = Check("V1-3", "agent", "a terminal of the client's is released", v2=None, v1=SHOULD)

_ID_FIELDS: Final = {"tool_call": "toolCallId", "terminal": "terminalId"}
_SECTION: Final = re.compile(r"^diff --git (.*?)\r?$", re.MULTILINE)

_Key = tuple[str, str]  # the type and id of a call or terminal


@dataclass(slots=True)
class _Item:
    status: str = "pending"
    is_cancellable: bool = False  # at any time, since the offer's withdrawal may be in flight
    is_called: bool = False
    has_terminal: bool = False


@dataclass
class _Items:
    all: dict[_Key, _Item] = field(default_factory=dict)
    open: set[_Key] = field(default_factory=set)  # unfinished calls of the current work
    listed: set[_Key] = field(default_factory=set)


class Tools(Subject):
    def __init__(self, conversation: Conversation) -> None:
        super().__init__(conversation)
        self._items: dict[Session, _Items] = defaultdict(_Items)

    def _item(self, message: Message, kind: str, fields: JsonObject) -> _Item:
        items, key = self._items[message.session].all, (kind, fields[_ID_FIELDS[kind]])
        item = items.get(key) or items.setdefault(key, _Item())
        if self.talk.version == 2:
            item.is_cancellable |= (fields.get("capabilities") or {}).get("cancel") is not None
        return item

    @on(*updates("tool_call", "tool_call_update"))
    def call(self, update: Message) -> None:
        self._see_call(update, update.body)

    @on("session/request_permission")
    def permission(self, request: Message) -> None:
        if self.talk.version == 1:
            self._item(request, "tool_call", request.body["toolCall"])
        elif (subject := request.body.get("subject")) and subject["type"] == "tool_call":
            self._see_call(request, subject["toolCall"])

    def _see_call(self, message: Message, call: JsonObject) -> None:
        session, key = message.session, ("tool_call", call["toolCallId"])
        items, is_v1 = self._items[session], self.talk.version == 1
        is_new = key not in items.all
        item = self._item(message, "tool_call", call)
        old = item.status
        if call.get("status") or ("status" in call and not is_v1):
            item.status = call["status"] or "pending"
        if session.live:
            if message.topic == "update:tool_call":
                self.judge(FRESH_ID, not item.is_called, f"{key[1]!r} again")
            elif session.whole and is_v1:
                self.judge(CALLED_FIRST, not is_new, f"an update of the unknown {key[1]!r}")
            elif session.whole and is_new:
                self.judge(TITLED, call.get("title"), "none")
            if item.status != old:
                is_forward = item.status != "pending" and old not in FINAL_STATUSES
                self.judge(FORWARD, is_forward, f"{item.status} after {old}")
            if is_new and (session.working or (is_v1 and session.requests)):
                items.open.add(key)
        item.is_called |= message.topic == "update:tool_call"
        if item.status in FINAL_STATUSES:
            self.talk.settle(FINALIZED, (session, key))
        for content in call.get("content") or ():
            self._see_content(item, content)

    @on("update:tool_call_content_chunk", version=2)
    def content(self, update: Message) -> None:
        self._see_content(self._item(update, "tool_call", update.body), update.body["content"])

    def _see_content(self, item: _Item, content: JsonObject) -> None:
        item.has_terminal |= content["type"] == "terminal"
        if content["type"] != "diff" or self.talk.version == 1:
            return
        changes = [change for change in content["changes"] if isinstance(change.get("path"), str)]
        twice = repeated([change["path"] for change in changes])
        self.judge(ONE_CHANGE, not twice, twice)
        patch = content.get("patch")
        if patch and patch["format"] == "git_patch":
            expected = {f"{c.get('oldPath', c['path'])} {c['path']}" for c in changes}
            headers = _SECTION.findall(patch["text"])
            # Git quotes an unusual path, and then it cannot be compared as it is.
            strays = [header for header in headers if header not in expected and '"' not in header]
            is_git = patch["text"].startswith("diff --git ") and not strays
            self.judge(GIT_PATCH, is_git, repr(strays[0] if strays else patch["text"][:80]))

    @on(*updates("terminal_update", "terminal_output_chunk"), version=2)
    def terminal(self, update: Message) -> None:
        item = self._item(update, "terminal", update.body)
        if update.topic.endswith("chunk"):
            if update.session.live:
                self.judge(OUTPUT_FIRST, item.status != "completed", "output after the exit")
        elif "exitStatus" in update.body:
            item.status = "pending" if update.body["exitStatus"] is None else "completed"

    @on("update:state_update", version=2)
    def state(self, update: Message) -> None:
        session, background = update.session, update.body.get("background")
        items = self._items[session]
        known = [work for work in background or () if work["type"] in _ID_FIELDS]
        listed = {(work["type"], work[_ID_FIELDS[work["type"]]]) for work in known}
        for kind, name in listed - items.listed:
            self.judge(ANNOUNCED, (kind, name) in items.all, f"the unknown {kind} {name!r}")
        if background is not None and session.live and session.active:
            for key in (items.listed - listed) & items.all.keys():
                has_ended = items.all[key].status in FINAL_STATUSES
                self.judge(ENDED, has_ended, f"the {key[0]} {key[1]!r} dropped while running")
        items.listed = listed
        if update.body["state"] == "idle":
            self._work_ended(session, has_list=background is not None)

    @on("result:session/prompt", version=1)
    def turn_ended(self, answer: Message) -> None:
        if not answer.session.requests:
            self._work_ended(answer.session, has_list=False)

    def _work_ended(self, session: Session, *, has_list: bool) -> None:
        items = self._items[session]
        has_terminals = any(kind == "terminal" for kind, _ in items.listed)
        for key in sorted(items.open - items.listed):
            item = items.all[key]
            found = f"{key[1]!r} left {item.status}"
            if item.status in FINAL_STATUSES:
                self.judge(FINALIZED, True)
            elif not has_list:  # it may be background work, which ends later
                self.talk.owe(FINALIZED, (session, key), found)
            elif not (item.has_terminal and has_terminals):  # BG-3: listed as its terminal
                self.judge(FINALIZED, False, found)
        items.open.clear()

    @on("tool_call/cancel", "terminal/cancel")
    def cancel(self, request: Message) -> None:
        kind = request.topic.removesuffix("/cancel")
        item = self._items[request.session].all.get((kind, request.body[_ID_FIELDS[kind]]))
        is_offered = item and item.is_cancellable
        self.judge(OFFERED, is_offered, "no capabilities.cancel")
        if not is_offered and request.session.whole:
            request.must_fail(REFUSED, INVALID_PARAMS)


class ClientTerminals(Subject):
    """In v1 a terminal is a process that the client runs for the agent."""

    def __init__(self, conversation: Conversation) -> None:
        super().__init__(conversation)
        self._created: set[str] = set()
        self._held: dict[Session, set[str]] = defaultdict(set)

    @on("result:terminal/create")
    def created(self, answer: Message) -> None:
        self._created.add(answer.body["terminalId"])
        self._held[answer.session].add(answer.body["terminalId"])

    @on("terminal/release")
    def release(self, request: Message) -> None:
        self.judge(RELEASED, True)
        self._held[request.session].discard(request.body["terminalId"])
        self.talk.settle(RELEASED, request.body["terminalId"], None)

    @on("result:session/prompt", version=1)
    def turn_ended(self, answer: Message) -> None:
        for terminal_id in sorted(self._held.pop(answer.session, ())):
            self.talk.owe(RELEASED, terminal_id, f"{terminal_id!r} never released")

    @on(*updates("tool_call", "tool_call_update"), version=1)
    def call(self, update: Message) -> None:
        # With this extension the client asks to be shown terminals that the agent runs.
        if update.session.live and "_meta.terminal_output" not in self.talk.offers["client"]:
            for content in update.body.get("content") or ():
                if content["type"] == "terminal":
                    name = content["terminalId"]
                    self.judge(CREATED, name in self._created, f"the unknown terminal {name!r}")
