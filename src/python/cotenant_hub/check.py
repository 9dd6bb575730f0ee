"""Tries a converted graph against the original, or against itself where there is none."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from cotenant_hub.graph import FLOAT, INT64, Graph
from cotenant_hub.heads import Head
from cotenant_hub.messages import Refusal

Tensors = dict[str, np.ndarray]

_TOLERANCE = 2e-3  # Of a probability, or else of the largest value.


def open_session(model: Path | bytes) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    # By itself it would start a thread for each core of the host, and pin it there.
    options.intra_op_num_threads = min(8, len(os.sched_getaffinity(0)))
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    source = model if isinstance(model, bytes) else str(model)
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def _answers(session: Any, inputs: Tensors) -> np.ndarray:
    names = [output.name for output in session.get_outputs()]
    name = next(name for name in ("embedding", "scores", "score") if name in names)
    return session.run([name], inputs)[0]


def through_head(head: Head, rows: list[Tensors], results: list[np.ndarray]) -> np.ndarray:
    """The answers that follow from the original's result for each row."""
    g = Graph()
    g.input("attention_mask", INT64, ["batch", "length"])
    width = results[0].shape[-1]
    shape: list[Any] = ["batch", "length", width] if head.layout.pooling else ["batch", width]
    head.add_to(g, g.input("result", FLOAT, shape), width)
    session = open_session(g.serialize())
    no_mask = np.ones((1, 1), np.int64)
    return np.concatenate(
        [
            _answers(
                session, {"result": result, "attention_mask": row.get("attention_mask", no_mask)}
            )
            for row, result in zip(rows, results)
        ]
    )


def check(
    path: Path,
    rows: list[Tensors],
    join: Callable[[list[Tensors]], Tensors],
    expected: np.ndarray | None,
    are_probabilities: bool,
) -> float:
    """Runs each row alone, and all but the last together. Returns the largest difference."""
    session = open_session(path)
    alone = np.concatenate([_answers(session, row) for row in rows])
    joined = _answers(session, join(rows[:-1]))
    wanted = alone if expected is None else expected
    scale = wanted + 1e-4 if are_probabilities else max(np.abs(wanted).max(), 0.05)
    allowed = np.broadcast_to(_TOLERANCE * scale, wanted.shape)
    largest = 0.0
    for found, how in ((alone, "alone"), (joined, "in a batch")):
        differences = np.abs(found - wanted[: len(found)])
        if not (differences <= allowed[: len(found)]).all():
            other = "the original's" if expected is not None else "its own for each row alone"
            raise Refusal(f"its answers {how} differ from {other} by {differences.max():.2g}")
        largest = max(largest, float(differences.max()))
    return largest
