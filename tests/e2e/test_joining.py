"""Requests share a batch only where the graph proves it safe, or the owner says so."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from batching import favouring_batches, in_one_queue
from onnxruntime.quantization import quantize_dynamic
from serving import blocked, metric
from tiny_models import TEXTS

from harness.product import cotenant, wait_until
from harness.repositories import add_model, save_onnx

RANDOM = np.random.default_rng(1)

# The rows of these interact, but not on the inputs that the trial makes up.
SHARE_OF_LARGEST = """(int64[N, 4] x) => (float[N, 4] y) {
    real = Cast<to = 1>(x) top = ReduceMax(real) y = Div(real, top) }"""
RESCALE = """(float[N, 4] x) => (float[N, 4] y) <float bright = {16}, float full = {255}> {
    top = ReduceMax(x) is_bytes = Greater(top, bright) scaled = Div(x, full)
    y = Where(is_bytes, scaled, x) }"""
TRIM = """(int64[N, 8] ids, int64[N, 8] mask) => (int64[N, T] y)
    <int64[1] zero = {0}, int64[1] one = {1}> {
    lengths = ReduceSum<keepdims = 0>(mask, one) longest = ReduceMax(lengths)
    y = Slice(ids, zero, longest, one) }"""
FINDS = """(float[N, 2] x) => (float[K] y) <int64[1] flat = {-1}, float[2] least = {0, 50}> {
    found = Greater(x, least) all = Reshape(x, flat) which = Reshape(found, flat)
    y = Compress<axis = 0>(all, which) }"""
REQUESTS = {
    SHARE_OF_LARGEST: lambda i: {"x": np.full((1, 4), 1000 if i % 2 else 10)},
    RESCALE: lambda i: {"x": np.full((1, 4), 255 if i % 2 else 1, np.float32)},
    TRIM: lambda i: {"ids": np.full((1, 8), i), "mask": (np.arange(8) <= i)[None].astype(np.int64)},
    FINDS: lambda i: {"x": np.array([[100 + i, 200 + i] if i % 2 else [-1, -1]], np.float32)},
}
COMPLETE = """max_batch_size: 8
    input { name: "x" data_type: TYPE_FP32 dims: 4 }
    output { name: "y" data_type: TYPE_FP32 dims: 4 }
    """


def quantised(path):
    model = onnx.load(save_onnx("(float[N, 4] x) => (float[N, 64] y) { y = MatMul(x, w) }", path))
    weights = RANDOM.standard_normal((4, 64), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, path)
    quantize_dynamic(path, path)
    return path


def details(path):
    found = json.loads(cotenant("check", path, "--json").stdout)["models"]
    return {name: model["detail"] for name, model in found.items()}


def test_each_reply_is_what_the_request_gets_alone(serve, tmp_path):
    cases = {
        f"m{i}": (save_onnx(graph, tmp_path / f"m{i}.onnx"), make)
        for i, (graph, make) in enumerate(REQUESTS.items())
    }
    cases["quantised"] = quantised(tmp_path / "q.onnx"), REQUESTS[RESCALE]
    models = [{"name": name, "path": path} for name, (path, _) in cases.items()]
    server = serve("spin", *models, **favouring_batches(tmp_path, *cases))
    sent = [(name, make(i)) for name, (_, make) in cases.items() for i in range(8)]
    with ThreadPoolExecutor(len(sent) + 1) as pool, blocked(server, pool):
        replies = [pool.submit(server.infer, *request) for request in sent]
    for (name, inputs), reply in zip(sent, replies, strict=True):
        (alone,) = onnxruntime.InferenceSession(cases[name][0]).run(None, inputs)
        np.testing.assert_allclose(reply.result()["y"], alone, rtol=1e-5, strict=True)
    assert "quantised: not batched: DynamicQuantizeLinear" in server.log.read_text()


def test_check_says_why_and_the_line_that_it_gives_overrides_the_proof(tmp_path):
    add_model(tmp_path, "proven", TEXTS["double"], COMPLETE)
    add_model(tmp_path, "single", TEXTS["double"], "max_batch_size: 0")
    add_model(tmp_path, "fixed", TEXTS["double"].replace("N", "1"))
    add_model(tmp_path, "vetoed", TEXTS["across_rows"], COMPLETE + "dynamic_batching {}")
    unproven = {"complete": COMPLETE, "bare": ""}
    for name, config in unproven.items():
        add_model(tmp_path, name, RESCALE, config)
    said = details(tmp_path)
    assert said["proven"] == "batched: its graph proves that rows are independent"
    assert said["single"].startswith("not batched: max_batch_size is 0")
    assert said["fixed"].startswith("not batched: input 'x' is [1, 4]")
    assert said["vetoed"].startswith("not batched: in a trial") and "Softmax" in said["vetoed"]
    for name, config in unproven.items():
        assert said[name].startswith("not batched: ReduceMax 'top' combines rows")
        add_model(tmp_path, name, config=config + said[name].split("`")[1])
    said = details(tmp_path)
    assert said["complete"] == said["bare"]
    assert said["bare"].startswith("batched: its configuration asks for that, but ReduceMax")


def test_the_owners_word_is_obeyed_with_a_warning_where_rows_interact(serve, tmp_path):
    model = {"name": "m", "path": save_onnx(RESCALE, tmp_path / "m.onnx"), "max_batch": 8}
    server = serve("spin", model, **favouring_batches(tmp_path, "m"))
    _, batches = in_one_queue(server, "m", server.infer, list(map(REQUESTS[RESCALE], range(8))))
    assert batches < 8
    (line,) = (line for line in server.log.read_text().splitlines() if "ReduceMax 'top'" in line)
    assert "warn" in line and "may depend on other clients' requests" in line


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_torchscript_is_batched_on_the_owners_word_alone(tmp_path):
    torch.jit.script(torch.nn.Linear(4, 4)).save(tmp_path / "m.pt")
    config = tmp_path / "cotenant.yaml"
    config.write_text("models: [{name: a, path: m.pt}, {name: b, path: m.pt, max_batch: 32}]")
    said = details(config)
    assert said["a"].startswith("not batched: a TorchScript") and "`max_batch: 32`" in said["a"]
    assert said["b"] == "batched: its configuration asks for that"


def test_a_request_that_the_proof_does_not_cover_runs_alone(serve, tmp_path):
    # Rows stay apart only while the two inputs are as long as each other.
    graph = """(float[N, L] a, float[N, L] b) => (float[N, L] y) {
        shape = Shape(b) flat = Constant<value_ints = [-1]>() length = Shape<start = 1>(b)
        target = Concat<axis = 0>(flat, length) y = Reshape(a, target) }"""
    model = {"name": "m", "path": save_onnx(graph, tmp_path / "m.onnx")}
    server = serve("spin", model, **favouring_batches(tmp_path, "m"))
    for length, is_joined in ((2, True), (4, False)):
        sent = [{"a": np.full((1, length), i, "f"), "b": np.ones((1, 2), "f")} for i in range(6)]
        answers, batches = in_one_queue(server, "m", server.infer, sent)
        assert [each["y"].tolist() for each in answers] == [
            [[i, i]] * (length // 2) for i in range(6)
        ]
        assert (batches < 6) == is_joined


def test_a_fixed_batch_whose_rows_interact_is_not_filled_up(tmp_path):
    add_model(tmp_path, "m", RESCALE.replace("N", "8"), COMPLETE)
    assert "ReduceMax 'top' combines rows" in details(tmp_path)["m"]


def test_requests_that_wait_for_a_model_are_not_joined_under_its_successors_cap(
    serve, tmp_path, onnx_files
):
    model = {"name": "m", "path": save_onnx(RESCALE, tmp_path / "m.onnx")}
    server = serve("spin", model, **favouring_batches(tmp_path, "m"))
    config = json.loads(server.config.read_text())
    config["models"][1]["path"] = str(onnx_files["double"])
    with ThreadPoolExecutor(10) as pool, blocked(server, pool, 2):
        waiting = [pool.submit(server.infer, "m", REQUESTS[RESCALE](i)) for i in range(8)]
        wait_until(lambda: metric(server, "queued_requests") == 8, "all to wait")
        server.config.write_text(json.dumps(config))
        load = pool.submit(server.request, "/v2/repository/models/m/load", b"{}")
    assert load.result()[0] == 200
    assert [reply.result()["y"].tolist() for reply in waiting] == [[[1] * 4]] * 8
