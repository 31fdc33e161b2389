"""A v1 session's config options, among which its modes are made to appear."""

from __future__ import annotations

from typing import Any

from antiphon.protocol import v1, v2
from antiphon.protocol.errors import RequestError
from antiphon.session.options import choices
from antiphon.v1 import config


class Settings:
    def __init__(self) -> None:
        self._given: list[v2.ConfigOption] = []
        self._modes: v2.SelectOption | None = None  # only if no given option stands for them

    @property
    def options(self) -> list[v2.ConfigOption]:
        return [self._modes, *self._given] if self._modes else self._given

    def set_up(self, reply: v1.NewSessionResponse | v1.LoadSessionResponse) -> None:
        if isinstance(reply.config_options, list):
            self.replace(reply.config_options)
        if reply.modes and not config.mode_option(self._given):
            taken = {option.id for option in reply.config_options or ()}
            config_id = "mode"
            while config_id in taken:
                config_id = f"_{config_id}"
            self._modes = config.modes_up(reply.modes, config_id)

    def replace(self, options: list[v1.ConfigOption]) -> None:
        self._given = config.options_up(options)
        clash = self._modes and any(option.id == self._modes.config_id for option in options)
        if clash or config.mode_option(self._given):
            self._modes = None

    def set_mode(self, mode_id: str) -> None:
        if self._modes:
            self._modes = config.with_value(self._modes, mode_id)
        elif mode := config.mode_option(self._given):
            self._given = [
                config.with_value(mode, mode_id) if o is mode else o for o in self._given
            ]

    def setter(self, request: v2.SetConfigOptionRequest) -> tuple[str, Any]:
        """Return the v1 method and params that make a change, if it is a valid one (CFG-2)."""
        if isinstance(request, v2.UnknownSetConfigOptionRequest):
            raise RequestError.invalid_params(f"type: {request.tag[:80]!r} is not supported")
        session_id, config_id, meta = request.session_id, request.config_id, request.meta
        option = next((o for o in self.options if getattr(o, "config_id", 0) == config_id), None)
        method = v1.SESSION_SET_CONFIG_OPTION.name
        if isinstance(option, v2.BooleanOption) and isinstance(request.value, bool):
            return method, v1.SetBooleanOptionRequest(session_id, config_id, request.value, meta)
        if option is None:
            raise RequestError.invalid_params(f"configId: there is no option {config_id[:80]!r}")
        values = choices(option) if isinstance(option, v2.SelectOption) else []
        value = next((choice.value for choice in values if choice.value == request.value), None)
        if value is None:
            raise RequestError.invalid_params(f"value: not one that {config_id[:80]!r} takes")
        if option is self._modes:
            return v1.SESSION_SET_MODE.name, v1.SetSessionModeRequest(session_id, value, meta)
        return method, v1.SetSelectOptionRequest(session_id, config_id, value, meta)
