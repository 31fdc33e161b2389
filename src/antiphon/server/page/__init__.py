"""The web page: a few static files, and a socket on which a visitor's tab is drawn.

The files are the same for everybody and say nothing about sessions. The token travels in the
address's fragment, which no request carries, and then in the socket's first message.
"""

from __future__ import annotations

import asyncio
from functools import partial
from importlib import import_module
from importlib.resources import files
from typing import TYPE_CHECKING, Final

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route, WebSocketRoute
from starlette.websockets import WebSocket

from antiphon.server.page.link import address

if TYPE_CHECKING:
    from antiphon.server.access import Access

__all__ = ["address", "routes"]

_FILES: Final = {  # by path: the media type, and the files that are joined
    "/": ("text/html", ["server/page/shell.html"]),
    "/page.js": ("text/javascript", ["server/page/page.js"]),
    "/morph.js": ("text/javascript", ["server/page/morph.js"]),
    "/page.css": ("text/css", ["render/html/transcript.css", "server/page/page.css"]),
}
_HEADERS: Final = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src data:; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "Cache-Control": "no-cache",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
    "X-Frame-Options": "DENY",
}


def routes(access: Access) -> list[BaseRoute]:
    """Return the page's routes. They refer to each other relatively, so any prefix will do."""

    async def send_file(path: str, request: Request) -> Response:
        access.check_address(request)
        media_type, names = _FILES[path]
        body = b"\n".join(files("antiphon").joinpath(name).read_bytes() for name in names)
        return Response(body, headers=_HEADERS, media_type=media_type)

    async def draw_tab(websocket: WebSocket) -> None:
        # The renderer loads with the first tab, and not on the loop that serves everybody.
        wire = await asyncio.to_thread(import_module, "antiphon.server.page.wire")
        await wire.serve_tab(websocket, access)

    static = [Route(path, partial(send_file, path)) for path in _FILES]
    return [*static, WebSocketRoute("/page", draw_tab)]
