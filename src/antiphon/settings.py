"""Settings that code and options left open, from the environment."""

from __future__ import annotations

import os

from antiphon.protocol.errors import InvalidValue


def v2_flag(chosen: bool | None, *, default: bool) -> bool:
    """Return whether to speak v2: as chosen, else as `ANTIPHON_V2` says, else by `default`."""
    if chosen is not None:
        return chosen
    text = os.environ.get("ANTIPHON_V2", "").strip().lower()
    if text in ("1", "true", "yes", "on"):
        return True
    if text in ("0", "false", "no", "off"):
        return False
    if text:
        raise InvalidValue(f"expected 1 or 0, got {text!r}", "ANTIPHON_V2")
    return default


def token_setting(chosen: str | None) -> str | None:
    """Return a server's token: as chosen, else `ANTIPHON_TOKEN`, else None."""
    token = (chosen or os.environ.get("ANTIPHON_TOKEN", "")).strip()
    if not all("!" <= character <= "~" for character in token):  # HTTP libraries would quote it
        raise InvalidValue("expected printable ASCII without spaces", "token")
    return token or None
