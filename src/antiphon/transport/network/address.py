"""Where a served agent is, and what to tell it on arrival."""

from __future__ import annotations

import ipaddress
from contextlib import suppress
from urllib.parse import SplitResult, parse_qs, urlsplit

from antiphon.protocol.errors import InvalidValue
from antiphon.settings import token_setting
from antiphon.transport.network import BATCHING


class Address:
    """`url` may be the endpoint's or the page's. The page's can bring its token in the fragment."""

    def __init__(self, url: str, token: str | None) -> None:
        parts = _split(url, "ws", "wss", "http", "https")
        if not parts or parts.username is not None:
            raise InvalidValue("expected ws://, wss://, http:// or https://, then a host", "url")
        path = f"{parts.path.rstrip('/')}/acp" if parts.path[-1:] in ("", "/") else parts.path
        self.url = parts._replace(path=path, fragment="").geturl()
        self.name = parts._replace(path=path, query="", fragment="").geturl()
        """The URL without the parts that can hold a secret."""
        self.is_websocket = parts.scheme.startswith("ws")
        self.proxy = None if is_loopback(str(parts.hostname)) else _proxy_for(parts)
        """Never one for loopback, where it would see a token that needs no TLS."""
        self.cookies: dict[str, str] = {}  # kept across connections, for load balancers
        self._token = token_setting(token or parse_qs(parts.fragment).get("token", [None])[0])

    @property
    def headers(self) -> dict[str, str]:
        headers = {BATCHING: "1"}
        if self._token:
            headers["Authorization"] = f"Bearer {self._token}"
        if self.cookies:
            headers["Cookie"] = "; ".join(f"{name}={value}" for name, value in self.cookies.items())
        return headers

    def keep_cookies(self, set_cookie_headers: list[str]) -> None:
        for header in set_cookie_headers:
            name, _, value = header.partition(";")[0].partition("=")
            self.cookies[name.strip()] = value.strip()


def _proxy_for(target: SplitResult) -> str | None:
    """Chosen here, since each transport's library reads the variables in its own way."""
    from urllib.request import getproxies, proxy_bypass

    proxies = getproxies()
    kind = "https" if target.scheme in ("https", "wss") else "http"
    kind = kind if kind in proxies else "all"
    if not (url := proxies.get(kind)) or proxy_bypass(target.netloc):
        return None
    parts = _split(url if "://" in url else f"http://{url}", "http", "https")
    if not parts:  # not quoted, since it can hold a password
        raise InvalidValue("expected http:// or https://, then a host", f"{kind.upper()}_PROXY")
    return f"{parts.scheme}://{parts.netloc}"


def _split(url: str, *schemes: str) -> SplitResult | None:
    with suppress(ValueError):
        parts = urlsplit(url.strip())
        if parts.scheme in schemes and parts.hostname and parts.port != 0:
            return parts
    return None


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
