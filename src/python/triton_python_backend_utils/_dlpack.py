"""Arrays to and from DLPack, with the types and devices that NumPy's own functions refuse."""

from __future__ import annotations

import ctypes
import sys
from typing import Any

import numpy as np

from ._datatypes import BF16
from ._errors import TritonModelException

CPU_DEVICE = (1, 0)
_HOST_DEVICE_TYPES = (1, 3)  # kDLCPU and kDLCUDAHost.

# These pass through NumPy as unsigned integers. The codes are DLDataTypeCode's.
_UNSIGNED_CODE = 1
_CODES = {BF16: 4, np.dtype(bool): 6}
_DTYPES = {code: dtype for dtype, code in _CODES.items()}


class _Header(ctypes.Structure):
    """The start of a DLTensor."""

    _fields_ = [
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
    ]


_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _header_of(capsule: object) -> _Header:
    try:
        return _Header.from_address(_pointer_in(capsule, b"dltensor"))
    except ValueError:
        raise TritonModelException(
            "from_dlpack takes an unused DLPack capsule, or an object that has __dlpack__"
        ) from None


class _Producer:
    """A capsule in the form that `np.from_dlpack` takes."""

    def __init__(self, capsule: object) -> None:
        self._capsule = capsule

    def __dlpack__(self, **_options: object) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return CPU_DEVICE


def to_capsule(array: np.ndarray) -> Any:
    if array.dtype.kind in "OSU":
        raise TritonModelException("DLPack cannot hold a BYTES tensor")
    if not array.flags.writeable:  # A capsule has no way to say so.
        array = array.copy()
    if array.dtype not in _CODES:
        return array.__dlpack__()
    capsule = array.view(f"u{array.itemsize}").__dlpack__()
    _header_of(capsule).type_code = _CODES[array.dtype]
    return capsule


def _copy_to_host(capsule: object) -> Any:
    """Uses the library that the model made the tensor with."""
    if "torch" in sys.modules:
        return sys.modules["torch"].from_dlpack(capsule).cpu()
    if "cupy" in sys.modules:
        return sys.modules["cupy"].from_dlpack(capsule).get()
    raise TritonModelException("from_dlpack needs PyTorch or CuPy to read a tensor on a GPU")


def to_array(source: Any) -> np.ndarray:
    """Shares the memory of a capsule or a tensor, if that is on the host."""
    if isinstance(source, np.ndarray):
        return source
    capsule = source.__dlpack__() if hasattr(source, "__dlpack__") else source
    header = _header_of(capsule)
    if header.device_type not in _HOST_DEVICE_TYPES:
        return to_array(_copy_to_host(capsule))
    dtype = _DTYPES.get(header.type_code)
    if dtype is None:
        return np.from_dlpack(_Producer(capsule))
    header.type_code = _UNSIGNED_CODE
    return np.from_dlpack(_Producer(capsule)).view(dtype)
