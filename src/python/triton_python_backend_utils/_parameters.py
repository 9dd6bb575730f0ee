"""The parameters of requests and responses, which travel as a JSON object."""

from __future__ import annotations

import json
from typing import Any

from ._errors import TritonModelException

NONE = "{}"


def encode(parameters: dict[str, Any] | str | None) -> str:
    if not parameters:
        return NONE
    if isinstance(parameters, str):  # As `parameters()` gave them.
        parameters = json.loads(parameters)
    if not isinstance(parameters, dict):
        raise TritonModelException(f"parameters must be a dict, not {type(parameters).__name__}")
    for key, value in parameters.items():
        if not isinstance(key, str) or not isinstance(value, (bool, int, float, str)):
            raise TritonModelException(
                f"parameter {key!r} must have a str for its name, and a bool, a number or a str "
                "for its value"
            )
    return json.dumps(parameters, separators=(",", ":"), ensure_ascii=False, allow_nan=False)
