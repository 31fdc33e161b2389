"""The exceptions, by whose fault they are.

AntiphonError
├── InvalidValue       the caller's: a value that ACP does not allow
├── NotSupported       the caller's: something the peer did not advertise
├── RequestError       the peer's answer: a JSON-RPC error
├── ConnectionClosed   the connection's
├── CancelIgnored      the peer's: cancelled work that it never ended
├── StoreError         the session store's
└── Refused            nobody's: the user said no
"""

from __future__ import annotations

from typing import Any, Final, Literal, Self

PARSE_ERROR: Final = -32700
INVALID_REQUEST: Final = -32600
METHOD_NOT_FOUND: Final = -32601
INVALID_PARAMS: Final = -32602
INTERNAL_ERROR: Final = -32603
REQUEST_CANCELLED: Final = -32800
AUTH_REQUIRED: Final = -32000
NOT_FOUND: Final = -32002
UNSUPPORTED_VERSION: Final = -32022


class AntiphonError(Exception):
    """The base of every exception that Antiphon raises."""


class InvalidValue(AntiphonError, ValueError):
    """A value that ACP does not allow. `path` leads to the field at fault.

    `kind` tells a wrong shape from a relative path and from a custom name without its `_`.
    """

    def __init__(
        self, problem: str, *path: str | int, kind: Literal["shape", "path", "custom"] = "shape"
    ) -> None:
        super().__init__(problem)
        self.problem = problem
        self.path = path
        self.kind = kind

    def __str__(self) -> str:
        steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in self.path)
        field = "".join(steps).removeprefix(".")
        return f"{field}: {self.problem}" if field else self.problem


class NotSupported(AntiphonError):
    """The peer did not advertise what the call needs, so nothing was sent."""


class ConnectionClosed(AntiphonError, ConnectionError):
    """The connection ended, or could not be made."""


class CancelIgnored(AntiphonError, TimeoutError):
    """The agent did not end cancelled work in time, so the client stopped waiting for it."""


class StoreError(AntiphonError):
    """The session store failed. The message names the store and the cause, never a secret."""


class Refused(AntiphonError):
    """The user did not allow an action, or did not answer a question."""


class RequestError(AntiphonError):
    """A JSON-RPC error: received from the peer, or raised by a handler to be sent whole."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        if not isinstance(code, int) or not isinstance(message, str):
            raise InvalidValue("a RequestError takes an integer code and a message that is text")
        super().__init__(code, message, data)
        self.code = code
        self.message = message
        self.data = data

    def __str__(self) -> str:
        details = "" if self.data is None else f": {self.data}"
        return f"{self.message} ({self.code}){details}"

    @classmethod
    def invalid_params(cls, problem: object) -> Self:
        """Error -32602, which names the `problem`."""
        return cls(INVALID_PARAMS, f"Invalid params: {problem}")

    @classmethod
    def method_not_found(cls, method: str) -> Self:
        """Error -32601."""
        return cls(METHOD_NOT_FOUND, f"Method not found: {method}")

    @classmethod
    def session_not_found(cls, session_id: str) -> Self:
        """Error -32002."""
        return cls(NOT_FOUND, "Session not found or not active", {"sessionId": session_id})

    @classmethod
    def auth_required(cls, message: str = "Authentication required") -> Self:
        """Error -32000, which tells a client to log in."""
        return cls(AUTH_REQUIRED, message)

    @classmethod
    def cancelled(cls) -> Self:
        """Error -32800."""
        return cls(REQUEST_CANCELLED, "Request cancelled")

    @classmethod
    def of(cls, error: BaseException) -> RequestError:
        """Return what the peer may be told about `error`."""
        if isinstance(error, RequestError):
            return error
        if isinstance(error, StoreError | ConnectionClosed | NotSupported):
            return cls(INTERNAL_ERROR, str(error))
        return cls.naming(error)

    @classmethod
    def naming(cls, error: BaseException) -> Self:
        """Name only the class of `error`, since a message can hold secrets."""
        return cls(INTERNAL_ERROR, f"Internal error: {type(error).__name__}")


def refuse_text(values: object, field: str) -> None:
    """To Python and its type checkers, a string is a sequence of strings: its letters."""
    if isinstance(values, str):
        raise InvalidValue(f"expected a list, such as [{values!r}]", field)
