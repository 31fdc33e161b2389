"""The permission policy that asks the user of a program's terminal."""

from __future__ import annotations

import asyncio
import sys
from typing import Final
from weakref import WeakKeyDictionary

from antiphon.client.permissions import Decision, Permission
from antiphon.console.asking import choose
from antiphon.console.keyboard import read_line
from antiphon.render import Transcript, make_console
from antiphon.session.catch_up import catch_up_item

# One question at a time has the keyboard, and a lock belongs to one event loop.
_KEYBOARD: Final[WeakKeyDictionary[object, asyncio.Lock]] = WeakKeyDictionary()


async def ask(permission: Permission) -> Decision:
    """Ask on the terminal. Refuse if there is none."""
    if not sys.stdin or not sys.stdin.isatty():
        return False
    async with _KEYBOARD.setdefault(asyncio.get_running_loop(), asyncio.Lock()):
        draw_on_stderr(permission)
        return await choose(permission.options, read_line)


def draw_on_stderr(permission: Permission) -> None:
    """Draw a request with the tool call that it is about, where no transcript shows them."""
    transcript = Transcript(make_console(sys.stderr), cwd=permission.session.cwd)
    for update in catch_up_item(None, permission.tool_call) if permission.tool_call else ():
        transcript.show(permission.session.id, update)
    transcript.ask(permission.request)
    transcript.flush()
