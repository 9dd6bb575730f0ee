"""Hub models for tests and benchmarks, which share one cache so that each is converted once."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness.models import FOLDER
from harness.product import ROOT

CACHE = FOLDER / "hub"

EMBEDDER = "hf://sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "hf://cross-encoder/ms-marco-MiniLM-L6-v2"
TEXT_CLASSIFIER = "hf://distilbert/distilbert-base-uncased-finetuned-sst-2-english"
IMAGE_CLASSIFIER = "hf://timm/resnet18.a1_in1k"


def share_conversions(cotenant_cache: Path) -> None:
    """Makes servers whose $COTENANT_CACHE is that folder keep their hub models in CACHE."""
    CACHE.mkdir(parents=True, exist_ok=True)
    cotenant_cache.mkdir(parents=True, exist_ok=True)
    if not (cotenant_cache / "hub").exists():
        (cotenant_cache / "hub").symlink_to(CACHE)


def convert(
    source: object, cache: Path = CACHE, env: Mapping[str, str] | None = None
) -> dict[str, Any]:
    """Runs the converter as a server does, with `env` added, and returns its answer."""
    result = subprocess.run(
        [sys.executable, "-m", "cotenant_hub", str(source), "--cache", str(cache)],
        env={**os.environ, "PYTHONPATH": str(ROOT / "src/python"), **(env or {})},
        stdout=subprocess.PIPE,
    )
    return json.loads(result.stdout)
