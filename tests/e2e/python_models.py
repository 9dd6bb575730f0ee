"""Writes Python models as Triton's users do."""

from textwrap import dedent, indent

from harness.repositories import add_model

PREAMBLE = """\
import json, os, time
from pathlib import Path
import numpy as np
import triton_python_backend_utils as pb_utils

def get(request, name):
    tensor = pb_utils.get_input_tensor_by_name(request, name)
    return None if tensor is None else tensor.as_numpy()

def reply(parameters=None, **outputs):
    tensors = [pb_utils.Tensor(name, np.asarray(array)) for name, array in outputs.items()]
    return pb_utils.InferenceResponse(tensors, parameters=parameters)

class TritonPythonModel:
    def initialize(self, args):
        self.args = args
        self.calls = 0

    def execute(self, requests):
        self.calls += 1
        return [self.answer(request, len(requests)) for request in requests]

    def answer(self, request, together):
"""

# Its text input says what it is to do.
OBEDIENT = """
    order = get(request, "order").item().decode()
    if hasattr(pb_utils.TritonError, order):
        code = getattr(pb_utils.TritonError, order)
        return pb_utils.InferenceResponse(error=pb_utils.TritonError("as ordered", code))
    if order == "echo":
        seen = {"id": request.request_id(), **json.loads(request.parameters())}
        return reply({"n": -3, "ok": True, "s": "é"}, said=np.array([json.dumps(seen)], object))
    if order == "count":
        return reply(number=np.array([self.calls], np.float32))
    if order == "loose":
        return reply(number=np.arange(6.0).reshape(2, 3), undeclared=[1])
    raise ValueError(f"there is no order {order}")
"""
OBEDIENT_TENSORS = """
    input { name: "order" data_type: TYPE_STRING dims: 1 }
    output { name: "said" data_type: TYPE_STRING dims: 1 }
    output { name: "number" data_type: TYPE_FP32 dims: 1 }
"""
OBEDIENT_ENSEMBLE = f"""platform: "ensemble" {OBEDIENT_TENSORS}
    ensemble_scheduling {{ step {{ model_name: "obedient" model_version: -1
      input_map {{ key: "order" value: "order" }}
      output_map {{ key: "said" value: "said" }} output_map {{ key: "number" value: "number" }}
    }} }}"""

# Triton's status over HTTP and over gRPC.
STATUS_OF_CODE = {
    "UNKNOWN": (400, "UNKNOWN"),
    "INTERNAL": (500, "INTERNAL"),
    "NOT_FOUND": (404, "NOT_FOUND"),
    "INVALID_ARG": (400, "INVALID_ARGUMENT"),
    "UNAVAILABLE": (503, "UNAVAILABLE"),
    "UNSUPPORTED": (501, "UNIMPLEMENTED"),
    "ALREADY_EXISTS": (400, "ALREADY_EXISTS"),
    "CANCELLED": (400, "CANCELLED"),
}


def code(answer, methods=""):
    """`answer` is the body of a method that answers one request of a batch of `together`."""
    return PREAMBLE + indent(dedent(answer), " " * 8) + "\n" + indent(dedent(methods), " " * 4)


def add_python(repository, name, answer, config="", methods=""):
    folder = add_model(repository, name, config=config)
    (folder / "1" / "model.py").write_text(code(answer, methods))
    return folder
