"""The fold: a session's state, and how each update changes it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from operator import attrgetter
from typing import Any, Final

from msgspec import UNSET, structs

from antiphon.protocol import v2
from antiphon.protocol.binary import from_base64
from antiphon.protocol.model import JsonObject
from antiphon.session.content import Content
from antiphon.session.items import (
    KINDS,
    Compaction,
    Extension,
    Info,
    Item,
    Kind,
    Message,
    PeerMessage,
    Subagent,
    Terminal,
    ToolCall,
    Usage,
    kind_of,
    new_item,
)

# Changing these loses no text, so a store has nothing to wipe.
_WORDLESS: Final = {"status", "kind", "capabilities", "state", "size", "used", "cost", "updated_at"}


class SessionState:
    """All that a session's updates add up to. Apply them in the order they arrived."""

    def __init__(self) -> None:
        self.status = v2.StateUpdate("idle")  # SESS-3
        self.timeline: list[Item] = []
        self.user_messages: dict[str, Message] = {}
        self.agent_messages: dict[str, Message] = {}
        self.thoughts: dict[str, Message] = {}
        self.peer_messages: dict[str, PeerMessage] = {}
        self.tool_calls: dict[str, ToolCall] = {}
        self.terminals: dict[str, Terminal] = {}
        self.compactions: dict[str, Compaction] = {}
        self.subagents: dict[str, Subagent] = {}
        self.extensions: list[Extension] = []
        self.plans: dict[str, v2.AnyPlan] = {}
        self.commands: list[v2.AvailableCommand] = []
        self.config_options: list[v2.ConfigOption] = []
        self.info = Info()
        self.usage = Usage()
        self.erased = False
        """Set when an update replaces or removes text. Whoever wipes it from storage resets it."""

    def apply(self, update: v2.SessionUpdate) -> Item | None:
        """Fold one update in. Return the timeline item that it changed, if any."""
        try:
            rule = _RULES[type(update)]
        except KeyError:  # an unstable update, which folds as the stable class that it extends
            rule = _RULES[type(update).__bases__[-1]]
        return rule(self, update)

    @property
    def title(self) -> str | None:
        """The session's name, if it has one."""
        return self.info.title

    @property
    def busy(self) -> bool:
        """Whether foreground work may be going on. Any state but `idle` counts (STATE-8)."""
        return self.status.state != "idle"

    @property
    def messages(self) -> list[Message]:
        """The user's and the agent's messages, in order."""
        return [m for m in self.timeline if type(m) is Message and m.role != "thought"]

    @property
    def config(self) -> dict[str, str | bool]:
        """The current value of each config option of a known type."""
        known = (o for o in self.config_options if not isinstance(o, v2.UnknownConfigOption))
        return {option.config_id: option.current_value for option in known}

    def copy(self) -> SessionState:
        """Return a state that later updates to this one leave alone."""
        twin = SessionState()
        twin.status, twin.plans = self.status, self.plans.copy()
        twin.commands, twin.config_options = self.commands, self.config_options
        twin.info, twin.usage = structs.replace(self.info), structs.replace(self.usage)
        twin.extensions = self.extensions.copy()
        for item in self.timeline:
            if not isinstance(item, Extension):
                kind = kind_of(item)
                grown = {kind.grows: getattr(item, kind.grows).copy()} if kind.grows else {}
                item = getattr(twin, kind.table)[item.id] = structs.replace(item, **grown)
            twin.timeline.append(item)
        return twin

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SessionState) and _FACTS(self) == _FACTS(other)

    def __repr__(self) -> str:
        return f"<SessionState {self.status.state}: {self.timeline!r}>"


_FACTS: Final = attrgetter(
    "status", "timeline", "plans", "commands", "config_options", "info", "usage"
)

Rule = Callable[[SessionState, Any], Item | None]


def _create(state: SessionState, kind: Kind, item_id: str) -> Any:
    item = getattr(state, kind.table)[item_id] = new_item(kind, item_id, len(state.timeline))
    state.timeline.append(item)
    return item


def _chunk_rule(kind: Kind) -> Rule:
    table = kind.table

    def add_content(state: SessionState, chunk: Any) -> Any:
        item = getattr(state, table).get(chunk.message_id) or _create(state, kind, chunk.message_id)
        item.content.append(chunk.content)
        return item

    def add_to_field(state: SessionState, chunk: Any) -> Any:
        item_id, addition, _ = structs.astuple(chunk)
        item = getattr(state, table).get(item_id) or _create(state, kind, item_id)
        if kind.item is not Terminal:
            getattr(item, kind.grows).append(addition)
        else:
            with suppress(ValueError):  # TERM-4: bad base64 is skipped
                item.output += from_base64(addition)
        return item

    return add_content if kind.role else add_to_field  # messages are the hot path


