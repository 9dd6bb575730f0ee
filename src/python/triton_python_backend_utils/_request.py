"""A request that a model is given, or that it makes of another model."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from cotenant_model.messages import Call, Request, Response

from . import _calls, _parameters
from ._errors import TritonError, TritonModelException, checked_text
from ._response import InferenceResponse, ResponseIterator, ResponseSender
from ._tensor import Tensor, array_to_send, find_tensor, list_of_tensors, received

TRITONSERVER_REQUEST_FLAG_SEQUENCE_START = 1
TRITONSERVER_REQUEST_FLAG_SEQUENCE_END = 2
TRITONSERVER_REQUEST_RELEASE_ALL = 1
TRITONSERVER_REQUEST_RELEASE_RESCHEDULE = 2


class MemoryType(IntEnum):
    GPU = 0
    CPU = 1


TRITONSERVER_MEMORY_GPU = MemoryType.GPU
TRITONSERVER_MEMORY_CPU = MemoryType.CPU


@dataclass
class PreferredMemory:
    """Only a preference: a call's outputs are always on the host."""

    preferred_memory_type: MemoryType
    preferred_device_id: int = 0


class InferenceTrace:
    def get_context(self, mode: str = "opentelemetry") -> None:
        """None, as in Triton when tracing is off."""


class InferenceRequest:
    # The defaults of a client's request, which is made without `__init__`.
    _correlation_id: int | str = 0
    _flags = 0
    _timeout_us = 0
    _model_name = ""
    _model_version = -1
    _sender: ResponseSender | None = None

    def __init__(
        self,
        request_id: str = "",
        correlation_id: int | str = 0,
        inputs: Iterable[Tensor] | None = None,
        requested_output_names: Iterable[str] = (),
        model_name: str = "",
        model_version: int = -1,
        flags: int = 0,
        timeout: int = 0,
        preferred_memory: PreferredMemory | None = None,
        trace: InferenceTrace | None = None,
        parameters: dict[str, Any] | str | None = None,
    ) -> None:
        if inputs is None or not model_name:
            raise TypeError("an InferenceRequest needs inputs and a model_name")
        self._id = checked_text(request_id, "request_id")
        self._correlation_id = correlation_id
        self._inputs = list_of_tensors(inputs, "inputs")
        if isinstance(requested_output_names, str):
            raise TypeError("requested_output_names must be a list, not str")
        names = (checked_text(name, "an output's name") for name in requested_output_names)
        self._outputs = list(dict.fromkeys(names))
        self._model_name = checked_text(model_name, "model_name")
        self._model_version = int(model_version)
        self._flags = flags
        self._timeout_us = int(timeout)
        self._parameters = _parameters.encode(parameters)

    def inputs(self) -> list[Tensor]:
        return self._inputs.copy()

    def request_id(self) -> str:
        return self._id

    def correlation_id(self) -> int | str:
        return self._correlation_id

    def flags(self) -> int:
        return self._flags

    def set_flags(self, flags: int) -> None:
        self._flags = flags

    def timeout(self) -> int:
        return self._timeout_us

    def parameters(self) -> str:
        return self._parameters

    def requested_output_names(self) -> set[str]:
        return set(self._outputs)

    def trace(self) -> InferenceTrace:
        return InferenceTrace()

    def is_cancelled(self) -> bool:
        """A request that has reached its model is run to its end."""
        return False

    def get_response_sender(self) -> ResponseSender:
        if self._sender is None:
            self._sender = ResponseSender()
        return self._sender

    def set_release_flags(self, flags: int) -> None:
        if flags & TRITONSERVER_REQUEST_RELEASE_RESCHEDULE:
            raise TritonModelException(
                "a request cannot be rescheduled: sequence models are not supported"
            )

    def exec(self, decoupled: bool = False) -> Any:
        return _result_of(_calls.call(self._as_call()), decoupled)

    def async_exec(self, decoupled: bool = False) -> Awaitable[Any]:
        from ._async_calls import start  # Importing asyncio would slow every other model's start.

        return start(self._as_call(), lambda response: _result_of(response, decoupled))

    def _as_call(self) -> Call:
        inputs = {tensor.name(): array_to_send(tensor) for tensor in self._inputs}
        request = Request(inputs, self._outputs, self._id, self._parameters)
        return Call(self._model_name, request, self._model_version, self._timeout_us)


def _result_of(response: Response, decoupled: bool) -> InferenceResponse | ResponseIterator:
    # In Triton too, the error of a call is INTERNAL whatever its cause.
    error = TritonError(response.error) if response.code else None
    result = InferenceResponse(received(response.outputs), error)
    result._parameters = response.parameters or _parameters.NONE
    return ResponseIterator(result) if decoupled else result


def from_client(message: Request, all_outputs: list[str]) -> InferenceRequest:
    request = InferenceRequest.__new__(InferenceRequest)
    request._id = message.id
    request._inputs = received(message.inputs)
    request._outputs = message.outputs or all_outputs
    request._parameters = message.parameters or _parameters.NONE
    if '"timeout"' in request._parameters:  # It has a method, and is not among the model's own.
        parameters = json.loads(request._parameters)
        request._timeout_us = parameters.pop("timeout", 0)
        request._parameters = _parameters.encode(parameters)
    return request


def get_input_tensor_by_name(inference_request: InferenceRequest, name: str) -> Tensor | None:
    return find_tensor(inference_request.inputs(), name)
