"""A v1 session's config options, among which its modes and models are made to appear."""

from __future__ import annotations

from typing import Any, Literal

from antiphon.protocol import v1, v2
from antiphon.protocol.errors import RequestError
from antiphon.session.options import choices, set_to
from antiphon.v1 import config
from antiphon.v1.up.methods import Loaded


class Settings:
    def __init__(self) -> None:
        self._given: list[v2.ConfigOption] = []
        self._made: dict[str, v2.SelectOption] = {}  # for the categories that none of those has

    @property
    def options(self) -> list[v2.ConfigOption]:
        return [*self._made.values(), *self._given]

    def set_up(self, reply: Loaded) -> None:
        if isinstance(reply.config_options, list):
            self.replace(reply.config_options)
        if modes := reply.modes:
            listed = [v1.Choice(m.id, m.name, m.description, m.meta) for m in modes.available_modes]
            self._make("mode", modes.current_mode_id, listed)
        if models := reply.models:
            listed = [v1.Choice(m.model_id, m.name, m.description) for m in models.available_models]
            self._make("model", models.current_model_id, listed)

    def replace(self, options: list[v1.ConfigOption]) -> None:
        self._given = config.options_up(options)
        self._made = {
            category: made
            for category, made in self._made.items()
            if not (_named(self._given, made.config_id) or config.select_of(self._given, category))
        }

    def set_mode(self, mode_id: str) -> None:
        if mode := config.select_of(self.options, "mode"):
            self._set(mode.config_id, mode_id)

    def setter(self, request: v2.SetConfigOptionRequest) -> tuple[str, Any]:
        """Return the v1 method and params that make a change, if it is a valid one (CFG-2)."""
        if isinstance(request, v2.UnknownSetConfigOptionRequest):
            raise RequestError.invalid_params(f"type: {request.tag[:80]!r} is not supported")
        session_id, config_id, meta = request.session_id, request.config_id, request.meta
        option = _named(self.options, config_id)
        method = v1.SESSION_SET_CONFIG_OPTION.name
        if isinstance(option, v2.BooleanOption) and isinstance(request.value, bool):
            return method, v1.SetBooleanOptionRequest(session_id, config_id, request.value, meta)
        if option is None:
            raise RequestError.invalid_params(f"configId: there is no option {config_id[:80]!r}")
        values = choices(option) if isinstance(option, v2.SelectOption) else []
        value = next((choice.value for choice in values if choice.value == request.value), None)
        if value is None:
            raise RequestError.invalid_params(f"value: not one that {config_id[:80]!r} takes")
        if option is self._made.get("mode"):
            return v1.SESSION_SET_MODE.name, v1.SetSessionModeRequest(session_id, value, meta)
        if option is self._made.get("model"):
            return "session/set_model", {"sessionId": session_id, "modelId": value}
        return method, v1.SetSelectOptionRequest(session_id, config_id, value, meta)

    def accepted(self, request: v2.SetSelectOptionRequest, result: Any) -> None:
        """Take the agent's answer to what `setter` gave for `request`."""
        if isinstance(result, v1.SetConfigOptionResponse):
            self.replace(result.config_options)
        else:
            self._set(request.config_id, request.value)

    def _set(self, config_id: str, value: str) -> None:
        if isinstance(old := _named(self.options, config_id), v2.SelectOption):
            new = set_to(old, value)
            self._made = {key: new if o is old else o for key, o in self._made.items()}
            self._given = [new if o is old else o for o in self._given]

    def _make(
        self, category: Literal["mode", "model"], value: str, listed: list[v1.Choice]
    ) -> None:
        if not config.select_of(self._given, category):
            config_id: str = category
            while _named(self._given, config_id):
                config_id = f"_{config_id}"
            option = v1.SelectOption(config_id, category.title(), value, listed, category=category)
            self._made[category] = config.option_up(option)


def _named(options: list[v2.ConfigOption], config_id: str) -> v2.ConfigOption | None:
    return next((o for o in options if getattr(o, "config_id", None) == config_id), None)
