"""The models of triton_repository/ on cotenant and on the real Triton, and their replies."""

import os
import shutil
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import tritonclient.grpc
import tritonclient.http
from stock import TRANSPORTS, address
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from harness import triton
from harness.ports import free_port
from harness.product import Server
from harness.repositories import save_onnx

MODELS = Path(__file__).with_name("triton_repository")
NETWORKS = {
    "colours": """(float[N, 3, 16, 16] pixels) => (float[N, 3] means) <int64[2] axes = {2, 3}> {
        means = ReduceMean<keepdims = 0>(pixels, axes)
    }""",
    "encoder": """(int64[N, L] input_ids, int64[N, L] attention_mask) => (float[N, 2] embedding)
    <float[10, 2] table = {9, 9, 1, 0, 2, 1, 3, 1, 4, 2, 5, 3, 6, 5, 7, 8, 8, 13, 9, 21},
     int64[1] last = {2}, int64[1] along = {1}> {
        rows = Gather(table, input_ids)
        mask = Cast<to = 1>(attention_mask)
        column = Unsqueeze(mask, last)
        kept = Mul(rows, column)
        embedding = ReduceSum<keepdims = 0>(kept, along)
    }""",
    "negate": "(int32[N, L] X) => (int32[N, L] Y) { Y = Neg(X) }",
}

# The packaged Triton has no ONNX back end, so there this runs each network.
ONNX_IN_PYTHON = """
import onnxruntime, triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def initialize(self, args):
        self.session = onnxruntime.InferenceSession(pb_utils.get_model_dir() + "/model.onnx")

    def execute(self, requests):
        name = self.session.get_outputs()[0].name
        inputs = [{t.name(): t.as_numpy() for t in request.inputs()} for request in requests]
        outputs = [pb_utils.Tensor(name, self.session.run([name], one)[0]) for one in inputs]
        return [pb_utils.InferenceResponse([output]) for output in outputs]
"""


def write_repository(folder, onnx_in_python):
    shutil.copytree(MODELS, folder)
    for ensemble in folder.glob("*_pipeline"):
        (ensemble / "1").mkdir()
    for name, graph in NETWORKS.items():
        save_onnx(graph, folder / name / "1" / "model.onnx")
        if onnx_in_python:
            (folder / name / "1" / "model.py").write_text(ONNX_IN_PYTHON)
            config = folder / name / "config.pbtxt"
            config.write_text(config.read_text().replace("onnxruntime", "python"))
    return folder


@dataclass
class Reply:
    status: str  # "OK", or as tritonclient gives it.
    message: str = ""
    id: str = ""
    version: str = ""
    outputs: dict = field(default_factory=dict)

    def layout(self):
        return {name: (array.dtype, array.shape) for name, array in self.outputs.items()}


@dataclass
class Endpoint:
    addresses: dict  # By transport.
    log: Path

    def connect(self, transport):
        return getattr(tritonclient, transport).InferenceServerClient(self.addresses[transport])

    def infer(self, transport, model, tensors, outputs=(), **options):
        module = getattr(tritonclient, transport)
        inputs = []
        for name, array in tensors.items():
            inputs.append(module.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)))
            inputs[-1].set_data_from_numpy(array)
        wanted = [module.InferRequestedOutput(name) for name in outputs] or None
        with self.connect(transport) as client:
            try:
                result = client.infer(model, inputs, outputs=wanted, **options)
            except InferenceServerException as error:
                return Reply(error.status(), error.message())
        head = result.get_response() if transport == "http" else result.get_response(as_json=True)
        arrays = {one["name"]: result.as_numpy(one["name"]) for one in head.get("outputs", [])}
        return Reply("OK", "", head.get("id", ""), head["model_version"], arrays)


@contextmanager
def on_triton(folder):
    repository = write_repository(folder / "models", onnx_in_python=True)
    ports = {transport: free_port() for transport in TRANSPORTS}
    command = triton.triton_command(repository, triton.python_backend(folder / "backends"), ports)
    command.append("--allow-metrics=true")  # Or no model can make a metric.
    command += [f"--metrics-address={triton.HOST}", f"--metrics-port={free_port()}"]
    names = [model.name for model in MODELS.iterdir()]
    with triton.running_peer(command, folder, ports["http"], names):
        addresses = {transport: f"{triton.HOST}:{port}" for transport, port in ports.items()}
        yield Endpoint(addresses, folder / "server.log")


@contextmanager
def on_cotenant(folder):
    """On Triton's interpreter, so that the models have the same libraries."""
    repository = write_repository(folder / "models", onnx_in_python=False)
    flags = ["--model-repository", repository, "--exit-on-error=true"]
    env = os.environ | {"COTENANT_PYTHON": str(triton.PYTHON)}
    with Server(folder, {"models": []}, flags, env=env) as server:
        yield Endpoint({kind: address(server, kind) for kind in TRANSPORTS}, server.log)
