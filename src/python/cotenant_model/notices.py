"""What an interpreter tells its worker out of turn, as worker/engines/python/process.cpp reads it.

Each notice is one packet, so any thread or forked child may send one.
"""

import contextlib
import os

from cotenant_model import descriptors

STARTED = b"p"  # With the interpreter's process id.
REFUSED = b"r"  # With the reason. The interpreter then exits.
ENDED = b"x"  # From the keeper, with the interpreter's status as wait() gives it.
_LEVELS = {"error": b"e", "warning": b"w", "info": b"i"}

_LONGEST = 16000


def send(kind: bytes, text: str) -> None:
    data = text.encode(errors="backslashreplace")
    with contextlib.suppress(OSError):  # The worker has gone.
        for start in range(0, len(data), _LONGEST):
            os.write(descriptors.NOTICES, kind + data[start : start + _LONGEST])
            if kind == REFUSED:
                break


def log(level: str, text: str) -> None:
    """The server's log has no verbose level, so such lines are dropped."""
    if level in _LEVELS:
        send(_LEVELS[level], text)
