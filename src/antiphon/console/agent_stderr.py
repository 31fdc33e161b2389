"""What an agent wrote to stderr, kept to explain a failure that ACP only names."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from antiphon.protocol import v2
from antiphon.protocol.errors import INTERNAL_ERROR
from antiphon.transport.child import STDERR_TAIL, logger


class AgentStderr(logging.Handler):
    _tail = ""

    @contextmanager
    def listening(self) -> Iterator[None]:
        level = logger.level
        logger.setLevel(logging.DEBUG)
        logger.addHandler(self)
        try:
            yield
        finally:
            logger.removeHandler(self)
            logger.setLevel(level)

    def emit(self, record: logging.LogRecord) -> None:
        [text] = record.args or [""]  # as it was written, where the message has it escaped
        self._tail = f"{self._tail}{text}"[-STDERR_TAIL:]

    def forget(self) -> None:
        self._tail = ""

    def explain(self, error: v2.ErrorObject | None) -> str | None:
        if error and error.code == INTERNAL_ERROR and (tail := self._tail.strip()):
            return f"The agent's stderr ended with:\n{tail}"
        return None
