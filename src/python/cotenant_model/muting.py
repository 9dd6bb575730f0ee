"""What a model says of made-up inputs would only alarm its owner, so it is not logged."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from cotenant_model.messages import Call, Response, Server


class MutableServer:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._is_muted = False

    def log(self, level: str, text: str) -> None:
        if not self._is_muted:
            self._server.log(level, text)

    def call(self, calls: list[Call]) -> list[Response]:
        return self._server.call(calls)

    @contextmanager
    def muted(self) -> Iterator[None]:
        """Mutes standard output and standard error too."""
        kept = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
        with open(os.devnull, "wb") as nowhere:
            _redirect(dict.fromkeys(kept, nowhere.fileno()))
        self._is_muted = True
        try:
            yield
        finally:
            self._is_muted = False
            _redirect(kept)
            for copy in kept.values():
                os.close(copy)


def _redirect(targets: dict[int, int]) -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    for descriptor, target in targets.items():
        os.dup2(target, descriptor)
