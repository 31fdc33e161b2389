"""Base64, in which images and terminal output travel. The standard library's is far slower."""

from __future__ import annotations


def to_base64(data: bytes | bytearray | memoryview) -> str:
    import pybase64

    return pybase64.b64encode_as_string(data)


def from_base64(text: str) -> bytes:
    """Raise `ValueError` unless `text` is exactly base64."""
    import pybase64

    return pybase64.b64decode(text, validate=True)


def is_base64(text: str) -> bool:
    try:
        from_base64(text)
    except ValueError:
        return False
    return True
