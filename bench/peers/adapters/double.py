"""A trivial Python model, which answers each request by itself as Triton's examples do."""

from typing import Any

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def execute(self, requests: list[Any]) -> list[Any]:
        responses = []
        for request in requests:
            x: Any = pb_utils.get_input_tensor_by_name(request, "x")
            y = pb_utils.Tensor("y", x.as_numpy() + x.as_numpy())
            responses.append(pb_utils.InferenceResponse(output_tensors=[y]))
        return responses
