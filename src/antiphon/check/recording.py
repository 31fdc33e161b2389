"""A recording holds one connection, as one JSON object for each line on the wire."""

from __future__ import annotations

import codecs
import os
import stat
import time
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, Final, NamedTuple

import msgspec

from antiphon.check.masking import Masker
from antiphon.check.report import SIDES, Side
from antiphon.protocol.codec import encode, without_lone_surrogates
from antiphon.protocol.errors import InvalidValue
from antiphon.protocol.limits import MIB

MAX_LINE: Final = 256 * MIB
_FORMAT: Final = 'expected {"from": "client" or "agent", "message": …}'
_decode: Final = msgspec.json.Decoder(float_hook=float).decode  # 1e999 is JSON too


def parse(line: bytes) -> Any:
    """Return the JSON in `line`, or raise `ValueError`."""
    try:
        try:
            return _decode(line)
        except msgspec.DecodeError:
            return _decode(without_lone_surrogates(line))
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None


class Entry(NamedTuple):
    line: int
    sender: Side
    message: Any  # parsed JSON, or the bytes of a line that was not JSON
    time: float | None


class Recording:
    """The entries of a file, read as they are asked for. A damaged line raises `InvalidValue`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.fspath(path)
        self.position = 0  # in bytes
        self.notes: list[str] = []
        """Names a last line that was cut off, once it has been reached."""

    def __iter__(self) -> Iterator[Entry]:
        is_empty = True
        with open(self.path, "rb") as file:
            lines = iter(partial(file.readline, MAX_LINE), b"")
            for number, line in enumerate(lines, 1):
                self.position += len(line)
                line = line.removeprefix(codecs.BOM_UTF8)
                if not line or line.isspace():
                    continue
                if len(line) == MAX_LINE:
                    raise self._damaged(number, f"longer than the limit of {MAX_LINE} bytes")
                try:
                    fields = parse(line)
                except ValueError as error:
                    if is_empty or not all(rest.isspace() for rest in lines):
                        raise self._damaged(number, f"not JSON in UTF-8 ({error})") from None
                    self.notes.append(f"Line {number}, the last, is cut off or damaged: left out.")
                    return
                is_empty = False
                yield self._entry(number, fields)
        if is_empty:
            raise InvalidValue(f"{self.path} holds no messages")

    def _entry(self, number: int, fields: Any) -> Entry:
        if type(fields) is not dict or fields.get("from") not in SIDES:
            raise self._damaged(number, _FORMAT)
        when = fields.get("time")
        when = when if type(when) in (int, float) else None
        if "message" in fields:
            return Entry(number, fields["from"], fields["message"], when)
        if type(fields.get("raw")) is not str:
            raise self._damaged(number, _FORMAT)
        return Entry(number, fields["from"], fields["raw"].encode(), when)

    def _damaged(self, number: int, problem: str) -> InvalidValue:
        return InvalidValue(f"{self.path}, line {number}: {problem}")


class Recorder:
    """Writes a recording that only its owner can read, with MCP secrets masked."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._file = open(path, "wb", opener=partial(os.open, mode=0o600))  # noqa: SIM115
        if stat.S_ISREG(os.fstat(self._file.fileno()).st_mode):
            os.chmod(path, 0o600)  # it may have been there before
        self._masker = Masker()

    def write(self, sender: Side, lines: Iterable[bytes]) -> None:
        """Add lines that passed just now, and flush, so that a crash loses none of them."""
        head = b'{"from":"%s","time":%.6f,' % (sender.encode(), time.time())
        self._file.writelines(head + self._body(line) for line in lines if line.strip())
        self._file.flush()

    def _body(self, line: bytes) -> bytes:
        try:
            parse(line)
        except ValueError:
            # The escape for a byte that is not UTF-8 keeps the line from ever reading as JSON.
            text = self._masker.text(line).decode(errors="backslashreplace")
            return b'"raw":%s}\n' % encode(text)
        return b'"message":%s}\n' % self._masker.message(line.strip())

    def close(self) -> None:
        self._file.close()
