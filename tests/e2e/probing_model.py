"""A Python model that runs the test's own code, which comes in the parameter `run`.

The code sees this module's names and the request's tensor `x`. The reply has its `result` as JSON.
"""

import json
import os
import time

import numpy as np

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    @staticmethod
    def auto_complete_config(config):
        config.add_input({"name": "x", "data_type": "TYPE_UINT8", "dims": [-1]})
        config.add_output({"name": "result", "data_type": "TYPE_STRING", "dims": [1]})
        config.set_max_batch_size(0)
        return config

    def initialize(self, args):
        self.name = args["model_name"]
        time.sleep(float(os.environ.get("PROBE_INITIALIZE_S", 0)))

    def execute(self, requests):
        return [self.answer(request) for request in requests]

    def answer(self, request):
        names = globals()
        names.update(result=None, x=pb_utils.get_input_tensor_by_name(request, "x").as_numpy())
        exec(json.loads(request.parameters()).get("run", ""), names)
        result = np.array([json.dumps(names["result"]).encode()], object)
        return pb_utils.InferenceResponse([pb_utils.Tensor("result", result)])

    def finalize(self):
        time.sleep(globals().get("finalize_s", 0))
        print(f"finalized {os.getpid()}")
