"""Names the extra that a missing library belongs to."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from antiphon.protocol.errors import AntiphonError


class MissingExtra(AntiphonError, ImportError):
    """A feature needs libraries that were not installed."""


@contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    """Surround the imports that `feature` needs."""
    try:
        yield
    except ModuleNotFoundError as error:
        remedy = f"the {extra} extra. In Antiphon's source folder: pip install '.[{extra}]'"
        raise MissingExtra(f"{feature} needs {remedy}") from error
