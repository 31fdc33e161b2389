"""Session ids as clients know them and as the agent does.

They are the same, unless the agent gives out an id a second time, as one that counts from 1 in
each process does, or an empty session had to be created afresh.
"""

from __future__ import annotations

from typing import Any

from msgspec import structs

from antiphon.protocol.errors import RequestError
from antiphon.protocol.model import Unknown


class Names:
    """Holds for one process of the agent."""

    def __init__(self) -> None:
        self.ours: dict[str, str] = {}
        self._theirs: dict[str, str] = {}

    def add(self, ours: str, theirs: str) -> None:
        if ours == theirs:
            self.ours.pop(theirs, None)
        else:
            self.ours[theirs], self._theirs[ours] = ours, theirs

    def for_clients(self, params: Any) -> Any:
        ours = self.ours.get(session_id_in(params))
        return _renamed(params, ours) if ours else params

    def for_agent(self, params: Any) -> Any:
        if not self._theirs:
            return params
        ours = session_id_in(params)
        theirs = self._theirs.get(ours, ours)
        if self.ours.get(theirs, theirs) != ours:  # the agent now means another session by it
            raise RequestError.session_not_found(ours)
        return params if theirs == ours else _renamed(params, theirs)


def session_id_in(params: Any) -> str:
    """Return the session that typed or plain params name, or an empty string."""
    fields = params.fields if isinstance(params, Unknown) else params
    plain = isinstance(fields, dict)
    session_id = fields.get("sessionId") if plain else getattr(params, "session_id", None)
    return session_id if isinstance(session_id, str) else ""


def _renamed(params: Any, session_id: str) -> Any:
    if isinstance(params, Unknown):
        return type(params)(params.tag, _renamed(params.fields, session_id))
    if isinstance(params, dict):
        return params | {"sessionId": session_id}
    return structs.replace(params, session_id=session_id)
