"""Keeps a model apart from changes to its folder, and the server from the model's own changes."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from types import CodeType
from typing import Any

from cotenant_model.messages import Opening

MOST_NOTED_PATHS = 100_000

# The audit events that write, each with the position of its path.
WRITING_EVENTS = {
    "open": 0,
    "os.link": 1,
    "os.mkdir": 0,
    "os.remove": 0,
    "os.rename": 1,
    "os.symlink": 1,
    "sqlite3.connect": 0,
}


def install(opening: Opening) -> dict[str, bytes]:
    """Call it before the model is imported. Returns the copied modules' texts, by path."""
    copies = {}
    for line in opening.context.get("modules", "").splitlines():
        path, text = map(bytes.fromhex, line.split(" "))
        copies[os.path.abspath(os.fsdecode(path))] = text
    if copies:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), CopyFinder(copies))
    if "written" in opening.context:
        folders = (opening.context["model_repository"], os.path.dirname(opening.source))
        sys.addaudithook(WriteJournal(opening.context["written"], folders).observe)
    return copies


class CopyLoader(SourceFileLoader):
    """Runs the server's copy of a module under the original's path, and caches no bytecode."""

    def __init__(self, name: str, path: str, text: bytes) -> None:
        super().__init__(name, path)
        self._text = text

    def get_data(self, path: str) -> bytes:
        return self._text if path == self.path else super().get_data(path)

    def get_code(self, fullname: str) -> CodeType:
        return compile(self._text, self.path, "exec", dont_inherit=True)


class CopyFinder:
    """Finds the modules that were beside the model when it was loaded, whatever is there now."""

    def __init__(self, copies: dict[str, bytes]) -> None:
        self._copies = copies
        self._names = {part.removesuffix(".py") for path in copies for part in path.split(os.sep)}

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        last = name.rpartition(".")[2]
        if last not in self._names:
            return None
        for folder in sys.path if path is None else path:
            base = os.path.abspath(os.path.join(folder, last))
            for file in (os.path.join(base, "__init__.py"), base + ".py"):
                if file in self._copies:
                    loader = CopyLoader(name, file, self._copies[file])
                    return spec_from_file_location(name, file, loader=loader)
            earlier = PathFinder.find_spec(name, [folder])
            if earlier is not None and earlier.origin is not None:
                return None
        return None


class WriteJournal:
    """Tells the server what the model writes in its folders, which is no change of the model."""

    def __init__(self, journal: str, folders: Sequence[str]) -> None:
        self._journal = journal
        self._folders = tuple(os.path.join(os.path.realpath(folder), "") for folder in folders)
        self._noted: set[str] = set()

    def observe(self, event: str, arguments: tuple[Any, ...]) -> None:
        position = WRITING_EVENTS.get(event)
        if position is None or (event == "open" and not arguments[2] & os.O_ACCMODE):
            return
        with suppress(OSError, TypeError, ValueError):  # The call itself reports a bad path.
            given = os.fsdecode(arguments[position])
            if given == self._journal or os.path.isdir(given):
                return
            path = os.path.realpath(given)
            if path.startswith(self._folders):
                self._note(path)
                if event == "sqlite3.connect":
                    for ending in ("-journal", "-wal", "-shm"):
                        self._note(path + ending)

    def _note(self, path: str) -> None:
        if path in self._noted or len(self._noted) >= MOST_NOTED_PATHS:
            return
        self._noted.add(path)
        with open(self._journal, "ab", buffering=0) as journal:
            journal.write(os.fsencode(path) + b"\0")
