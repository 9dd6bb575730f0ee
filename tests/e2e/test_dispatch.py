"""Queues, batches and slices in a running server."""

import json
import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
from serving import CORES, ONE_STREAM, blocked, metric, needs_two_cores, post, tensor

from harness.product import cotenant_json, wait_until

ROW = tensor("x", [[1, 2, 3, 4]])


@pytest.fixture
def pool():
    with ThreadPoolExecutor(40) as threads:
        yield threads


def test_requests_batch_by_shape_and_each_gets_its_own_rows(serve, pool):
    server = serve("spin", {"name": "ragged", "slo_ms": 60_000}, planning=ONE_STREAM)
    sent = [np.full((1 + i % 3, 2 + i % 2), i, np.float32) for i in range(24)]
    with blocked(server, pool):
        replies = [pool.submit(server.infer, "ragged", {"x": x}) for x in sent]
    for x, reply in zip(sent, replies, strict=True):
        np.testing.assert_array_equal(reply.result()["y"], 2 * x, strict=True)
    assert metric(server, "batches_total", model="ragged") < len(sent)


def test_models_whose_rows_are_not_independent_run_unbatched(serve, pool):
    server = serve("spin", "total", "across_rows", planning=ONE_STREAM)
    sent = [np.full((2, 4), i, np.float32) for i in range(6)]
    with blocked(server, pool):
        totals = [pool.submit(server.infer, "total", {"x": x}) for x in sent]
        softened = [pool.submit(server.infer, "across_rows", {"x": x}) for x in sent]
    assert [total.result()["y"].item() for total in totals] == [x.sum() for x in sent]
    assert all(np.allclose(reply.result()["y"], 0.5) for reply in softened)


def test_one_clients_values_never_change_anothers_answer(serve, pool):
    server = serve("spin", "scaled", planning=ONE_STREAM)
    with blocked(server, pool):
        sent = [np.full((1, 4096), value, np.float32) for value in (1, 100, 3)]
        replies = [pool.submit(server.infer, "scaled", {"x": x}) for x in sent]
    assert all((reply.result()["y"] == 1).all() for reply in replies)


def test_one_bad_request_does_not_fail_its_batch(serve, pool):
    server = serve("spin", "lookup", planning=ONE_STREAM)
    with blocked(server, pool):
        inputs = [tensor("id", [[i]], datatype="INT64") for i in (0, 1, 99, 2)]
        replies = [pool.submit(post, server, "lookup", each) for each in inputs]
    assert [reply.result()[0] for reply in replies] == [200, 200, 400, 200]
    assert replies[3].result()[1]["outputs"][0]["data"] == [30]


def test_exactly_max_queue_wait_and_the_next_gets_503_at_once(serve, pool):
    server = serve("spin", {"name": "double", "max_queue": 3}, planning=ONE_STREAM)
    with blocked(server, pool, 2) as blocker:
        waiting = [pool.submit(post, server, "double", ROW) for _ in range(3)]
        wait_until(lambda: metric(server, "queued_requests") == 3, "three to queue")
        body = json.dumps({"inputs": [ROW]}).encode()
        status, headers, _ = server.request("/v2/models/double/infer", body)
        assert (status, headers["Retry-After"], blocker.done()) == (503, "1", False)
    assert [reply.result()[0] for reply in waiting] == [200] * 3
    assert server.status()["models"]["double"]["attainment"] == 0.75


@pytest.mark.parametrize(
    ("keys", "outcome"),
    [({"max_wait_ms": 100}, "expired"), ({"slo_ms": 100, "late": "reject"}, "late")],
)
def test_a_hopeless_request_is_answered_while_the_stream_is_still_blocked(
    serve, pool, keys, outcome
):
    server = serve("spin", {"name": "double", **keys}, planning=ONE_STREAM)
    with blocked(server, pool, 2) as blocker:
        assert (post(server, "double", ROW)[0], blocker.done()) == (503, False)
    assert metric(server, "requests_total", model="double", outcome=outcome) == 1


