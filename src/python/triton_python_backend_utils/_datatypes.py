"""Triton's data types as NumPy's, and the wire form of BYTES tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

# In the order of Triton's numbers for them, which start at 1.
TRITON_STRING_TO_NUMPY: dict[str, Any] = {
    "TYPE_BOOL": bool,
    "TYPE_UINT8": np.uint8,
    "TYPE_UINT16": np.uint16,
    "TYPE_UINT32": np.uint32,
    "TYPE_UINT64": np.uint64,
    "TYPE_INT8": np.int8,
    "TYPE_INT16": np.int16,
    "TYPE_INT32": np.int32,
    "TYPE_INT64": np.int64,
    "TYPE_FP16": np.float16,
    "TYPE_FP32": np.float32,
    "TYPE_FP64": np.float64,
    "TYPE_STRING": np.object_,
}

# NumPy has no such type, so this one holds the bits.
BF16 = np.dtype([("bf16", "<u2")])

_DTYPES: dict[int, Any] = dict(enumerate(map(np.dtype, TRITON_STRING_TO_NUMPY.values()), start=1))
TYPE_NUMBERS = {dtype: number for number, dtype in _DTYPES.items()} | {BF16: 14}
BYTES_NUMBER = TYPE_NUMBERS[np.dtype(object)]


def triton_string_to_numpy(triton_type_string: str) -> Any:
    return TRITON_STRING_TO_NUMPY[triton_type_string]


def triton_to_numpy_type(data_type: int) -> Any:
    return _DTYPES[data_type].type if data_type in _DTYPES else None


def numpy_to_triton_type(data_type: Any) -> int | None:
    dtype = np.dtype(data_type)
    return BYTES_NUMBER if dtype.kind == "S" else TYPE_NUMBERS.get(dtype)


def elements_as_bytes(array: np.ndarray) -> list[bytes]:
    """In C order. Whatever is not `bytes` is written as `str` writes it."""
    return [e if type(e) is bytes else str(e).encode() for e in array.ravel().tolist()]


def serialize_byte_tensor(input_tensor: np.ndarray) -> bytes | tuple[()] | None:
    """Each element after its length. The results for empty and numeric arrays are Triton's."""
    if input_tensor.size == 0:
        return ()
    if input_tensor.dtype.kind not in "OS":
        return None
    return b"".join(len(e).to_bytes(4, "little") + e for e in elements_as_bytes(input_tensor))


def deserialize_bytes_tensor(encoded_tensor: Any) -> np.ndarray:
    data = bytes(encoded_tensor)
    elements: list[bytes] = []
    end = 0
    while end < len(data):
        start = end + 4
        end = start + int.from_bytes(data[end:start], "little")
        if end > len(data):
            raise ValueError(f"element {len(elements)} of the BYTES tensor is cut short")
        elements.append(data[start:end])
    return np.array(elements, dtype=object)
