"""The link that opens the page. Its secret is in the fragment, which no request carries."""

from __future__ import annotations

import hmac
import secrets
from typing import Final
from urllib.parse import quote

_THIS_RUN: Final = secrets.token_bytes(32)


def address(url: str, token: str | None, *, conceal: bool = False) -> str:
    """Return the link that opens the page at `url` for the bearer of `token`.

    A link ends up in scrollback and in a browser's list of visits. So `conceal` a token that
    outlives this process: the link then holds a pass, good only for the page of this process.
    """
    if not token:
        return url
    return f"{url}#pass={_pass_for(token)}" if conceal else f"{url}#token={quote(token, safe='')}"


def token_behind(given: str | None, token: str | None) -> str | None:
    """Return `token` if its pass was given, and else what was given."""
    is_pass = given and token and hmac.compare_digest(given.encode(), _pass_for(token).encode())
    return token if is_pass else given


def _pass_for(token: str) -> str:
    return hmac.new(_THIS_RUN, token.encode(), "sha256").hexdigest()[:40]
