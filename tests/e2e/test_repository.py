"""A Triton model repository, checked and served."""

import json

import numpy as np
import pytest
from batching import favouring_batches, in_one_queue
from serving import post, tensor
from tiny_models import TEXTS

from harness.product import Server, cotenant, wait_until
from harness.repositories import add_model, parameters, save_onnx

DOUBLE, NEGATE = TEXTS["double"], TEXTS["negate"]
FIXED = "(float[4, 2] x) => (float[4, 2] y) { y = Add(x, x) }"
FIXED_MIXING = "(float[4, 2] x) => (float[4, 2] y) { y = Softmax<axis = 0>(x) }"
OFFSET = """(float[N, 2] x, float[N, 2] up, float[N, 2] down) => (float[N, 2] y)
    <float[1, 2] up = {1, 1}, float[1, 2] down = {0, 0}> { raised = Add(x, up)
    y = Sub(raised, down) }"""


def tensors(dims, output_dims=None, batch=8, extra=""):
    return f"""max_batch_size: {batch}
        input [ {{ name: "x" data_type: TYPE_FP32 dims: {dims} {extra} }} ]
        output [ {{ name: "y" data_type: TYPE_FP32 dims: {output_dims or dims} {extra} }} ]"""


def step(model, source, target, version=-1):
    return f"""step {{ model_name: "{model}" model_version: {version}
        input_map {{ key: "x" value: "{source}" }} output_map {{ key: "y" value: "{target}" }} }}"""


def ensemble(head, *steps):
    return f'platform: "ensemble" {head} ensemble_scheduling {{ {" ".join(steps)} }}'


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    add_model(folder, "bare", DOUBLE)
    tuning = "instance_group [ { count: 2 } ] dynamic_batching { preferred_batch_size: 4 }"
    add_model(folder, "double", DOUBLE, tensors([4]) + tuning + parameters(slo_ms=60_000))
    add_model(folder, "two", DOUBLE, "version_policy { all {} }")
    add_model(folder, "two", NEGATE, versions=[2])
    add_model(folder, "scalar", TEXTS["scalar"], tensors([1], batch=0, extra="reshape {}"))
    add_model(folder, "scalars", TEXTS["invert"], tensors([1], extra="reshape: { shape: [ ] }"))
    add_model(folder, "square", DOUBLE, tensors([2, 2], extra="reshape { shape: 4 }"))
    one_row = tensors([4], batch=0, extra="reshape { shape: [ 1, 4 ] }")
    add_model(folder, "unbatched", NEGATE, one_row)
    add_model(folder, "fixed", FIXED, tensors([2], batch=4))
    add_model(folder, "fixed_bare", FIXED)
    add_model(folder, "fixed_mixing", FIXED_MIXING)
    optional = """max_batch_size: 8 input [ { name: "x" dims: 2 },
        { name: "up" dims: 2 optional: true }, { name: "down" dims: 2 optional: true } ]"""
    for name in ("offset", "offset_step"):
        add_model(folder, name, OFFSET, optional)
    summed = """(float[N, 4] x) => (float[M, 4] y) <int64[1] rows = {0}> {
        y = ReduceSum(x, rows) }"""
    add_model(folder, "summed", summed, tensors([4]))
    inner = ensemble(tensors([4]), step("two", "t", "y", 2), step("double", "x", "t"))
    add_model(folder, "inner", config=inner)
    outer = ensemble(tensors([4], batch=2), step("inner", "x", "t"), step("two", "t", "y", 1))
    add_model(folder, "outer", config=outer + parameters(slo_ms=5000))
    steps = step("double", "x", "t"), step("unbatched", "t", "y")
    add_model(folder, "mixed", config=ensemble(tensors([4], batch=0), *steps))
    maybe = """input [ { name: "x" dims: 2 }, { name: "up" dims: 2 optional: true } ]
        output { name: "y" dims: 2 } max_batch_size: 8"""
    mapped = step("offset_step", "x", "y").replace("}", '} input_map { key: "up" value: "up" }', 1)
    add_model(folder, "maybe", config=ensemble(maybe, mapped))
    add_model(folder, "stateful", DOUBLE, "\nsequence_batching {}")
    return folder


@pytest.fixture(scope="module")
def server(tmp_path_factory, repository, onnx_files):
    folder = tmp_path_factory.mktemp("server")
    config = favouring_batches(folder, "square", "fixed", "offset", "summed")
    config["models"] = [{"name": "spin", "path": onnx_files["spin"]}]
    arguments = ["--model-repository", repository]
    with Server(folder, config, arguments) as started:
        yield started


def get(server, path):
    return json.loads(server.request(path)[2])


def answer(server, model, *inputs):
    status, reply = post(server, model, *inputs)
    assert status == 200, reply
    return np.reshape(reply["outputs"][0]["data"], reply["outputs"][0]["shape"]).tolist()


def error(server, model, *inputs):
    status, reply = post(server, model, *inputs)
    assert status == 400
    return reply["error"]


def queued(server, model, requests):
    answers, batches = in_one_queue(server, model, server.infer, requests)
    return [each["y"] for each in answers], batches


