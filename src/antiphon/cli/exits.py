"""Runs a command's work, and turns how it ended into an exit status."""

import os
import signal
import sys
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, Final, NoReturn, TypeVar

T = TypeVar("T")

SUCCESS: Final = 0
FAILURE: Final = 1
USAGE: Final = 2
INTERRUPTED: Final = 130


def execute(work: Coroutine[Any, Any, bool | None]) -> NoReturn:
    """Exit with failure if `work` returns False, or raises an error that a user can act on."""
    with reported():
        succeeded = complete(work)
    sys.exit(FAILURE if succeeded is False else SUCCESS)


def complete(work: Coroutine[Any, Any, T]) -> T:
    """Run `work`. Ctrl-C, SIGTERM and SIGHUP cancel it, so that it stops its agent and tidies up.

    They are heard only when it waits, so whatever is long and never waits belongs outside.
    """
    import asyncio

    received: list[int] = [signal.SIGTERM]

    async def main() -> T:
        task = asyncio.current_task()

        def cancel(number: int) -> None:
            assert task
            received.append(number)
            task.cancel()

        if sys.platform != "win32":  # asyncio would raise a second Ctrl-C anywhere, as in a redraw
            numbers = [signal.SIGINT, signal.SIGTERM]
            # The agent never learns that our terminal was closed. Under nohup, nor do we.
            if signal.getsignal(signal.SIGHUP) is signal.SIG_DFL:
                numbers.append(signal.SIGHUP)
            for number in numbers:
                asyncio.get_running_loop().add_signal_handler(number, cancel, number)
        return await work

    try:
        return asyncio.run(main())
    except asyncio.CancelledError:
        sys.exit(128 + received[-1])


@contextmanager
def reported() -> Iterator[None]:
    """Turn an error that a user can act on into one line and an exit status."""
    from antiphon.protocol.errors import AntiphonError, InvalidValue

    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        # An agent's text need not fit a terminal's encoding, but a file must not lose any of it.
        reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="replace")
    try:
        yield
        sys.stdout.flush()
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except BrokenPipeError:  # as under `| head`; Python would complain again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(FAILURE)
    except (AntiphonError, OSError) as error:
        fail(error, USAGE if isinstance(error, InvalidValue) else FAILURE)


def fail(problem: object, status: int = FAILURE) -> NoReturn:
    from antiphon.session.ansi import strip_ansi

    print(f"antiphon: {strip_ansi(str(problem))}", file=sys.stderr)  # it may quote the agent
    sys.exit(status)
