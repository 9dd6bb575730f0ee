"""The interpreter's end of the socket. worker/engines/python/wire.h has the messages' layout."""

from __future__ import annotations

import math
import socket
import struct
from array import array
from typing import Any, Union

import numpy as np

from cotenant_model.messages import Call, Refusal, Request, Response, Tensors

OPENED, REQUESTS, RESPONSES, CALLS, FINALIZE = range(0x636F74656E000001, 0x636F74656E000006)

# gRPC's status codes.
INVALID_ARGUMENT = 3
INTERNAL = 13

_PREFIX = struct.Struct("4q")
_LENGTH = struct.Struct("<I")
_ALIGNMENT = 16
_PADDINGS = [bytes(-size % _ALIGNMENT) for size in range(_ALIGNMENT)]
_SMALL = 64 << 10  # A smaller message is copied, to go in one system call.

# In the order of their numbers, from 1.
_TYPES: dict[str, Any] = {
    "TYPE_BOOL": "?",
    "TYPE_UINT8": "u1",
    "TYPE_UINT16": "u2",
    "TYPE_UINT32": "u4",
    "TYPE_UINT64": "u8",
    "TYPE_INT8": "i1",
    "TYPE_INT16": "i2",
    "TYPE_INT32": "i4",
    "TYPE_INT64": "i8",
    "TYPE_FP16": "f2",
    "TYPE_FP32": "f4",
    "TYPE_FP64": "f8",
    "TYPE_STRING": "O",
    "TYPE_BF16": [("bf16", "<u2")],  # NumPy has no such type.
}
_NUMBER_OF_NAME = {name: number for number, name in enumerate(_TYPES, 1)}
_DTYPE_OF = {number: np.dtype(code) for number, code in enumerate(_TYPES.values(), 1)}
_NUMBER_OF = {dtype: number for number, dtype in _DTYPE_OF.items()}
_BYTES = _NUMBER_OF_NAME["TYPE_STRING"]

Buffer = Union[bytes, bytearray, np.ndarray]


class Unsendable(Exception):
    """A tensor that the protocol cannot carry."""


class Writer:
    """Collects a message. Arrays are not copied, so they must not change until it is sent."""

    def __init__(self, kind: int) -> None:
        self._numbers = [kind, 0, 0, 0]
        self._texts: list[str] = []
        self._data: list[Any] = []
        self._data_bytes = 0

    def put_opened(self, config_json: str, config: dict[str, Any]) -> None:
        """Describes the configuration's tensors as the model sees them. Raises Refusal."""
        self._texts.append(config_json)
        batch = [-1] if int(config.get("max_batch_size", 0)) > 0 else []
        for role in ("input", "output"):
            tensors = config.get(role, [])
            self._numbers.append(len(tensors))
            for tensor in tensors:
                name, data_type = tensor["name"], tensor.get("data_type")
                if data_type in (None, "TYPE_INVALID"):
                    raise Refusal(f"{role} '{name}' needs a data type in its configuration")
                if data_type not in _NUMBER_OF_NAME:
                    raise Refusal(f"{role} '{name}' cannot have the data_type {data_type}")
                reshape = tensor.get("reshape")
                dims = tensor.get("dims", []) if reshape is None else reshape.get("shape", [])
                shape = batch + [int(length) for length in dims]
                self._texts.append(name)
                self._numbers += [_NUMBER_OF_NAME[data_type], len(shape), *shape]
                self._numbers.append(bool(tensor.get("optional")))

    def put_responses(self, responses: list[Response]) -> None:
        self._numbers.append(len(responses))
        for response in responses:
            try:
                outputs = _encoded(response.outputs)
            except Unsendable as error:
                response, outputs = Response({}, INTERNAL, f"output {error}"), []
            self._numbers.append(response.code)
            self._texts += (response.error, response.parameters)
            self._put_tensors(outputs)

    def put_calls(self, calls: list[Call]) -> None:
        """Raises Unsendable."""
        self._numbers.append(len(calls))
        for call in calls:
            request = call.request
            self._texts += (call.model, request.id, request.parameters, *request.outputs)
            timeout_us = min(max(call.timeout_us, 0), 2**63 - 1)
            self._numbers += (call.version, timeout_us, call.asks_readiness, len(request.outputs))
            self._put_tensors(_encoded(request.inputs))

    def _put_tensors(self, tensors: list[_Encoded]) -> None:
        self._numbers.append(len(tensors))
        for name, number, shape, data, size in tensors:
            self._texts.append(name)
            self._numbers += (number, len(shape), *shape, size)
            if size > 0:
                padding = _PADDINGS[size % _ALIGNMENT]
                self._data += (data, padding)
                self._data_bytes += size + len(padding)

    def finish(self) -> list[Any]:
        """The buffers to send, in order."""
        joined = "\0".join(self._texts)
        if joined.count("\0") >= len(self._texts):
            joined = "\0".join(text.replace("\0", "\\0") for text in self._texts)
        texts = joined.encode("utf-8", "backslashreplace") + b"\0"
        numbers = self._numbers
        head = 8 * len(numbers) + len(texts)
        padding = _PADDINGS[head % _ALIGNMENT]
        numbers[1:4] = len(numbers) - 4, len(texts), head + len(padding) + self._data_bytes
        parts = [array("q", numbers), texts, padding, *self._data]
        return [b"".join(parts)] if numbers[3] <= _SMALL else parts


