"""PyTorch's two exporters to ONNX."""

import logging
import warnings
from pathlib import Path
from typing import Any


def export_both_ways(
    network: Any, inputs: dict[str, Any], free_axes: dict[int, str], stem: Path
) -> list[Path]:
    """Writes STEM-traced.onnx, and STEM-dynamo.onnx with its weights in a file beside it."""
    import torch

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    ways: dict[str, dict[str, Any]] = {
        "traced": {"dynamo": False, "dynamic_axes": dict.fromkeys(inputs, free_axes)},
        "dynamo": {"dynamic_shapes": [free_axes] * len(inputs), "verbose": False},
    }
    files = [Path(f"{stem}-{way}.onnx") for way in ways]
    for file, options in zip(files, ways.values(), strict=True):
        with warnings.catch_warnings(action="ignore"):
            arguments = tuple(inputs.values())
            torch.onnx.export(network.eval(), arguments, file, input_names=list(inputs), **options)
    return files
