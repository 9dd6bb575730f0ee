"""Turns what a model's `execute` returned into a response for each request."""

from __future__ import annotations

from cotenant_model.messages import Response
from triton_python_backend_utils import InferenceRequest, InferenceResponse, TritonError
from triton_python_backend_utils._errors import GRPC_CODES, NO_DECOUPLED_MODELS
from triton_python_backend_utils._tensor import array_to_send


class BadReturn(Exception):
    """What `execute` returned fails its whole batch."""


def failure(message: str, code: int = GRPC_CODES[TritonError.INTERNAL]) -> Response:
    return Response({}, code, message)


def _message_for(request: InferenceRequest, response: InferenceResponse) -> Response:
    """As in Triton, outputs are not checked against the configuration, and any may be absent."""
    if response._error is not None:
        return failure(response._error.message(), GRPC_CODES[response._error.code()])
    wanted = request._outputs
    outputs = {}
    for tensor in response._tensors:
        if tensor._name in wanted or not wanted:
            outputs[tensor._name] = array_to_send(tensor)
    return Response(outputs, 0, "", response._parameters)


def sent_reply(request: InferenceRequest) -> Response | None:
    """What the model gave the request's response sender, if anything."""
    sender = request._sender
    if sender is None or sender.response is None:
        return None
    if sender.sent_several:
        return failure(f"the model sent several responses to a request, and {NO_DECOUPLED_MODELS}")
    return _message_for(request, sender.response)


def _reply(request: InferenceRequest, returned: object) -> Response:
    if request._sender is not None and (sent := sent_reply(request)):
        return sent
    if isinstance(returned, InferenceResponse):
        return _message_for(request, returned)
    if returned is not None:
        raise BadReturn(
            f"execute must return InferenceResponse objects, not {type(returned).__name__}"
        )
    if request._sender is not None:
        return failure(f"execute returned before it sent a response, and {NO_DECOUPLED_MODELS}")
    return failure("execute returned None in place of an InferenceResponse")


def replies(requests: list[InferenceRequest], returned: object) -> list[Response]:
    if returned is None:
        returned = [None] * len(requests)
    if not isinstance(returned, list):
        raise BadReturn(f"execute must return a list, not {type(returned).__name__}")
    if len(returned) != len(requests):
        raise BadReturn(
            f"execute must return one response for each request, but returned {len(returned)} "
            f"for {len(requests)}"
        )
    return list(map(_reply, requests, returned))