# A tensor's name, type, shape, data and bytes.
_Encoded = tuple[str, int, tuple[int, ...], Buffer, int]


def _encoded(tensors: Tensors) -> list[_Encoded]:
    encoded: list[_Encoded] = []
    for name, values in tensors.items():
        number = _NUMBER_OF.get(values.dtype)
        if number == _BYTES or (number is None and values.dtype.kind in "SU"):
            data = _joined(name, values)
            encoded.append((name, _BYTES, values.shape, data, len(data)))
        elif number is not None:
            dense = values if values.flags.c_contiguous else np.ascontiguousarray(values)
            encoded.append((name, number, values.shape, dense, values.nbytes))
        else:
            raise Unsendable(f"'{name}' has the type {values.dtype}, which the protocol lacks")
    return encoded


def _joined(name: str, values: np.ndarray) -> bytes:
    parts = []
    try:
        for value in values.ravel().tolist():
            data = value if isinstance(value, bytes) else str(value).encode()
            parts += [_LENGTH.pack(len(data)), data]
    except (UnicodeError, struct.error) as error:
        raise Unsendable(f"'{name}' has an element that cannot be sent: {error}") from None
    return b"".join(parts)


class Reader:
    """A message that has been received. Its arrays are writable, and lie in its buffer."""

    def __init__(self, buffer: Any) -> None:
        self.kind, count, text_bytes, _ = _PREFIX.unpack_from(buffer)
        self._buffer = buffer
        self._view = view = memoryview(buffer)
        start = _PREFIX.size + 8 * count
        end = start + text_bytes
        self._number = iter(view[_PREFIX.size : start].cast("q").tolist()).__next__
        self._text = iter(str(view[start:end], "utf-8", "replace").split("\0")).__next__
        self._offset = end + -end % _ALIGNMENT

    def take_requests(self) -> tuple[list[Request], dict[int, Response]]:
        """Returns the requests that NumPy can hold, and by position the responses to any others."""
        number, text = self._number, self._text
        requests = []
        refusals = {}
        for position in range(number()):
            request_id, parameters = text(), text()
            outputs = [text() for _ in range(number())]
            inputs, problem = self._take_tensors()
            if problem:
                refusals[position] = Response({}, INVALID_ARGUMENT, f"input {problem}")
            else:
                requests.append(Request(inputs, outputs, request_id, parameters))
        return requests, refusals

    def take_responses(self) -> list[Response]:
        responses = []
        for _ in range(self._number()):
            code, error, parameters = self._number(), self._text(), self._text()
            outputs, problem = self._take_tensors()
            if problem:
                outputs, code, error = {}, INTERNAL, f"output {problem}"
            responses.append(Response(outputs, code, error, parameters or "{}"))
        return responses

    def _take_tensors(self) -> tuple[Tensors, str]:
        """Returns them, and what is wrong with any that NumPy cannot hold."""
        number = self._number
        tensors: Tensors = {}
        problem = ""
        for _ in range(number()):
            name, data_type = self._text(), number()
            shape = [number() for _ in range(number())]
            size, offset = number(), self._offset
            self._offset += size + -size % _ALIGNMENT
            try:
                if data_type == _BYTES:
                    tensors[name] = _split(bytes(self._view[offset : offset + size]), shape)
                else:
                    tensors[name] = np.ndarray(shape, _DTYPE_OF[data_type], self._buffer, offset)
            except ValueError as error:
                problem = f"'{name}' does not fit in an array: {error}"
        return tensors, problem


def _split(data: bytes, shape: list[int]) -> np.ndarray:
    values = np.empty(math.prod(shape), object)
    length_at = _LENGTH.unpack_from
    end = 0
    for index in range(values.size):
        start = end + _LENGTH.size
        end = start + length_at(data, end)[0]
        values[index] = data[start:end]
    return values.reshape(shape)


class Channel:
    """For one thread at a time. Once the worker has gone, it raises ConnectionError."""

    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.settimeout(None)
        self._first = memoryview(bytearray(_SMALL))

    def close(self) -> None:
        self._socket.close()

    def send(self, parts: list[Any]) -> None:
        for part in parts:
            self._socket.sendall(part)

    def receive(self) -> Reader:
        """The two ends take turns, so no read goes beyond one message."""
        got = self._read(self._first, 0, _PREFIX.size)
        size = _PREFIX.unpack_from(self._first)[3]
        if got == size:
            return Reader(bytearray(self._first[:size]))
        buffer = np.empty(size, np.uint8)
        buffer.data[:got] = self._first[:got]
        self._read(buffer.data, got, size, socket.MSG_WAITALL)
        return Reader(buffer)

    def _read(self, space: memoryview, got: int, least: int, flags: int = 0) -> int:
        while got < least:
            count = self._socket.recv_into(space[got:], 0, flags)
            if count == 0:
                raise ConnectionResetError("the worker has gone")
            got += count
        return got
