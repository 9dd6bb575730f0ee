"""Requests that run in pieces, and models that pre-empt each other."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import parser
from serving import ONE_CORE, metric, post, tensor

from harness.product import wait_until

FIXED = {"replan": False}
TIGHT = {"name": "double", "slo_ms": 20}


def rows(count):
    return np.linspace(-1, 1, count, dtype=np.float32).reshape(count, 1, 1)


@pytest.fixture
def slow_model(tmp_path, onnx_files):
    """Makes `heavy` with the inputs and outputs of another graph beside its own."""

    def make(text):
        model = onnx.load(onnx_files["heavy"])
        extra = parser.parse_graph(f"extra {text}")
        for field in ("input", "output", "node", "initializer"):
            getattr(model.graph, field).extend(getattr(extra, field))
        onnx.save(model, tmp_path / "slow.onnx")
        return {"name": "slow", "path": tmp_path / "slow.onnx", "max_batch": 4}

    return make


def test_pieces_give_each_row_its_own_answer(serve, slow_model):
    model = slow_model("(string[N, 2] s) => (string[N, 2] t) { t = Identity(s) }")
    server = serve(TIGHT, model, planning=FIXED)
    x = rows(12)
    s = np.array([["é" * i, f"row {i}"] for i in range(12)], dtype=object)
    status, reply = post(
        server, "slow", tensor("x", x.tolist()), tensor("s", s.tolist(), datatype="BYTES")
    )
    assert status == 200 and metric(server, "batches_total", model="slow") > 1
    assert metric(server, "requests_total", model="slow") == 1
    y, t = reply["outputs"]
    assert (t["shape"], t["data"]) == ([12, 2], s.ravel().tolist())
    for i in (0, 5, 11):
        one = tensor("x", x[i : i + 1].tolist()), tensor("s", [["", ""]], datatype="BYTES")
        assert post(server, "slow", *one)[1]["outputs"][0]["data"] == pytest.approx(
            [y["data"][i]], abs=1e-6
        )


@pytest.mark.parametrize(
    ("index", "message"), [("Identity(id)", "element 6 is 99"), ("Mul(id, id)", "in rows ")]
)
def test_a_bad_row_fails_its_whole_request_once(serve, slow_model, index, message):
    model = slow_model(
        f"""(int64[N] id) => (float[N] v) <float[3] table = {{10, 20, 30}}> {{
        index = {index} v = Gather(table, index) }}"""
    )
    server = serve(TIGHT, model, planning=FIXED)
    ids = tensor("id", [0] * 6 + [99] + [0] * 5, datatype="INT64")
    status, reply = post(server, "slow", tensor("x", rows(12).tolist()), ids)
    assert status == 400 and message in reply["error"]
    assert metric(server, "requests_total", model="slow") == 1
    assert metric(server, "queued_requests") == 0


def test_pieces_whose_outputs_differ_in_width_are_run_again_whole(serve, slow_model):
    model = slow_model(
        """(int64[N, 1] length) => (int64[N, W] padded)
        <int64[1] zero = {0}, int64[1] one = {1}, int64[1, 8] counting = {1, 2, 3, 4, 5, 6, 7, 8}> {
        most = ReduceMax(length) end = Reshape(most, one) ends = Max(end, one)
        positions = Slice(counting, zero, ends, one) inside = LessOrEqual(positions, length)
        padded = Cast<to = 7>(inside) }"""
    )
    server = serve(TIGHT, model, planning=FIXED)
    lengths = np.array([[1]] * 11 + [[5]])
    reply = server.infer("slow", {"x": rows(12), "length": lengths})
    np.testing.assert_array_equal(reply["padded"], np.arange(1, 6) <= lengths)


def test_rows_that_interact_are_never_split(serve, slow_model):
    model = slow_model("(float[N] a) => (float[N] b) { b = Softmax<axis = 0>(a) }")
    server = serve(TIGHT, {"name": "slow", "path": model["path"]}, planning=FIXED)
    reply = server.infer("slow", {"x": rows(10), "a": np.zeros(10, np.float32)})
    np.testing.assert_allclose(reply["b"], 0.1, rtol=1e-6)
    assert metric(server, "batches_total", model="slow") == 1


def test_a_tight_model_is_answered_during_a_run_that_cannot_be_split(serve):
    server = serve(TIGHT, "spin", devices=ONE_CORE, planning=FIXED)

    def nice_values():
        tasks = (task for pid in server.workers() for task in Path(f"/proc/{pid}/task").iterdir())
        streams = (task for task in tasks if (task / "comm").read_text() == "stream\n")
        return {os.getpriority(os.PRIO_PROCESS, int(task.name)) for task in streams}

    with ThreadPoolExecutor(1) as pool:
        long_run = pool.submit(server.infer, "spin", {"turns": np.array([3000])})
        wait_until(lambda: len(nice_values()) > 1, "a thread of the lower level")
        x = np.ones((1, 4), np.float32)
        assert (server.infer("double", {"x": x})["y"] == 2).all()
        assert not long_run.done()
    own = os.getpriority(os.PRIO_PROCESS, 0)
    assert nice_values() == {own, min(own + 10, 19)}
