"""A named array."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from . import _dlpack
from ._datatypes import BF16, BYTES_NUMBER, TYPE_NUMBERS, elements_as_bytes
from ._errors import TritonModelException, checked_text


class Tensor:
    __slots__ = ("_array", "_name")

    def __init__(self, name: str, array: np.ndarray) -> None:
        if type(name) is not str:
            name = checked_text(name, "a tensor's name")
        if not isinstance(array, np.ndarray):
            raise TypeError(f"tensor '{name}' must be a NumPy array, not {type(array).__name__}")
        if not name:
            raise TritonModelException("a tensor's name cannot be empty")
        if array.dtype not in TYPE_NUMBERS and array.dtype.kind not in "SU":
            array = array.astype(array.dtype.newbyteorder("="))
            if array.dtype not in TYPE_NUMBERS:
                raise TritonModelException(f"tensor '{name}' cannot have the type {array.dtype}")
        self._name = name
        self._array = np.asarray(array, order="C")

    @staticmethod
    def from_dlpack(name: str, dlpack: Any) -> Tensor:
        return Tensor(name, _dlpack.to_array(dlpack))

    def name(self) -> str:
        return self._name

    def as_numpy(self) -> np.ndarray:
        if self._array.dtype.kind == "V":
            raise TritonModelException(f"NumPy has no BF16, so read '{self._name}' with to_dlpack")
        return self._array

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def triton_dtype(self) -> int:
        return TYPE_NUMBERS.get(self._array.dtype, BYTES_NUMBER)

    def is_cpu(self) -> bool:
        return True

    def to_dlpack(self) -> Any:
        return _dlpack.to_capsule(self._array)

    def __dlpack__(self, stream: object = None, **_options: object) -> Any:
        return self.to_dlpack()

    def __dlpack_device__(self) -> tuple[int, int]:
        return _dlpack.CPU_DEVICE

    def __repr__(self) -> str:
        dtype = "bfloat16" if self._array.dtype == BF16 else self._array.dtype
        return f"<Tensor '{self._name}': {dtype} {self.shape()}>"


def received(arrays: dict[str, np.ndarray]) -> list[Tensor]:
    """The server's arrays need none of the constructor's checks."""
    tensors = []
    for name, array in arrays.items():
        tensor = Tensor.__new__(Tensor)
        tensor._name = name
        tensor._array = array
        tensors.append(tensor)
    return tensors


def array_to_send(tensor: Tensor) -> np.ndarray:
    array = tensor._array
    if array.dtype.kind not in "OSU":
        return array
    return np.array(elements_as_bytes(array), dtype=object).reshape(array.shape)


def list_of_tensors(tensors: Iterable[Tensor], argument: str) -> list[Tensor]:
    try:
        listed = list(tensors)
    except TypeError:
        raise TypeError(f"{argument} must be a list, not {type(tensors).__name__}") from None
    for tensor in listed:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{argument} must hold Tensor objects, not {type(tensor).__name__}")
    return listed


def find_tensor(tensors: list[Tensor], name: str) -> Tensor | None:
    for tensor in tensors:
        if tensor.name() == name:
            return tensor
    return None
