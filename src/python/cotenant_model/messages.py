"""What passes between a worker and its model. The fields are as in worker/engines/plugin.h."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:  # NumPy may be only in the model's packed environment.
    import numpy as np

# By name. A BYTES tensor is an array of `bytes` objects, and a BF16 one has the type
# [("bf16", "<u2")]. Arrays are the receiver's to keep.
Tensors = dict[str, "np.ndarray"]


@dataclass
class Opening:
    code_path: str  # The server's private copy of the model's file.
    source: str  # The original, which the model sees as `__file__`.
    context: dict[str, str]  # As in ModelFile::context.
    on_gpu: bool


@dataclass
class Request:
    inputs: Tensors
    outputs: list[str]
    id: str = ""
    parameters: str = "{}"


@dataclass
class Response:
    outputs: Tensors
    code: int = 0  # gRPC's status code.
    error: str = ""
    parameters: str = "{}"


@dataclass
class Call:
    model: str
    request: Request
    version: int = -1
    timeout_us: int = 0
    asks_readiness: bool = False


class Server(Protocol):
    def log(self, level: str, text: str) -> None:
        """For any thread. The level is error, warning, info or verbose."""

    def call(self, calls: list[Call]) -> list[Response]:
        """For any thread, while a batch runs. Makes the calls at once, and waits for them all."""


class Refusal(Exception):
    """The model cannot be served. The message is for its owner."""
