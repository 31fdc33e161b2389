"""Reads the files that people write by hand."""

from __future__ import annotations

import os
import sys
from typing import Any

from antiphon.protocol.errors import InvalidValue


def read_text(path: str | os.PathLike[str]) -> str:
    """Return a file's text, or for `-` that of stdin, without a BOM and with plain line ends."""
    is_stdin = os.fspath(path) == "-"
    name = "stdin" if is_stdin else os.fspath(path)
    try:
        source = sys.stdin.fileno() if is_stdin else path
        with open(source, encoding="utf-8-sig", closefd=not is_stdin) as file:
            text = file.read()
    except OSError as error:
        raise InvalidValue(f"Cannot read {name}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InvalidValue(f"{name}, line {line}: not UTF-8. Save it as UTF-8.") from None
    if "\0" in text:  # UTF-16 without its mark is valid UTF-8
        raise InvalidValue(f"{name} is not text in UTF-8. Save it as UTF-8.")
    return text


def read_toml(path: str | os.PathLike[str]) -> dict[str, Any]:
    import tomllib

    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InvalidValue(f"{os.fspath(path)}: {error}") from None
