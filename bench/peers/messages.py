"""Requests as bytes for the load generator, and the tensor in a reply."""

import json
from collections.abc import Iterator

import numpy as np

from harness.models import Model
from harness.product import datatype_of

HEALTH = b"GET /v2/health/live HTTP/1.1\r\nHost: localhost\r\n\r\n"


def http_request(model: Model, binary: bool) -> bytes:
    inputs = model.samples[0]
    described = [
        {"name": name, "shape": tensor.shape, "datatype": datatype_of(tensor)}
        | (
            {"parameters": {"binary_data_size": tensor.nbytes}}
            if binary
            else {"data": tensor.ravel().tolist()}
        )
        for name, tensor in inputs.items()
    ]
    parameters = {"parameters": {"binary_data_output": True}} if binary else {}
    body = json.dumps({"inputs": described, **parameters}, separators=(",", ":")).encode()
    form = "Content-Type: application/json"
    if binary:
        form = f"Inference-Header-Content-Length: {len(body)}"
        body += b"".join(tensor.tobytes() for tensor in inputs.values())
    head = f"POST /v2/models/{model.name}/infer HTTP/1.1\r\nHost: localhost\r\n{form}\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


def http_output(body: bytes) -> np.ndarray:
    """The one output, which is FP32."""
    reply, length = json.JSONDecoder().raw_decode(body.decode("latin-1"))
    if "data" in reply["outputs"][0]:
        return np.array(reply["outputs"][0]["data"], np.float32)
    return np.frombuffer(body[length:], np.float32)


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number: int, content: bytes) -> bytes:
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def _fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    """Of a message whose fields are all delimited, with numbers under 16."""
    while message:
        last = next(at for at in range(1, len(message)) if message[at] < 128)
        size = sum((byte & 127) << 7 * at for at, byte in enumerate(message[1 : last + 1]))
        yield message[0] >> 3, message[last + 1 : last + 1 + size]
        message = message[last + 1 + size :]


def grpc_request(model: Model) -> bytes:
    """A ModelInferRequest with raw_input_contents."""
    inputs = model.samples[0]
    message = _field(1, model.name.encode())
    for name, tensor in inputs.items():
        kind, shape = datatype_of(tensor).encode(), b"".join(map(_varint, tensor.shape))
        message += _field(5, _field(1, name.encode()) + _field(2, kind) + _field(3, shape))
    return message + b"".join(_field(7, tensor.tobytes()) for tensor in inputs.values())


def grpc_output(message: bytes) -> np.ndarray:
    """The first of raw_output_contents."""
    return np.frombuffer(next(data for number, data in _fields(message) if number == 6), np.float32)
