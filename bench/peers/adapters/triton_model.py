"""An ONNX file as a model of Triton's Python back end. It runs in the peers' environment."""

import json
from typing import Any

import numpy as np
from ort_session import open_session  # type: ignore[import-not-found]

import triton_python_backend_utils as triton


class TritonPythonModel:
    def initialize(self, arguments: dict[str, str]) -> None:
        config = json.loads(arguments["model_config"])
        engine = json.loads(config["parameters"]["engine"]["string_value"])
        self.session = open_session(**engine)
        self.inputs = [spec["name"] for spec in config["input"]]
        self.output = config["output"][0]["name"]

    def execute(self, requests: list[Any]) -> list[Any]:
        """Each request has one row."""
        inputs = {}
        for name in self.inputs:
            tensors: list[Any] = [triton.get_input_tensor_by_name(one, name) for one in requests]
            rows = [tensor.as_numpy() for tensor in tensors]
            inputs[name] = rows[0] if len(rows) == 1 else np.concatenate(rows)
        (output,) = self.session.run([self.output], inputs)
        return [
            triton.InferenceResponse([triton.Tensor(self.output, output[row : row + 1])])
            for row in range(len(requests))
        ]
