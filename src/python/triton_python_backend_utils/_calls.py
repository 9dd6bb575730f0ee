"""Blocking calls to other models."""

from __future__ import annotations

from cotenant_model.messages import Call, Response

from . import _host
from ._errors import TritonModelException


def call_all(calls: list[Call]) -> list[Response]:
    if _host.server is None or not _host.executing:
        raise TritonModelException(f"model '{calls[0].model}' can be called only during execute")
    return _host.server.call(calls)


def call(one: Call) -> Response:
    return call_all([one])[0]
