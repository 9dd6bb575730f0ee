"""Fields of config.pbtxt that decide a request's answer, its order or its device."""

import json
from concurrent.futures import ThreadPoolExecutor, as_completed

import pytest
from gpu_serving import given_profiles
from serving import ONE_CORE, ONE_STREAM, blocked, metric, post, spin_for, tensor
from test_repository import DOUBLE, answer, ensemble, get, step, tensors
from tiny_models import TEXTS

from harness.product import Server, wait_until
from harness.repositories import add_model, parameters

ROW = tensor("x", [[1, 5, 3, 4]])
MINUTE_US = 60_000_000
LABELLED = """max_batch_size: 8 input { name: "x" dims: 4 }
    output { name: "y" dims: 4 label_filename: "labels.txt" }"""


def policy(text):
    return f"{tensors([4])} dynamic_batching {{ default_queue_policy {{ {text} }} }}"


@pytest.fixture(scope="module")
def server(tmp_path_factory, onnx_files):
    folder = tmp_path_factory.mktemp("repository")
    add_model(folder, "plain", DOUBLE, tensors([4]))
    overridable = f"allow_timeout_override: true default_timeout_microseconds: {MINUTE_US}"
    add_model(folder, "hasty", DOUBLE, policy(overridable))
    add_model(folder, "patient", DOUBLE, policy(f"{overridable} timeout_action: DELAY"))
    for name in ("plain", "hasty"):
        add_model(folder, f"via_{name}", config=ensemble(tensors([4]), step(name, "x", "y")))
    levels = """dynamic_batching { priority_levels: 2 default_priority_level: 1
        priority_queue_policy { key: 2 value { max_queue_size: 1 } } }"""
    add_model(folder, "levels", TEXTS["spin"], levels)
    (add_model(folder, "bees", DOUBLE, LABELLED) / "labels.txt").write_text("ant\nbee\n")
    add_model(folder, "hive", config=ensemble(tensors([4]), step("bees", "x", "y")))
    zoo = add_model(folder, "zoo", config=ensemble(LABELLED, step("bees", "x", "y")))
    (zoo / "labels.txt").write_text("ape\nbat\n")
    add_model(folder, "park", config=ensemble(tensors([4]), step("zoo", "x", "y")))
    add_model(folder, "alone", DOUBLE, tensors([4]) + parameters(max_batch=1))
    config = {"devices": ONE_CORE, "planning": ONE_STREAM}
    config["models"] = [{"name": "spin", "path": onnx_files["spin"]}]
    with Server(tmp_path_factory.mktemp("server"), config, ["--model-store", folder]) as started:
        yield started


def test_a_timeout_counts_only_where_the_queue_policy_lets_it(server):
    expected = {"plain": 200, "via_plain": 200, "patient": 200, "hasty": 503, "via_hasty": 503}
    with ThreadPoolExecutor(8) as pool, blocked(server, pool):
        sent = {m: pool.submit(post, server, m, ROW, parameters={"timeout": 10}) for m in expected}
    assert {model: reply.result()[0] for model, reply in sent.items()} == expected


def test_a_priority_level_has_a_queue_of_its_own(server):
    def send(priority):
        turns = tensor("turns", [1], datatype="INT64")
        return post(server, "levels", turns, parameters={"priority": priority})[0]

    with ThreadPoolExecutor(8) as pool, blocked(server, pool, 2):
        waiting = [pool.submit(send, priority) for priority in (2, 0, 1, 7)]
        wait_until(lambda: metric(server, "queued_requests", model="levels") == 4, "four to wait")
        assert send(2) == 503
    assert [reply.result() for reply in waiting] == [200] * 4 and send(2) == 200


def test_an_unmarked_request_goes_ahead_of_a_lower_level(server):
    turns = tensor("turns", spin_for(server, 0.3)["turns"].tolist(), datatype="INT64")
    sent = {}
    with ThreadPoolExecutor(3) as pool, blocked(server, pool, 2):
        for name, given in (("bulk", {"priority": 2}), ("unmarked", {})):
            sent[pool.submit(post, server, "levels", turns, parameters=given)] = name
            wait_until(lambda: metric(server, "queued_requests") == len(sent), "it to wait")
        assert [sent[reply] for reply in as_completed(sent)] == ["unmarked", "bulk"]


