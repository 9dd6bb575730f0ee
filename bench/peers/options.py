"""What the command line chose."""

import argparse
import os
from dataclasses import dataclass
from pathlib import Path

from harness.product import COTENANT

OURS = "cotenant"
NATIVE_TRITON = "Triton (native back end)"
PYTHON_TRITON = "Triton (Python back end)"
MLSERVER = "MLServer"
ONNX_BACKEND = Path("onnxruntime/libtriton_onnxruntime.so")  # Within Triton's back end folder.


def path_at(given: str) -> Path:
    return Path(os.environ.get("CALLER_DIR", "."), given).resolve()


def program_at(given: str) -> Path:
    program = path_at(given)
    if not (os.path.isfile(program) and os.access(program, os.X_OK)):
        raise argparse.ArgumentTypeError(f"{program} is not a program")
    return program


@dataclass(frozen=True)
class Options:
    rounds: int
    tune: bool = False
    servers: frozenset[str] = frozenset([OURS])
    triton_backends: Path | None = None
    program: Path = COTENANT
    rates: tuple[float, ...] = ()  # For the three models, in place of a search.
    seconds: float | None = None  # Of each trial of the three models.
