"""Writes to the server's log."""

from __future__ import annotations

import sys
from enum import Enum

from . import _host
from ._errors import text_of


class Logger:
    class LogLevel(Enum):
        INFO = 0
        WARNING = 1
        ERROR = 2
        VERBOSE = 3

    INFO = LogLevel.INFO
    WARNING = LogLevel.WARNING
    ERROR = LogLevel.ERROR
    VERBOSE = LogLevel.VERBOSE

    @staticmethod
    def log(message: object, level: LogLevel = LogLevel.INFO) -> None:
        if _host.server is None:  # In a process that the model has started.
            print(text_of(message), file=sys.stderr)
        else:
            _host.server.log(Logger.LogLevel(level).name.lower(), text_of(message))

    @staticmethod
    def log_info(message: object) -> None:
        Logger.log(message, Logger.INFO)

    @staticmethod
    def log_warn(message: object) -> None:
        Logger.log(message, Logger.WARNING)

    @staticmethod
    def log_error(message: object) -> None:
        Logger.log(message, Logger.ERROR)

    @staticmethod
    def log_verbose(message: object) -> None:
        Logger.log(message, Logger.VERBOSE)