def test_models_serve_with_or_without_a_configuration_beside_a_refused_one(server):
    for model in ("bare", "double"):
        assert answer(server, model, tensor("x", [[1, 2, 3, 4]])) == [[2, 4, 6, 8]]
    assert server.status()["models"]["double"]["slo_ms"] == 60_000
    assert server.request("/v2/models/stateful/ready")[0] != 200
    log = server.log.read_text()
    assert "stateful/config.pbtxt:2: sequence_batching" in log
    assert log.count("ignoring") == 1 and "instance_group, preferred_batch_size" in log


def test_the_configuration_leaves_out_the_batch_axis_that_the_metadata_has(server):
    config = get(server, "/v2/models/square/config")
    assert (config["max_batch_size"], config["input"][0]["dims"]) == (8, [2, 2])
    assert get(server, "/v2/models/square")["inputs"][0]["shape"] == [-1, 2, 2]


def test_versions(server):
    row = tensor("x", [[1, 2, 3, 4]])
    assert answer(server, "two", row) == [[-1, -2, -3, -4]]
    assert answer(server, "two/versions/1", row) == [[2, 4, 6, 8]]


def test_a_batch_axis_that_is_missing_doubled_or_too_long_is_explained(server):
    said = error(server, "double", tensor("x", [1, 2, 3, 4]))
    assert "shape is [4], and the model takes [-1, 4]; the first axis is the batch" in said
    assert "sent once" in error(server, "double", tensor("x", [[[1, 2, 3, 4]]]))
    assert "no batch axis" in error(server, "unbatched", tensor("x", [[1, 2, 3, 4]]))
    assert "1 to 8 (max_batch_size)" in error(server, "double", tensor("x", [[0] * 4] * 9))
    assert "1 to 2 (max_batch_size)" in error(server, "outer", tensor("x", [[0] * 4] * 3))
    uneven = tensor("x", [[1, 2]] * 2), tensor("up", [[1, 2]])
    assert "must be the same in all" in error(server, "offset", *uneven)


def test_scalars_and_reshapes(server):
    assert answer(server, "scalar", tensor("x", [3])) == [-3]
    assert answer(server, "scalars", tensor("x", [[2], [4]])) == [[0.5], [0.25]]
    assert answer(server, "unbatched", tensor("x", [1, 2, 3, 4])) == [-1, -2, -3, -4]
    sent = [np.arange(4 * n, dtype=np.float32).reshape(n, 2, 2) + n for n in (1, 2, 3)]
    answers, batches = queued(server, "square", [{"x": x} for x in sent])
    assert [y.tolist() for y in answers] == [(2 * x).tolist() for x in sent] and batches < 3


def test_filler_rows_never_reach_a_client(server):
    for model in ("fixed", "fixed_bare"):
        assert answer(server, model, tensor("x", [[1, 2]])) == [[2, 4]]
        assert "from 1 to 4" in error(server, model, tensor("x", [[1, 2]] * 5))
    assert get(server, "/v2/models/fixed_bare")["inputs"][0]["shape"] == [4, 2]
    sent = [np.full((1 + i % 2, 2), i, np.float32) for i in range(7)]
    answers, batches = queued(server, "fixed", [{"x": x} for x in sent])
    assert [y.tolist() for y in answers] == [(2 * x).tolist() for x in sent] and batches < 7


def test_filler_rows_are_not_added_where_they_would_change_the_answer(server):
    assert "the model takes [4, 2]" in error(server, "fixed_mixing", tensor("x", [[1, 2]]))
    assert answer(server, "fixed_mixing", tensor("x", [[1, 2]] * 4)) == [[0.25, 0.25]] * 4


def test_only_requests_with_the_same_inputs_share_a_batch(server):
    def row(value):
        return np.full((1, 2), value, np.float32)

    extras = [{}, {"up": row(10)}, {"down": row(10)}] * 4
    answers, batches = queued(
        server, "offset", [{"x": row(i), **extra} for i, extra in enumerate(extras)]
    )
    assert [y[0, 0] for y in answers] == [i + (1, 10, -9)[i % 3] for i in range(12)]
    assert 3 <= batches < 12
    assert "'x' is missing" in error(server, "offset", tensor("up", [[1, 2]]))


def test_a_wrong_output_batch_axis_is_an_error_and_never_a_split(server):
    status, reply = post(server, "summed", tensor("x", [[1, 2, 3, 4]] * 2))
    assert status == 500 and "output 'y' is [1, 4] for a batch of 2" in reply["error"]
    sent = [np.full((1, 4), i, np.float32) for i in range(4)]
    answers, _ = queued(server, "summed", [{"x": x} for x in sent])
    assert [y.tolist() for y in answers] == [x.tolist() for x in sent]


