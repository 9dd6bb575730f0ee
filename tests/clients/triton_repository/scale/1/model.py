import json
import time

import numpy as np

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def initialize(self, args):
        family = pb_utils.MetricFamily(
            name="scaled_total", description="Requests", kind=pb_utils.MetricFamily.COUNTER
        )
        self.family, self.counter = family, family.Metric(labels={"model": args["model_name"]})

    def execute(self, requests):
        time.sleep(json.loads(requests[0].parameters()).get("sleep_ms", 0) / 1000)
        self.counter.increment(len(requests))
        return [self.answer(request, len(requests)) for request in requests]

    def answer(self, request, batch):
        x = pb_utils.get_input_tensor_by_name(request, "X").as_numpy()
        if (x < 0).any():
            message = f"request '{request.request_id()}' has a negative number"
            error = pb_utils.TritonError(message, pb_utils.TritonError.INVALID_ARG)
            return pb_utils.InferenceResponse(error=error)
        factor = pb_utils.get_input_tensor_by_name(request, "FACTOR")
        y = x * (2 if factor is None else factor.as_numpy()[:, None])
        outputs = {"Y": y, "SUM": y.sum(axis=1), "BATCH": np.full((len(x), 1), batch, np.int32)}
        return pb_utils.InferenceResponse(
            [pb_utils.Tensor(name, outputs[name]) for name in request.requested_output_names()]
        )
