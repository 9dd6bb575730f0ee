"""The errors that a model returns and raises."""

from __future__ import annotations

from enum import IntEnum


class TritonModelException(Exception):
    pass


class ErrorCode(IntEnum):
    UNKNOWN = 0
    INTERNAL = 1
    NOT_FOUND = 2
    INVALID_ARG = 3
    UNAVAILABLE = 4
    UNSUPPORTED = 5
    ALREADY_EXISTS = 6
    CANCELLED = 7


GRPC_CODES = {
    ErrorCode.CANCELLED: 1,
    ErrorCode.UNKNOWN: 2,
    ErrorCode.INVALID_ARG: 3,
    ErrorCode.NOT_FOUND: 5,
    ErrorCode.ALREADY_EXISTS: 6,
    ErrorCode.UNSUPPORTED: 12,
    ErrorCode.INTERNAL: 13,
    ErrorCode.UNAVAILABLE: 14,
}

NO_DECOUPLED_MODELS = "decoupled models are not supported"


class TritonError:
    """The error of one response."""

    __slots__ = ("_code", "_message")

    UNKNOWN = ErrorCode.UNKNOWN
    INTERNAL = ErrorCode.INTERNAL
    NOT_FOUND = ErrorCode.NOT_FOUND
    INVALID_ARG = ErrorCode.INVALID_ARG
    UNAVAILABLE = ErrorCode.UNAVAILABLE
    UNSUPPORTED = ErrorCode.UNSUPPORTED
    ALREADY_EXISTS = ErrorCode.ALREADY_EXISTS
    CANCELLED = ErrorCode.CANCELLED

    def __init__(self, message: object, code: ErrorCode = ErrorCode.INTERNAL) -> None:
        self._message = text_of(message)
        self._code = ErrorCode(code)

    def message(self) -> str:
        return self._message

    def code(self) -> ErrorCode:
        return self._code

    def __str__(self) -> str:
        return self._message


def text_of(message: object) -> str:
    """Text that can be sent as UTF-8, even if `message` has lone surrogates or is binary."""
    if isinstance(message, bytes):
        return message.decode(errors="replace")
    return str(message).encode(errors="replace").decode()


def checked_text(value: object, subject: str) -> str:
    """Triton takes bytes wherever it takes a str, so models pass on what a BYTES tensor holds."""
    if not isinstance(value, (str, bytes)):
        raise TypeError(f"{subject} must be a str, not {type(value).__name__}")
    return text_of(value)
