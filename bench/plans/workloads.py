"""The models of each section, with their SLOs and the requests that they are sent."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.peers import workloads as peers
from bench.peers.mixed import SHARES
from harness import models, sentences
from harness.models import Inputs


class OutOfReachError(Exception):
    """A pretrained model cannot be had."""


@dataclass(frozen=True)
class Served:
    name: str
    path: Path
    samples: list[Inputs]
    slo_ms: float | None
    share: float = 1  # Of all requests.

    def input_data(self, folder: Path) -> Path:
        return folder / f"{self.name}.json"


def configuration(served: Sequence[Served], rate: float, folder: Path) -> dict[str, Any]:
    """What a user would write: every other key keeps its default."""
    entries = [
        {"name": model.name, "path": model.path, "sample_inputs": model.input_data(folder)}
        | ({"slo_ms": model.slo_ms, "rate": model.share * rate} if model.slo_ms else {})
        for model in served
    ]
    cores = sorted(os.sched_getaffinity(0))[:2]
    return {"devices": [{"kind": "cpu", "cores": cores}], "models": entries}


def minilm() -> Path:
    model = models.obtain()[1]
    if model.name != "minilm":
        raise OutOfReachError("this needs MiniLM")
    return model.path


def fixed() -> list[Served]:
    """One image of one size a request."""
    model = models.obtain(models.Sizes(image_side=128, tokens=32))[0]
    return [Served(model.name, model.path, model.samples, 100)]


def varying() -> list[Served]:
    """One sentence a request, at its own length."""
    return [Served("minilm", minilm(), sentences.tokenised(), 50)]


def reranking() -> list[Served]:
    """A query and 2 to 16 passages a request."""
    try:
        path = models.reranker()
    except OSError as error:
        raise OutOfReachError(f"this needs the reranker from Hugging Face: {error}") from error
    return [Served("reranker", path, sentences.to_rerank(path, 60, 2, 16), 750)]


def three() -> list[Served]:
    """Those of `./dev bench peers mixed`."""
    return [
        Served(model.name, model.path, model.samples, slo_ms, share)
        for model, slo_ms, share in zip(peers.mixed(), peers.MIXED_SLOS_MS, SHARES, strict=True)
    ]