def test_ensembles(server):
    assert answer(server, "outer", tensor("x", [[1, 2, 3, 4]] * 2)) == [[-4, -8, -12, -16]] * 2
    assert server.status()["models"]["outer"]["slo_ms"] == 5000
    assert answer(server, "mixed", tensor("x", [1, 2, 3, 4])) == [-2, -4, -6, -8]
    assert answer(server, "maybe", tensor("x", [[1, 2]])) == [[2, 3]]
    assert answer(server, "maybe", tensor("x", [[1, 2]]), tensor("up", [[5, 5]])) == [[6, 7]]


def test_check_lists_each_model_as_native_forwarded_or_refused(tmp_path):
    add_model(tmp_path, "good", DOUBLE, "instance_group [ { count: 2 } ]")
    forwarded = 'backend: "python"' + parameters(upstream="http://127.0.0.1:9")
    add_model(tmp_path, "remote", config=forwarded)
    add_model(tmp_path, "both", config=ensemble(tensors([4]), step("remote", "x", "y")))
    result = cotenant("check", tmp_path)
    assert result.returncode == 0, result.stderr
    assert [line.split()[:2] for line in result.stdout.splitlines()[1:]] == [
        ["both", "native"],
        ["good", "native"],
        ["remote", "forwarded"],
    ]

    refusals = {
        "plan": ("", 'platform: "tensorrt_plan"', "config.pbtxt:1: platform: cotenant runs"),
        "added": (DOUBLE, tensors([-1, 4]), ":2: dims: this makes 'x' [-1, -1, 4], and the model"),
        "omitted": (DOUBLE, tensors([4], batch=0), "no batch axis is implied: write [-1, 4]"),
        "typed": (DOUBLE, tensors([4]).replace("FP32", "INT32"), ":2: data_type: 'x' is INT32"),
        "named": (DOUBLE, 'output { name: "yy" }', "no output 'yy'; did you mean 'y'?"),
        "small": (FIXED, tensors([2]), ":1: max_batch_size: 8 makes"),
        "mixing": (FIXED_MIXING, tensors([2], batch=4), "depends on the others"),
        "empty": ("", "", "there is no model.onnx, model.pt, model.pt2 or model.py"),
        "lacking": ("", ensemble(tensors([4]), step("god", "x", "y")), "did you mean 'good'?"),
        "dependent": ("", ensemble(tensors([4]), step("plan", "x", "y")), "'plan' is refused"),
        "old": ("", ensemble(tensors([4]), step("good", "x", "y", 3)), "not serve version 3"),
    }
    for name, (graph, config, _) in refusals.items():
        add_model(tmp_path, name, graph, config)
    result = cotenant("check", "--model-repository", tmp_path, "--json")
    models = json.loads(result.stdout)["models"]
    assert result.returncode == 2
    assert (models["good"]["status"], models["good"]["ignored"]) == ("native", ["instance_group"])
    for name, (_, _, said) in refusals.items():
        assert models[name]["status"] == "refused" and said in models[name]["detail"], models[name]
        assert said in result.stderr


def test_check_reads_a_configuration_file_and_refuses_what_is_no_repository(tmp_path):
    save_onnx(DOUBLE, tmp_path / "double.onnx")
    config = tmp_path / "c.yaml"
    config.write_text("models: [{name: m, path: double.onnx, inputs: [{name: x, shape: [-1, 4]}]}]")
    assert "native" in cotenant("check", config).stdout
    for path, said in [(tmp_path, "double/1/model.onnx"), (tmp_path / "gone", "cannot list")]:
        result = cotenant("check", path)
        assert result.returncode == 2 and said in result.stderr


def test_the_load_route_takes_a_configuration(serve, tmp_path):
    folder = add_model(tmp_path / "repository", "m", DOUBLE, tensors([4]))
    flags = ["--model-control-mode", "explicit", "--load-model", "m"]
    server = serve("negate", arguments=["--model-repository", folder.parent, *flags])
    config = get(server, "/v2/models/m/config")
    config |= {"max_batch_size": 2, "parameters": {"slo_ms": {"string_value": "250"}}}
    body = json.dumps({"parameters": {"config": json.dumps(config)}}).encode()
    assert server.request("/v2/repository/models/m/load", body)[0] == 200
    assert server.status()["models"]["m"]["slo_ms"] == 250
    assert "1 to 2" in error(server, "m", tensor("x", [[0] * 4] * 3))


def test_polling_takes_up_a_model_that_is_copied_in_and_then_leaves_it_alone(serve, tmp_path):
    file = add_model(tmp_path / "repository", "m", DOUBLE) / "1" / "model.onnx"
    whole = file.read_bytes()
    file.write_bytes(whole[:20])
    flags = ["--model-control-mode=poll", "--repository-poll-secs=0.05"]
    server = serve("negate", arguments=["--model-repository", tmp_path / "repository", *flags])
    file.write_bytes(whole)
    wait_until(lambda: server.request("/v2/models/m/ready")[0] == 200, "the whole file to load")
    assert answer(server, "m", tensor("x", [[1, 2, 3, 4]])) == [[2, 4, 6, 8]]
    add_model(tmp_path / "repository", "later", DOUBLE)
    wait_until(lambda: server.request("/v2/models/later/ready")[0] == 200, "a later poll")
    assert server.status()["models"]["m"]["requests"] == 1
