"""Converted models on disk. An entry appears whole or not at all, and never changes."""

from __future__ import annotations

import fcntl
import json
import os
import shutil
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import quote

from cotenant_hub.messages import log

# Raise it with any change to what an entry holds.
FORMAT = 1

Facts = dict[str, Any]


def _checksums(folder: Path) -> dict[str, int]:
    sums = {}
    for path in folder.iterdir():
        if path.is_file() and path.name != "checksums.json":
            sums[path.name] = 0
            with path.open("rb") as file:
                while block := file.read(1 << 20):
                    sums[path.name] = zlib.crc32(block, sums[path.name])
    return sums


class Shelf:
    """The entries of one repository, by revision. Reading them needs no right to write."""

    def __init__(self, cache: Path, name: str) -> None:
        self._folder = cache.absolute() / f"format-{FORMAT}" / name.replace("/", "--")

    def find(self, revision: str) -> Facts | None:
        """None if the entry is absent or damaged."""
        entry = self._folder / revision
        try:
            if json.loads((entry / "checksums.json").read_bytes()) != _checksums(entry):
                return None
            return {**json.loads((entry / "hub.json").read_bytes()), "folder": str(entry)}
        except (OSError, ValueError):
            return None

    def make(self, revision: str, convert: Callable[[Path], Facts]) -> Facts:
        """Has `convert` fill an empty folder, unless another process makes the entry first."""
        entry = self._folder / revision
        draft = self._folder / f"{revision}.part"
        self._folder.mkdir(parents=True, exist_ok=True)
        with (self._folder / f"{revision}.lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                log("waiting for another process, which is converting the same model")
                fcntl.flock(lock, fcntl.LOCK_EX)
            if found := self.find(revision):
                return found
            if entry.exists():
                log(f"{entry} is damaged, and will be made again")
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            try:
                facts = {"folder": str(entry), "revision": revision, **convert(draft)}
                (draft / "hub.json").write_text(json.dumps(facts) + "\n")
                (draft / "checksums.json").write_text(json.dumps(_checksums(draft)))
                shutil.rmtree(entry, ignore_errors=True)
                draft.rename(entry)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
        return facts

    def _reference(self, name: str) -> Path:
        return self._folder / f"{quote(name, safe='')}.ref"

    def recall(self, name: str) -> str:
        """The revision that was last converted for a branch or tag. Without one it is `name`."""
        try:
            return self._reference(name).read_text(errors="replace") or name
        except OSError:
            return name

    def remember(self, name: str, revision: str) -> None:
        if self.recall(name) != revision:
            draft = self._folder / f"{os.getpid()}.ref.part"
            draft.write_text(revision)
            draft.replace(self._reference(name))
