"""Starts an agent for a user, who should not be left guessing if it never answers."""

from __future__ import annotations

import asyncio
from contextlib import AsyncExitStack
from typing import Final

from antiphon.client.connection import Connection
from antiphon.console.output import remark

PATIENCE: Final = 15.0  # seconds; a first start may take longer, so this is no deadline

_HINT: Final = (
    "antiphon: Still waiting for the agent's first answer. "
    "Many programs speak ACP only with an argument such as --acp."
)


async def start(agent: Connection, stack: AsyncExitStack, *, is_command: bool) -> None:
    hint = asyncio.get_running_loop().call_later(PATIENCE, remark, _HINT) if is_command else None
    try:
        await stack.enter_async_context(agent)
    finally:
        if hint:
            hint.cancel()
