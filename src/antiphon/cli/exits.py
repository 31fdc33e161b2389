"""Runs a command's work, and turns how it ended into an exit status."""

import os
import sys
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, Final, NoReturn

SUCCESS: Final = 0
FAILURE: Final = 1
USAGE: Final = 2
INTERRUPTED: Final = 130
TERMINATED: Final = 143


def execute(work: Coroutine[Any, Any, bool | None]) -> NoReturn:
    """Exit with failure if `work` returns False, or raises an error that a user can act on."""
    import asyncio

    with reported():
        try:
            succeeded = asyncio.run(_cancelled_on_sigterm(work))
        except asyncio.CancelledError:
            sys.exit(TERMINATED)
        sys.stdout.flush()
    sys.exit(FAILURE if succeeded is False else SUCCESS)


@contextmanager
def reported() -> Iterator[None]:
    """Turn an error that a user can act on into one line and an exit status."""
    from antiphon.protocol.errors import AntiphonError, InvalidValue

    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="replace")  # an agent's text need not fit the user's encoding
    try:
        yield
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except BrokenPipeError:  # as under `| head`; Python would complain again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(FAILURE)
    except (AntiphonError, OSError) as error:
        fail(error, USAGE if isinstance(error, InvalidValue) else FAILURE)


async def _cancelled_on_sigterm(work: Coroutine[Any, Any, bool | None]) -> bool | None:
    """As Ctrl-C does, so that the agent is stopped and the terminal is left as it was found."""
    import asyncio
    import signal

    if sys.platform != "win32" and (task := asyncio.current_task()):
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    return await work


async def cancelled_on_interrupt(work: Coroutine[Any, Any, bool | None]) -> bool | None:
    """Let every Ctrl-C cancel. asyncio raises a second one anywhere, even within a redraw."""
    import asyncio
    import signal

    interrupts: list[bool] = []
    if sys.platform != "win32" and (task := asyncio.current_task()):
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGINT, lambda: interrupts.append(task.cancel()))
    try:
        return await work
    except asyncio.CancelledError:
        if interrupts:
            sys.exit(INTERRUPTED)
        raise


def fail(problem: object, status: int = FAILURE) -> NoReturn:
    from antiphon.session.ansi import strip_ansi

    print(f"antiphon: {strip_ansi(str(problem))}", file=sys.stderr)  # it may quote the agent
    sys.exit(status)
