"""A tab's socket: actions come in, and the parts that changed go out.

The next frame is drawn only when the browser has shown the last. So a slow one gets fewer frames,
never a backlog, and neither slows the agent.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Final

import msgspec
from starlette.exceptions import HTTPException
from starlette.websockets import WebSocket, WebSocketDisconnect, WebSocketState

from antiphon.protocol.errors import AntiphonError
from antiphon.racing import until_first
from antiphon.render.html.parts import Document
from antiphon.server.page.actions import Action, Follow, Hello, More, Shown
from antiphon.server.page.link import token_behind
from antiphon.server.page.tab import Tab
from antiphon.server.page.view import draw_tab
from antiphon.session.ansi import strip_ansi

if TYPE_CHECKING:
    from antiphon.server.access import Access

_HELLO_SECONDS: Final = 10
_FRAME_SECONDS: Final = 0.15  # of drawing, after which what is ready goes out
_PAUSE_SECONDS: Final = 0.04
_PAUSE_FACTOR: Final = 4  # a costly frame is followed by a pause this many times as long
_NOT_ADMITTED: Final = 4401  # the close code at which the page asks for a token


async def serve_tab(websocket: WebSocket, access: Access) -> None:
    code, failure = 1000, ""
    try:
        access.check_address(websocket)
        await websocket.accept()
        async with asyncio.timeout(_HELLO_SECONDS):
            hello = msgspec.json.decode(await _receive(websocket), type=Hello)
        visitor = await access.admit(websocket, token_behind(hello.token, access.token))
        async with Tab(access, visitor, hello.session) as tab:
            await _Wire(websocket, tab).run()
    except HTTPException:
        code = _NOT_ADMITTED
    except (TimeoutError, msgspec.DecodeError, RecursionError):
        code = 1008
    except AntiphonError as error:
        code, failure = 1011, strip_ansi(str(error))  # it may quote the agent's stderr
    except WebSocketDisconnect:
        return
    if WebSocketState.DISCONNECTED not in (websocket.client_state, websocket.application_state):
        with suppress(WebSocketDisconnect):
            if failure:  # a closing frame has room for 123 bytes, which would cut off the cause
                await websocket.send_json({"failure": failure})
            await websocket.close(code)


class _Wire:
    def __init__(self, websocket: WebSocket, tab: Tab) -> None:
        self._websocket = websocket
        self._tab = tab
        self._document = Document(draw_tab, tab, touched=tab.touched)
        self._shown = asyncio.Event()

    async def run(self) -> None:
        """Return or raise as soon as the browser or the tab is done."""
        await until_first(self._listen(), self._draw(), self._tab.finished())

    async def _listen(self) -> None:
        while True:
            match msgspec.json.decode(await _receive(self._websocket), type=Action):
                case Shown():
                    self._shown.set()
                case Follow(following):
                    self._document.following = following
                case More(part_id):
                    self._document.widen(part_id)
                    self._tab.changed.set()
                case action:
                    self._tab.act(action)

    async def _draw(self) -> None:
        await self._tab.presentable.wait()
        while True:
            if not self._document.touched:
                await self._tab.changed.wait()
            self._tab.changed.clear()
            changes, finished = self._document.changes(), False
            while not finished:
                parts, cost, finished = await _frame(changes)
                if (news := self._tab.take_news()) or parts:
                    self._shown.clear()
                    frame = msgspec.json.encode({"parts": parts, **news})
                    await self._websocket.send_text(frame.decode())
                    await self._shown.wait()
            await asyncio.sleep(max(_PAUSE_SECONDS, cost * _PAUSE_FACTOR))


async def _frame(changes: Iterator[tuple[str, str]]) -> tuple[list[tuple[str, str]], float, bool]:
    """Return some changes, the time that drawing them took, and whether they were the last."""
    parts: list[tuple[str, str]] = []
    cost = 0.0
    while cost < _FRAME_SECONDS:
        start = time.perf_counter()
        change = next(changes, None)
        cost += time.perf_counter() - start
        if not change:
            return parts, cost, True
        parts.append(change)
        await asyncio.sleep(0)
    return parts, cost, False


async def _receive(websocket: WebSocket) -> str:
    message = await websocket.receive()
    if message["type"] == "websocket.disconnect":
        raise WebSocketDisconnect
    return message.get("text") or ""
