"""Each method but the first three is a case that a request can name."""

import json
import os
import sys

import numpy as np

import triton_python_backend_utils as pb_utils


def one(**arrays):
    return [pb_utils.InferenceResponse([pb_utils.Tensor(*item) for item in arrays.items()])]


def as_json(value):
    return one(TEXT=np.array([json.dumps(value, sort_keys=True)], dtype=np.object_))


class TritonPythonModel:
    def initialize(self, args):
        self.args = args

    def execute(self, requests):
        case = requests[0].inputs()[0].as_numpy()[0].decode()
        if case.isupper():
            error = pb_utils.TritonError(f'it is "{case}" ✗', getattr(pb_utils.TritonError, case))
            return [pb_utils.InferenceResponse(error=error)]
        return getattr(self, case, self.other)(requests[0])

    def other(self, request):
        return as_json(None)

    def arguments(self, request):
        repository = os.path.dirname(self.args["model_repository"])
        paths = [self.args["model_repository"], pb_utils.get_model_dir(), __file__]
        found = self.args | {
            "model_config": json.loads(self.args["model_config"]),
            "model_repository": [os.path.relpath(path, repository) for path in paths],
        }
        return as_json(found | {"module": __name__})

    def envelope(self, request):
        found = [request.request_id(), request.correlation_id(), request.flags(), request.timeout()]
        outputs = sorted(request.requested_output_names())
        return as_json([*found, outputs, json.loads(request.parameters()), request.is_cancelled()])

    def no_outputs(self, request):
        return one()

    def unknown_output(self, request):
        return one(PAIR=np.ones(2, np.float32), OTHER=np.ones(2))

    def other_type(self, request):
        return one(PAIR=np.arange(2))

    def other_shape(self, request):
        return one(PAIR=np.ones((2, 3), np.float32), TEXT=np.array("bare", dtype=object))

    def empty_output(self, request):
        return one(PAIR=np.ones((0, 2), np.float32))

    def objects(self, request):
        return one(TEXT=np.array([1, "é", None, b"\xff\0"], dtype=object))

    def sender(self, request):
        flags = pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL
        request.get_response_sender().send(as_json("sent")[0], flags=flags)

    def value_error(self, request):
        raise ValueError("it went wrong")

    def model_exception(self, request):
        raise pb_utils.TritonModelException("it went wrong")

    def exit(self, request):
        sys.exit("it went wrong")

    def too_few(self, request):
        return []

    def too_many(self, request):
        return one() + one()

    def no_list(self, request):
        return one()[0]

    def no_response(self, request):
        return [np.ones(2)]

    def no_array(self, request):
        return one(PAIR=[1.0, 2.0])
