"""Converts a model unless the cache has it, and prints one line of JSON: its facts, or an error."""

from __future__ import annotations

import argparse
import json
import os
import re
import sys
from pathlib import Path

from cotenant_hub import kinds, packages
from cotenant_hub.cache import Facts, Shelf
from cotenant_hub.layout import read_layout
from cotenant_hub.messages import Refusal, log, summary
from cotenant_hub.sources import Repository, Source, digest, open_folder

# How long the hub may take to name a branch's commit, with a converted model at hand and without.
_SHORT_WAIT_S = 3
_LONG_WAIT_S = 20

_QUIET_LIBRARIES = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_VERBOSITY": "error",
    "TRANSFORMERS_VERBOSITY": "error",
    "TOKENIZERS_PARALLELISM": "false",
    "TQDM_MININTERVAL": "2",
    "TQDM_BAR_FORMAT": "downloading {desc}: {n_fmt}B of {total_fmt}B",
}


def _entry(shelf: Shelf, revision: str, source: Source) -> Facts:
    def fill(folder: Path) -> Facts:
        layout = read_layout(source)
        packages.require(layout.packages)
        from cotenant_hub.convert import convert

        return convert(source, layout, folder)

    return shelf.find(revision) or shelf.make(revision, fill)


def _newest(repository: Repository, shelf: Shelf, known: Facts | None) -> Facts:
    if not packages.is_installed("huggingface_hub"):
        # Without it nothing is known of the model, and one command is to install all.
        packages.require(["huggingface_hub"] if known else packages.FOR_ANY_MODEL)
    try:
        snapshot = repository.look_up(_SHORT_WAIT_S if known else _LONG_WAIT_S)
    except Refusal as refusal:
        if known or not (downloaded := repository.downloaded()):
            raise
        try:
            return _entry(shelf, downloaded.folder.name, downloaded)
        except Refusal as second:
            raise Refusal(f"{refusal}; and of what was downloaded earlier: {second}") from None
    if known and known["revision"] == snapshot.commit:
        return known
    return _entry(shelf, snapshot.commit, snapshot)


def _from_hub(repository: Repository, cache: Path) -> Facts:
    shelf = Shelf(cache, repository.name)
    known = shelf.find(shelf.recall(repository.revision))
    is_offline = re.fullmatch("1|on|yes|true", os.environ.get("HF_HUB_OFFLINE", "").lower())
    if known and (is_offline or known["revision"] == repository.revision):
        return known
    try:
        facts = _newest(repository, shelf, known)
        shelf.remember(repository.revision, facts["revision"])
        return facts
    except Exception as error:
        if not known:
            raise
        log(f"keeping revision {known['revision']} from the cache: {summary(error)}")
        return known


def _facts(address: str, cache: Path) -> Facts:
    if address.startswith("hf://"):
        facts = _from_hub(Repository(address), cache)
    else:
        source = open_folder(Path(address))
        facts = _entry(Shelf(cache, "folders"), digest(source), source)
    takes_images = facts["task"] == kinds.IMAGE_CLASSIFICATION
    packages.require(packages.FOR_IMAGES if takes_images else packages.FOR_TEXTS)
    return facts


def main() -> None:
    parser = argparse.ArgumentParser(prog="cotenant_hub", description=__doc__)
    parser.add_argument("source", nargs="?", help="hf://ORG/NAME[@REVISION], or a folder")
    parser.add_argument("--cache", type=Path, help="the folder for converted models")
    parser.add_argument("--packages", action="store_true", help="only list the missing packages")
    arguments = parser.parse_args()
    if not arguments.packages and not (arguments.source and arguments.cache):
        parser.error("a source and --cache are required")
    for name, value in _QUIET_LIBRARIES.items():
        os.environ.setdefault(name, value)

    # Whatever a library prints goes to the log.
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    try:
        line = (
            packages.survey() if arguments.packages else _facts(arguments.source, arguments.cache)
        )
    except (Refusal, OSError) as error:
        line = {"error": summary(error)}
    except Exception as error:  # A library's, or ours, over a file that is not what it should be.
        line = {"error": f"it cannot be converted: {summary(error)}"}
    print(json.dumps(line), file=answer, flush=True)
    sys.stdout.flush()
    # Unloading PyTorch takes a second, and a look-up may still be waiting for the hub.
    os._exit(1 if "error" in line else 0)


if __name__ == "__main__":
    main()
