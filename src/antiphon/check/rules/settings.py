"""Config options and slash commands."""

from __future__ import annotations

import re
from typing import Any, Final

from antiphon.check.conversation import Conversation, Message, Session, Subject, on, repeated
from antiphon.check.report import SHOULD, Check
from antiphon.check.rules.offers import ADVERTISED
from antiphon.protocol.errors import INVALID_PARAMS
from antiphon.protocol.model import JsonObject

SOUND_OPTIONS = Check(
    "CFG-1", "agent", "option ids and values are distinct, and one value is current", v1=SHOULD
)
BAD_SETTING = Check("CFG-2", "agent", "an unknown option or value gets -32602")
COMMAND_NAMES = Check(
    "CMD-1", "agent", "command names are distinct, with no space or leading slash"
)

_SETUPS: Final = ("result:session/new", "result:session/resume", "result:session/load")


class Settings(Subject):
    def __init__(self, conversation: Conversation) -> None:
        super().__init__(conversation)
        self._values: dict[Session, dict[str, list[Any] | None]] = {}

    @on(*_SETUPS, "result:session/set_config_option", "update:config_option_update")
    def options(self, message: Message) -> None:
        options = message.body.get("configOptions") or []
        ids = [str(option.get("configId", option.get("id"))) for option in options]
        values = [_values(option) for option in options]
        self._values[message.session] = dict(zip(ids, values, strict=True))
        problem = repeated(ids)
        for name, option, allowed in zip(ids, options, values, strict=True):
            if allowed is not None and option["currentValue"] not in allowed:
                problem = f"{name!r} set to {option['currentValue']!r}, which it does not offer"
            problem = problem or repeated(allowed or [])
            if option["type"] == "boolean" and self.talk.version == 1:
                is_offered = "session.configOptions.boolean" in self.talk.offers["client"]
                self.judge(ADVERTISED, is_offered, f"the boolean option {name!r}")
        if options:
            self.judge(SOUND_OPTIONS, not problem, problem)

    @on("session/set_config_option", version=2)
    def set_option(self, request: Message) -> None:
        known, name = self._values.get(request.session), request.body["configId"]
        # An earlier request that is still pending may change what is on offer.
        if known and request.session.requests == 1:
            allowed = known.get(name, [])
            if allowed is not None and request.body["value"] not in allowed:
                request.must_fail(BAD_SETTING, INVALID_PARAMS)

    @on(*_SETUPS, "update:available_commands_update", version=2)
    def commands(self, message: Message) -> None:
        commands = message.body.get("availableCommands") or ()
        if names := [command["name"] for command in commands if command["type"] == "command"]:
            bad = [repr(name) for name in names if re.search(r"^/|\s|^$", name)]
            problem = bad[0] if bad else repeated(names)
            self.judge(COMMAND_NAMES, not problem, problem)


def _values(option: JsonObject) -> list[Any] | None:
    """Return the values that an option takes, or None if its type is unknown."""
    if option["type"] != "select":
        return [False, True] if option["type"] == "boolean" else None
    groups = ([entry] if "value" in entry else entry["options"] for entry in option["options"])
    return [choice["value"] for group in groups for choice in group]
