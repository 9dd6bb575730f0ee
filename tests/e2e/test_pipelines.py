"""Graphs of models, served as one."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from serving import post, tensor

# 2x - (-x), through two branches that join.
DIAMOND = {
    "name": "triple",
    "slo_ms": 5000,
    "stages": [
        {"model": "double", "inputs": {"x": "value"}},
        {"model": "negate", "inputs": {"x": "value"}},
        {"model": "subtract", "inputs": {"a": "double/y", "b": "negate/y"}},
    ],
    "outputs": {"tripled": "subtract/difference", "doubled": "double/y"},
}


def test_a_pipeline_is_one_model_with_one_slo(serve):
    server = serve("double", "negate", "subtract", pipelines=[DIAMOND])
    metadata = json.loads(server.request("/v2/models/triple")[2])
    assert metadata["inputs"] == [{"name": "value", "datatype": "FP32", "shape": [-1, 4]}]
    sent = [np.full((1, 4), i, np.float32) for i in range(50)]
    with ThreadPoolExecutor(16) as pool:
        replies = pool.map(lambda x: server.infer("triple", {"value": x}), sent)
    for x, reply in zip(sent, replies, strict=True):
        assert (reply["tripled"] == 3 * x).all() and (reply["doubled"] == 2 * x).all()
    models = server.status()["models"]
    assert (models["triple"]["requests"], models["triple"]["attainment"]) == (50, 1)
    assert models["double"]["requests"] == 0
    assert (server.infer("double", {"x": sent[1]})["y"] == 2).all()


def test_unwired_tensors_are_the_pipelines_own_and_a_failing_stage_answers_once(serve):
    stages = [
        {"name": "a", "model": "double"},
        {"name": "b", "model": "double"},
        {"model": "lookup"},
    ]
    server = serve("double", "lookup", pipelines=[{"name": "fan", "stages": stages}])
    row = tensor("x", [[1, 2, 3, 4]])
    status, reply = post(server, "fan", row, tensor("id", [[1]], datatype="INT64"))
    assert [output["name"] for output in reply["outputs"]] == ["a/y", "b/y", "lookup/y"]
    status, reply = post(server, "fan", row, tensor("id", [[7]], datatype="INT64"))
    assert status == 400 and "lookup" in reply["error"]


@pytest.mark.parametrize(
    ("second", "said"),
    [
        ({"model": "negate", "inputs": {"x": "double/why"}}, "has no output 'why'"),
        ({"model": "negate", "inputs": {"z": "double/y"}}, "has no input 'z'"),
        ({"model": "negate", "inputs": {"x": "later/y"}}, "no earlier stage is named 'later'"),
        ({"model": "lookup", "inputs": {"id": "double/y"}}, "'id' takes INT64"),
    ],
)
def test_bad_wiring_names_its_line(serve, second, said):
    pipeline = {"name": "p", "stages": [{"model": "double"}, second]}
    with pytest.raises(RuntimeError, match=rf"cotenant.yaml:\d+: .*{said}"):
        serve("double", "negate", "lookup", pipelines=[pipeline])