def test_a_request_whose_client_left_is_not_run(serve, pool):
    server = serve("spin", "double", planning=ONE_STREAM)
    url, body = urlsplit(server.url), json.dumps({"inputs": [ROW]})
    with blocked(server, pool), socket.create_connection((url.hostname, url.port)) as client:
        head = f"POST /v2/models/double/infer HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n"
        client.sendall((head + body).encode())
    wait_until(
        lambda: metric(server, "requests_total", outcome="abandoned") == 1, "it to be dropped"
    )
    assert metric(server, "requests_total", model="double", outcome="served") == 0


def test_sigterm_goes_unready_and_finishes_what_it_accepted(serve, pool):
    server = serve("spin", "double", planning=ONE_STREAM)
    with blocked(server, pool, 2):
        accepted = pool.submit(post, server, "double", ROW)
        wait_until(lambda: metric(server, "queued_requests") == 1, "the request to queue")
        server.process.terminate()
        wait_until(lambda: server.request("/v2/health/ready")[0] != 200, "readiness to go")
        assert post(server, "double", ROW)[0] == 503
    assert accepted.result()[0] == 200
    assert server.process.wait(10) == 0 and not server.socket.exists()


def test_an_overloaded_model_does_not_take_anothers_slo(serve):
    server = serve(
        {"name": "heavy", "slo_ms": 300, "max_queue": 200}, {"name": "light", "slo_ms": 300}
    )
    traffic = ["--model", "heavy", "--rate", 1500, "--model", "light", "--rate", 40]
    result = cotenant_json("load", "--url", server.url, *traffic, "--seconds", 5)["models"]
    assert result["heavy"]["attainment"] < 0.5
    assert result["light"]["attainment"] > 0.97 and result["light"]["errors"] == 0
    assert server.status()["models"]["heavy"]["requests"] == result["heavy"]["requests"]


def stream_cores(server):
    (worker,) = server.workers()
    threads = Path(f"/proc/{worker}/task").iterdir()
    streams = [thread for thread in threads if (thread / "comm").read_text() == "stream\n"]
    return sorted(sorted(os.sched_getaffinity(int(thread.name))) for thread in streams)


def test_the_server_keeps_to_its_affinity(serve):
    server = serve("double", prefix=["taskset", "-c", str(CORES[-1])])
    assert server.status()["devices"][0]["cores"] == [CORES[-1]]
    assert stream_cores(server) == [[CORES[-1]]]


@needs_two_cores
def test_a_pinned_plan_puts_each_slice_on_its_own_core(serve, tmp_path):
    slices = [
        {"units": 1, "streams": 1, "models": [{"name": name, "batch": 2, "rate": 1.0}]}
        for name in ("double", "negate")
    ]
    plan = tmp_path / "plan.json"
    plan.write_text(json.dumps({"version": 1, "devices": [{"slices": slices}]}))
    server = serve("double", "negate", arguments=["--plan", plan])
    assert server.status()["devices"][0]["slices"] == slices
    assert post(server, "negate", ROW)[1]["outputs"][0]["data"] == [-1, -2, -3, -4]
    assert stream_cores(server) == [[core] for core in CORES[:2]]


@needs_two_cores
@pytest.mark.parametrize("rows", [1, 4])
def test_replanning_takes_a_device_as_load_rises_and_gives_it_back(serve, tmp_path, rows):
    devices = [{"kind": "cpu", "cores": [core]} for core in CORES[:2]]
    server = serve({"name": "heavy", "slo_ms": 400}, devices=devices, planning={"period_s": 2})

    def devices_in_use():
        return sum(bool(device["slices"]) for device in server.status()["devices"])

    assert devices_in_use() == 1
    start = time.monotonic()
    for _ in range(10):
        server.infer("heavy", {"x": np.ones((1, 1, 1), np.float32)})
    one_core_rate = 10 / (time.monotonic() - start)
    inputs = tmp_path / "inputs.json"
    inputs.write_text(json.dumps({"data": [{"x": {"content": [1] * rows, "shape": [rows, 1, 1]}}]}))
    traffic = ["--model", "heavy", "--input-data", inputs, "--seconds", 7]
    traffic += ["--rate", 1.2 * one_core_rate / rows]
    assert cotenant_json("load", "--url", server.url, *traffic)["models"]["heavy"]["errors"] == 0
    assert devices_in_use() == 2
    wait_until(lambda: devices_in_use() == 1, "the second device to fall free")
    assert server.status()["replans"] >= 2