@pytest.mark.parametrize(("model", "label"), [("hive", "bee"), ("zoo", "bat"), ("park", "bat")])
def test_an_ensembles_output_has_its_own_labels_or_else_its_steps(server, model, label):
    wanted = [{"name": "y", "parameters": {"classification": 1}}]
    (found,) = post(server, model, ROW, outputs=wanted)[1]["outputs"][0]["data"]
    assert found.split(":")[1:] == ["1", label]


def test_the_reply_gains_dynamic_batching_only_for_a_model_that_is_batched(server):
    assert "dynamic_batching" in get(server, "/v2/models/plain/config")
    assert "dynamic_batching" not in get(server, "/v2/models/alone/config")


def devices_of(server, model):
    return {
        device["device"]
        for device in server.status()["devices"]
        for each in device["slices"]
        if any(placed["name"] == model for placed in each["models"])
    }


def test_instance_groups_choose_among_the_gpus_and_the_cores(serve, fake, tmp_path):
    configs = {
        "any": "",
        "cores": "instance_group { kind: KIND_CPU }",
        "second": "instance_group { kind: KIND_GPU gpus: 1 }",
        "fallback": "instance_group { gpus: 5 }",
        "absent": "instance_group { kind: KIND_GPU gpus: 5 }",
        "by_chip": 'cc_model_filenames { key: "9.0" value: "hopper.onnx" }',
    }
    for name, config in configs.items():
        add_model(tmp_path / "repository", name, DOUBLE, config)
    gpu = fake(gpus=2)
    flags = ["--model-repository", tmp_path / "repository"]
    server = serve(arguments=flags, env=gpu.env, profiles=given_profiles(tmp_path, *configs))
    assert [device["kind"] for device in server.status()["devices"]] == ["cuda", "cuda", "cpu"]
    assert devices_of(server, "any") in ({0}, {1})
    for model, device, ran_on in (("cores", 2, set()), ("fallback", 2, set()), ("second", 1, {1})):
        before = len(gpu.runs())
        assert answer(server, model, ROW) == [[2, 10, 6, 8]]
        assert devices_of(server, model) == {device}
        assert {run.gpu for run in gpu.runs()[before:]} == ran_on
    assert "config.pbtxt:1: instance_group: " in post(server, "absent", ROW)[1]["error"]
    assert "config.pbtxt:1: cc_model_filenames: " in post(server, "by_chip", ROW)[1]["error"]

    for model in ("second", "cores", "fallback"):
        assert server.request(f"/v2/repository/models/{model}/unload", b"")[0] == 200
    moved = {"parameters": {"config": json.dumps({"instance_group": [{"kind": "KIND_CPU"}]})}}
    assert server.request("/v2/repository/models/any/load", json.dumps(moved).encode())[0] == 200
    assert devices_of(server, "any") == {2} and answer(server, "any", ROW) == [[2, 10, 6, 8]]


def test_steps_that_do_not_fit_each_other_are_no_fault_of_a_client(serve, tmp_path):
    twice = "(float[N, L] x) => (float[N, K] y) { y = Concat<axis = 1>(x, x) }"
    add_model(tmp_path / "r", "twice", twice)
    add_model(tmp_path / "r", "double", DOUBLE)
    steps = step("twice", "x", "t"), step("double", "t", "y")
    add_model(tmp_path / "r", "fixed", config=ensemble(tensors([4]), *steps))
    add_model(tmp_path / "r", "free", config=ensemble(tensors([-1]), *steps))
    server = serve(arguments=["--model-repository", tmp_path / "r"])
    assert [post(server, name, ROW)[0] for name in ("fixed", "free")] == [500, 400]
    assert "pipeline fixed failed: model 'double'" in server.log.read_text()
