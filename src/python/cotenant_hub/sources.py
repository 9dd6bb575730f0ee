"""A model's files, in a folder or on the hub."""

from __future__ import annotations

import hashlib
import io
import json
import os
import re
import sys
import threading
from collections.abc import Iterable
from concurrent.futures import Future
from concurrent.futures import TimeoutError as FutureTimeout
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any

from cotenant_hub.kinds import architecture_of
from cotenant_hub.messages import Refusal, summary


class Source:
    """A folder of files, which are named by their paths in it."""

    def __init__(self, folder: Path, names: Iterable[str]) -> None:
        self._folder = folder
        self.names = frozenset(names)
        self.fetched: dict[str, Path] = {}

    def fetch(self, name: str) -> Path:
        if name not in self.fetched:
            self.fetched[name] = self._locate(name)
        return self.fetched[name]

    def _locate(self, name: str) -> Path:
        return self._folder / name

    def read_json(self, name: str, kind: type = dict) -> Any:
        """A file that is absent reads as empty."""
        if name not in self.names:
            return kind()
        try:
            value = json.loads(self.fetch(name).read_bytes())
        except ValueError as error:
            raise Refusal(f"{name} is not valid JSON: {error}") from None
        if not isinstance(value, kind):
            raise Refusal(f"{name} must hold a JSON {'object' if kind is dict else 'array'}")
        return value


def open_folder(folder: Path) -> Source:
    if not folder.is_dir():
        raise Refusal("there is no such folder; a model on the hub is written hf://ORG/NAME")
    paths = [*folder.glob("*"), *folder.glob("*/*")]
    return Source(folder, (str(path.relative_to(folder)) for path in paths if path.is_file()))


def digest(source: Source, names: Iterable[str]) -> str:
    """A folder's revision, which changes with any of the files named."""
    whole = hashlib.sha256()
    for name in sorted(names):
        path = source.fetch(name)
        whole.update(os.fsencode(f"{name}\0{path.stat().st_size}\0"))
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                whole.update(block)
    return whole.hexdigest()[:40]


class Repository:
    """hf://ORG/NAME[@REVISION]"""

    def __init__(self, address: str) -> None:
        found = re.fullmatch(r"hf://((?:\w[\w.-]*/)?\w[\w.-]*)/?(?:@(\w\S*))?", address, re.ASCII)
        if not found:
            raise Refusal("a model on the hub is written hf://ORG/NAME or hf://ORG/NAME@REVISION")
        self.name: str = found[1]
        self.revision: str = found[2] or "main"

    def look_up(self, timeout_s: float) -> Snapshot:
        """Asks the hub once. The deadline also covers a name server that does not answer."""
        import huggingface_hub

        answer: Future[Any] = Future()
        ask_hub = huggingface_hub.HfApi().model_info

        def ask() -> None:
            try:
                answer.set_result(ask_hub(self.name, revision=self.revision, timeout=timeout_s))
            except Exception as error:
                answer.set_exception(error)

        threading.Thread(target=ask, daemon=True).start()
        try:
            info = answer.result(timeout_s)
        except FutureTimeout:
            raise Refusal(f"the hub did not answer within {timeout_s} s") from None
        except Exception as error:
            raise self.explain(error) from None
        return Snapshot(self, info.sha, (file.rfilename for file in info.siblings))

    def downloaded(self) -> Source | None:
        """What huggingface_hub's own cache has of it, if that shows how the model is used."""
        import huggingface_hub

        for name in ("config.json", "modules.json"):
            path = huggingface_hub.try_to_load_from_cache(self.name, name, revision=self.revision)
            if isinstance(path, str):
                source = open_folder(Path(path).parent)
                # AutoModel downloads an embedder without the files that state its pooling.
                is_bare = architecture_of(source.read_json("config.json")).endswith("Model")
                if not is_bare or source.names & {"modules.json", "README.md"}:
                    return source
        return None

    def explain(self, error: Exception) -> Refusal:
        from huggingface_hub import constants, errors

        status = getattr(getattr(error, "response", None), "status_code", None)
        if isinstance(error, errors.OfflineModeIsEnabled):
            return Refusal("it has not been downloaded yet, and HF_HUB_OFFLINE is set")
        if isinstance(error, errors.GatedRepoError):
            return Refusal(
                f"the repository is gated; accept its terms at {constants.ENDPOINT}/{self.name}, "
                "and set HF_TOKEN to a token of that account"
            )
        if isinstance(error, errors.RevisionNotFoundError):
            return Refusal(f"the repository has no revision '{self.revision}'")
        if status in (401, 403, 404) or isinstance(error, errors.HFValidationError):
            what = "repository" if self.revision == "main" else "repository or revision"
            return Refusal(
                f"the {what} was not found on the hub; check its name, and set HF_TOKEN if it is "
                "private" + (f" (HTTP {status})" if status else "")
            )
        if status:
            return Refusal(f"the hub answered with HTTP {status}; try again later")
        if isinstance(error, OSError) and error.filename:
            return Refusal(f"cannot write {error.filename}: {error.strerror}; set HF_HOME")
        return Refusal(f"cannot download from {constants.ENDPOINT} ({summary(error)})")


class Snapshot(Source):
    """One commit of a repository. A file is downloaded when it is first asked for."""

    def __init__(self, repository: Repository, commit: str, names: Iterable[str]) -> None:
        if not re.fullmatch(r"[0-9a-f]{40}", commit or ""):
            raise Refusal("the hub's answer names no commit")
        super().__init__(Path(), (name for name in names if ".." not in name.split("/")))
        self.commit = commit
        self._repository = repository

    def _locate(self, name: str) -> Path:
        import huggingface_hub

        repository = self._repository
        is_large = re.search(r"\.(safetensors|onnx.*)$", name)
        huggingface_hub.utils.enable_progress_bars()  # transformers turns them off with its own.
        try:
            # Asking by the branch's name lets huggingface_hub's cache answer for it offline.
            with redirect_stderr(_ProgressLines() if is_large else sys.stderr):
                path = huggingface_hub.hf_hub_download(
                    repository.name, name, revision=repository.revision
                )
        except Exception as error:
            raise repository.explain(error) from None
        if self.commit not in Path(path).parts:
            raise Refusal("the repository changed while it was being downloaded; try again")
        return Path(path)


class _ProgressLines(io.TextIOBase):
    """Passes for a terminal, which huggingface_hub needs to show progress, and writes lines."""

    def __init__(self) -> None:
        self._stream = sys.stderr
        self._last = ""

    def isatty(self) -> bool:
        return True

    def write(self, text: str) -> int:
        line = text.strip()
        if line and line != self._last:
            self._last = line
            print(line, file=self._stream, flush=True)
        return len(text)
