"""Decides which revision of a model is served, and has it converted unless the cache holds it."""

from __future__ import annotations

import os
import re
from pathlib import Path

from cotenant_hub import kinds, packages
from cotenant_hub.cache import Facts, Shelf
from cotenant_hub.layout import Layout, read_layout
from cotenant_hub.messages import Refusal, log, summary
from cotenant_hub.sources import Repository, Source, digest, open_folder

# How long the hub may take to name a branch's commit, with a converted model at hand and without.
SHORT_WAIT_S = 3
LONG_WAIT_S = 20


def _convert(source: Source, layout: Layout, folder: Path) -> Facts:
    packages.require(layout.packages)
    from cotenant_hub.convert import convert

    return convert(source, layout, folder)


def _from_folder(source: Source, shelf: Shelf) -> Facts:
    layout = read_layout(source)
    names = {*source.fetched, *layout.files}
    revision = digest(source, names)

    def fill(folder: Path) -> Facts:
        facts = _convert(source, layout, folder)
        if digest(source, names) != revision:
            raise Refusal("its files changed while it was being converted; try again")
        return facts

    return shelf.find(revision) or shelf.make(revision, fill)


def _newest(repository: Repository, shelf: Shelf, known: Facts | None) -> Facts:
    if not packages.is_installed("huggingface_hub"):
        # Without it nothing is known of the model, and one command is to install all.
        packages.require(["huggingface_hub"] if known else packages.PACKAGES)
    try:
        snapshot = repository.look_up(SHORT_WAIT_S if known else LONG_WAIT_S)
    except Refusal as refusal:
        if known or not (downloaded := repository.downloaded()):
            raise
        # That may be only a part of the commit, so it is not filed under the commit's name.
        try:
            return _from_folder(downloaded, shelf)
        except Refusal as second:
            raise Refusal(f"{refusal}; and of what was downloaded earlier: {second}") from None
    if known and known["revision"] == snapshot.commit:
        return known
    return shelf.find(snapshot.commit) or shelf.make(
        snapshot.commit, lambda folder: _convert(snapshot, read_layout(snapshot), folder)
    )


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


def obtain(address: str, cache: Path) -> Facts:
    """`address` is hf://ORG/NAME[@REVISION], or a folder."""
    if address.startswith("hf://"):
        facts = _from_hub(Repository(address), cache)
    else:
        facts = _from_folder(open_folder(Path(address)), Shelf(cache, "folders"))
    takes_images = facts["task"] == kinds.IMAGE_CLASSIFICATION
    packages.require(packages.FOR_IMAGES if takes_images else packages.FOR_TEXTS)
    return facts
