"""What a model's file and its config.pbtxt ask of ONNX Runtime, and whose fault a failure is."""

import json
import os
import shutil

import onnx
import onnxruntime
import pytest
from serving import ONE_CORE, post, tensor

from harness.product import ROOT, cotenant, cotenant_json
from harness.repositories import add_model, parameters

OPERATORS = ROOT / "build" / "fake-gpu" / "libfake-operators.so"
ONNX = 'backend: "onnxruntime"\n'


def save(path, graph, opsets='"" : 19'):
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(onnx.parser.parse_model(f"<ir_version: 9, opset_import: [{opsets}]> g {graph}"), path)
    return path


def outputs(server, model, row):
    status, reply = post(server, model, tensor("x", [row]))
    return {o["name"]: o["data"] for o in reply["outputs"]} if status == 200 else status


@pytest.fixture
def tripler(serve, tmp_path):
    """A server whose model needs an operator library, and that library."""
    settings = 'model_operations { op_library_filename: "ops.so" }' + parameters(slo_ms=10_000)
    folder = add_model(tmp_path / "repository", "m", config=ONNX + settings)
    graph = "(float[1, 1] x) => (float[1, 1] y) { y = test.Triple(x) }"
    save(folder / "1" / "model.onnx", graph, '"" : 19, "test" : 1')
    library = shutil.copyfile(OPERATORS, folder / "ops.so")
    env = {**os.environ, "BROKEN_WHILE": str(tmp_path / "broken")}
    arguments = ["--model-repository", folder.parent]
    return serve(arguments=arguments, env=env, devices=ONE_CORE), library


def test_an_operator_library_is_loaded_and_out_of_reach(tripler):
    server, library = tripler
    assert outputs(server, "m", [2]) == {"y": [6]}
    library.write_bytes(b"")
    assert outputs(server, "m", [3]) == {"y": [9]}
    status, _, reply = server.request("/v2/repository/models/m/load", b"")
    assert status == 400 and b"operator library" in reply and b"ops.so" in reply


def test_an_engines_own_failure_is_a_logged_miss_and_a_bad_input_is_not(tripler, tmp_path):
    server, _ = tripler
    assert outputs(server, "m", [-666]) == 400
    assert outputs(server, "m", [666]) == 500
    (tmp_path / "broken").touch()
    assert outputs(server, "m", [1]) == 500
    (tmp_path / "broken").unlink()
    for _ in range(2):
        assert outputs(server, "m", [1]) == {"y": [3]}
    assert server.status()["models"]["m"]["attainment"] == 0.5
    assert server.metric("requests_total", outcome="failed") == 2
    log = server.log.read_text()
    assert "CUDNN_STATUS" in log and "licence server" in log and "out of range" not in log


def test_the_graph_is_optimised_at_the_level_that_triton_would(serve, tmp_path):
    # Folding a constant is the least of optimisations, and this one fails as it is folded.
    graph = """(float[1, 1] x) => (float[1, 1] y) <int64 one = {1}, int64 zero = {0}> {
        top = ReduceMax<keepdims = 0>(x) positive = Cast<to = 9>(top)
        y = If(positive) <
            then_branch = a () => (float[1, 1] z) { z = Neg(x) },
            else_branch = b () => (float[1, 1] z) {
                q = Div(one, zero) f = Cast<to = 1>(q) z = Mul(x, f) }> }"""
    levels = {"all": 0, "basic": -1, "extended": 1, "none": 2}
    for name, level in levels.items():
        add_model(tmp_path, name, graph, ONNX + f"optimization {{ graph {{ level: {level} }} }}")
    verdicts = json.loads(cotenant("check", tmp_path, "--json").stdout)["models"]
    assert [name for name in levels if verdicts[name]["status"] == "native"] == ["none"]


@pytest.mark.parametrize("tail", ["p = {}(rows)", "maps = {}(rows) p = Identity(maps)"])
def test_a_zip_maps_probabilities_are_served_as_a_tensor(serve, tmp_path, tail):
    zip_map = 'ai.onnx.ml.ZipMap<classlabels_strings = ["ant", "bee"]>'
    graph = f"""(float[N, 2] x) => (int64[N] label, seq(map(string, float)) p) {{
        rows = Softmax(x) label = ArgMax<axis = 1, keepdims = 0>(x) {tail.format(zip_map)} }}"""
    path = save(tmp_path / "m.onnx", graph, '"" : 19, "ai.onnx.ml" : 3')
    server = serve({"name": "m", "path": path, "max_batch": 1}, devices=ONE_CORE)
    assert outputs(server, "m", [0, 200]) == {"label": [1], "p": pytest.approx([0, 1])}
    described = json.loads(server.request("/v2/models/m")[2])["outputs"]
    assert {"name": "p", "datatype": "FP32", "shape": [-1, 2]} in described


def test_an_output_that_the_protocol_cannot_carry_is_named(serve, tmp_path):
    graph = """(float[N, 2] x) => (float[N, 2] y, seq(float[N, 2]) parts) {
        y = Neg(x) parts = SequenceConstruct(x) }"""
    add_model(tmp_path, "m", graph)
    assert "without its output 'parts'" in cotenant_json("check", tmp_path)["models"]["m"]["detail"]
    server = serve({"name": "m", "path": tmp_path / "m" / "1" / "model.onnx"}, devices=ONE_CORE)
    assert "without its output 'parts'" in server.log.read_text()
    status, reply = post(server, "m", tensor("x", [[1, 2]]), outputs=[{"name": "parts"}])
    assert status == 400 and "'parts' is not a tensor" in reply["error"]


def test_a_file_in_onnx_runtimes_own_format_is_served(serve, tmp_path, onnx_files):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "m.ort")
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    onnxruntime.InferenceSession(onnx_files["negate"], options)
    server = serve({"name": "m", "path": tmp_path / "m.ort", "max_batch": 1}, devices=ONE_CORE)
    assert outputs(server, "m", [1, 2, 3, 4]) == {"y": [-1, -2, -3, -4]}
