"""A model's answer to one request."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from . import _parameters
from ._errors import NO_DECOUPLED_MODELS, TritonError, TritonModelException
from ._tensor import Tensor, find_tensor, list_of_tensors

TRITONSERVER_RESPONSE_COMPLETE_FINAL = 1


class InferenceResponse:
    __slots__ = ("_error", "_parameters", "_tensors")

    def __init__(
        self,
        output_tensors: Iterable[Tensor] = (),
        error: TritonError | None = None,
        parameters: dict[str, Any] | str | None = None,
    ) -> None:
        if error is not None and not isinstance(error, TritonError):
            raise TypeError(f"error must be a TritonError, not {type(error).__name__}: {error}")
        self._tensors = list_of_tensors(output_tensors, "output_tensors")
        self._error = error
        self._parameters = _parameters.encode(parameters)

    def output_tensors(self) -> list[Tensor]:
        return self._tensors.copy()

    def has_error(self) -> bool:
        return self._error is not None

    def error(self) -> TritonError | None:
        return self._error

    def parameters(self) -> str:
        return self._parameters


class ResponseSender:
    """Takes a request's one response, in place of the list that `execute` returns."""

    __slots__ = ("response", "sent_several")

    def __init__(self) -> None:
        self.response: InferenceResponse | None = None
        self.sent_several = False  # Kept, since the model may catch the exception.

    def send(self, response: InferenceResponse | None = None, flags: int = 0) -> None:
        if response is None:
            return
        if not isinstance(response, InferenceResponse):
            raise TypeError(f"send takes an InferenceResponse, not {type(response).__name__}")
        if self.response is not None:
            self.sent_several = True
            raise TritonModelException(f"a request takes one response: {NO_DECOUPLED_MODELS}")
        self.response = response

    def is_cancelled(self) -> bool:
        return False


class ResponseIterator:
    """What a call with `decoupled=True` gives. Every model here has one response."""

    def __init__(self, response: InferenceResponse) -> None:
        self._responses = iter([response])

    def __iter__(self) -> ResponseIterator:
        return self

    def __next__(self) -> InferenceResponse:
        return next(self._responses)

    def cancel(self) -> None:
        """The call has already ended."""


def get_output_tensor_by_name(inference_response: InferenceResponse, name: str) -> Tensor | None:
    return find_tensor(inference_response.output_tensors(), name)