def _upsert_rule(kind: Kind) -> Rule:
    id_field, *names = kind.upsert.__struct_fields__
    patch = _patcher(new_item(kind, "", 0), names)

    def upsert(state: SessionState, update: Any) -> Any:
        item_id = getattr(update, id_field)
        item = getattr(state, kind.table).get(item_id) or _create(state, kind, item_id)
        patch(state, item, update)
        return item

    def upsert_message(state: SessionState, update: Any) -> Any:
        if update.meta or update.message_id in getattr(state, kind.table):
            return upsert(state, update)
        message = _create(state, kind, update.message_id)  # as for each prompt: nothing to patch
        for block in update.content or ():
            message.content.append(block)
        return message

    return upsert_message if kind.item is Message else upsert


def _patcher(blank: Any, names: Iterable[str]) -> Callable[[SessionState, Any, Any], None]:
    """ENT-3: absent keeps, null restores what `blank` has, and a value replaces."""
    fields = [(name, _replacer(name, getattr(blank, name))) for name in names]

    def patch(state: SessionState, target: Any, update: Any) -> None:
        for name, replace in fields:
            if (value := getattr(update, name)) is not UNSET:
                old = getattr(target, name)
                new = replace(old, value)
                if old and name not in _WORDLESS and old != new:
                    state.erased = True
                setattr(target, name, new)

    return patch


def _replacer(name: str, default: Any) -> Callable[[Any, Any], Any]:
    """Return what makes a field's new value from the old one and an update's."""
    if name == "meta":
        return _merged_meta
    if isinstance(default, bytearray):
        return _output
    if isinstance(default, Content):
        return lambda old, blocks: Content.of(blocks or ())
    if isinstance(default, list):
        return lambda old, items: list(items or ())  # a copy: chunks will append to it
    return lambda old, value: default if value is None else value


def _merged_meta(old: JsonObject, given: JsonObject | None) -> JsonObject:
    """ENT-4. A new dict, because copies of the state share the old one."""
    merged = {} if given is None else old | given
    return {key: value for key, value in merged.items() if value is not None}


def _output(old: bytearray, given: v2.TerminalOutput | None) -> bytearray:
    try:
        return bytearray(from_base64(given.data) if given else b"")
    except ValueError:  # TERM-4
        return old


def _patch_rule(name: str, shape: Any) -> Rule:
    patch = _patcher(shape(), shape.__struct_fields__)
    return lambda state, update: patch(state, getattr(state, name), update)


def _set_status(state: SessionState, update: v2.StateUpdate) -> None:
    state.status = update


def _set_plan(state: SessionState, update: v2.PlanUpdate) -> None:
    plan = update.plan
    plan_id = str(plan.fields["planId"]) if isinstance(plan, v2.UnknownPlan) else plan.plan_id
    old, state.plans[plan_id] = state.plans.get(plan_id), plan
    state.erased |= old is not None and _wording(old) != _wording(plan)


def _wording(plan: v2.AnyPlan) -> object:
    """A plan without its progress, since ticking a step off loses no text."""
    if isinstance(plan, v2.PlanItems):
        return plan.meta, [(entry.content, entry.meta) for entry in plan.entries]
    return plan


def _remove_plan(state: SessionState, update: v2.PlanRemoved) -> None:
    state.erased |= state.plans.pop(update.plan_id, None) is not None


def _set_commands(state: SessionState, update: v2.AvailableCommandsUpdate) -> None:
    state.commands = update.available_commands


def _set_config(state: SessionState, update: v2.ConfigOptionUpdate) -> None:
    state.config_options = update.config_options


def _keep_unknown(state: SessionState, update: v2.UnknownUpdate) -> Item | None:
    if update.tag == "prompt_suggestions_update":  # unstable, and no history
        return None
    item = Extension(str(len(state.extensions)), len(state.timeline), update=update)
    state.extensions.append(item)
    state.timeline.append(item)
    return item


_RULES: Final[dict[type, Rule]] = {
    **{kind.upsert: _upsert_rule(kind) for kind in KINDS},
    **{kind.chunk: _chunk_rule(kind) for kind in KINDS if kind.chunk},
    v2.StateUpdate: _set_status,
    v2.PlanUpdate: _set_plan,
    v2.PlanRemoved: _remove_plan,
    v2.AvailableCommandsUpdate: _set_commands,
    v2.ConfigOptionUpdate: _set_config,
    v2.SessionInfoUpdate: _patch_rule("info", Info),
    v2.UsageUpdate: _patch_rule("usage", Usage),
    v2.UnknownUpdate: _keep_unknown,
    v2.Notice: lambda state, update: None,  # NOTE-1: not history
    v2.ReplayComplete: lambda state, update: None,
}
