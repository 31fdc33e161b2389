"""The permission policy that asks the user of a program's terminal."""

from __future__ import annotations

import asyncio
import sys
from typing import Final
from weakref import WeakKeyDictionary

from antiphon.client.permissions import Decision, Permission
from antiphon.console.asking import choose
from antiphon.console.keyboard import read_line
from antiphon.protocol import v2
from antiphon.protocol.codec import encode
from antiphon.render.layout import visible

# One question at a time has the keyboard, and a lock belongs to one event loop.
_KEYBOARD: Final[WeakKeyDictionary[object, asyncio.Lock]] = WeakKeyDictionary()


async def ask(permission: Permission) -> Decision:
    """Ask on the terminal. Refuse if there is none."""
    if not sys.stdin or not sys.stdin.isatty():
        return False
    async with _KEYBOARD.setdefault(asyncio.get_running_loop(), asyncio.Lock()):
        lines = [f"\n? {permission.title}", *filter(None, _details(permission))]
        print(visible("\n  ".join(lines)), file=sys.stderr, flush=True)
        return await choose(permission.options, read_line)


def _details(permission: Permission) -> list[str | None]:
    """What would really be done, since a title alone is no ground for approval (SEC-5)."""
    details = [permission.description]
    if isinstance(permission.subject, v2.CommandSubject):
        details += [f"$ {permission.subject.command}", f"in {permission.subject.cwd}"]
    elif call := permission.tool_call:
        details += [call.title, *(location.path for location in call.locations)]
        details.append(None if call.raw_input is None else encode(call.raw_input).decode())
    return details
