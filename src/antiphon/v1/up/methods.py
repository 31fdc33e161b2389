"""The tables by which to read a v1 agent: v1's own, widened for what real agents send."""

from __future__ import annotations

from typing import Any, Final

from msgspec import UNSET, UnsetType, field

from antiphon.protocol import v1, v2
from antiphon.protocol.model import JsonObject, Method, Model, Open


class OpenNotification(Model):
    """Keeps the variants that agents add to the closed union of updates."""

    session_id: str
    update: Open[v1.SessionUpdate, v2.UnknownUpdate]
    meta: JsonObject | UnsetType | None = field(default=UNSET, name="_meta")
    _lenient = ("meta",)


class OpenPermissionRequest(v1.PermissionRequest):
    """An option of an unknown kind is left out, and the user still gets the others."""

    _skips = ("options",)


class TurnEnd(Model):
    """A prompt's result. The turn is over even if it gives no reason."""

    stop_reason: v1.StopReason = "end_turn"
    usage: JsonObject | UnsetType = UNSET  # unstable, but most agents send it
    meta: JsonObject | UnsetType | None = field(default=UNSET, name="_meta")
    _lenient = ("stop_reason", "usage", "meta")


class ModelChoice(Model):
    model_id: str
    name: str
    description: str | UnsetType | None = UNSET


class Models(Model):
    """What some agents, such as Gemini CLI, offer in place of a config option."""

    current_model_id: str
    available_models: list[ModelChoice]
    _skips = ("available_models",)


class Loaded(v1.LoadSessionResponse):
    models: Models | UnsetType | None = UNSET
    _lenient = (*v1.LoadSessionResponse._lenient, "models")  # type: ignore[assignment]


class Created(Loaded, kw_only=True):
    session_id: str


def _with(table: dict[str, Method[Any, Any]], *methods: Any) -> dict[str, Method[Any, Any]]:
    return table | {method.name: method for method in methods}


AGENT_METHODS: Final = _with(
    v1.AGENT_METHODS,
    Method(v1.SESSION_NEW.name, v1.NewSessionRequest, Created),
    Method(v1.SESSION_LOAD.name, v1.LoadSessionRequest, Loaded),
    Method(v1.SESSION_RESUME.name, v1.ResumeSessionRequest, Loaded),
    Method(v1.SESSION_PROMPT.name, v1.PromptRequest, TurnEnd),
)
CLIENT_METHODS: Final = _with(
    v1.CLIENT_METHODS,
    Method(v1.SESSION_UPDATE.name, OpenNotification),
    Method(v1.SESSION_REQUEST_PERMISSION.name, OpenPermissionRequest, v1.PermissionResponse),
)
