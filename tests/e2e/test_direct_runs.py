"""A network thread runs a lone, brief request itself, and never waits long for a worker."""

import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import onnx
import pytest
from serving import ONE_CORE, ONE_STREAM, post, tensor

from harness.product import wait_until

ROW = tensor("x", [[1, 2, 3, 4]])


@pytest.fixture
def serve_brief(serve, tmp_path):
    """Serves a model whose profile says that it takes 10 microseconds."""

    def start(model, **keys):
        profiles = tmp_path / "profiles.csv"
        profiles.write_text(f"model,units,batch,latency_ms\n{model},1,1,0.01\n")
        entry = {"name": model, "max_batch": 1, **keys}
        return serve(entry, profiles=profiles, devices=ONE_CORE, planning=ONE_STREAM)

    return start


def sleeps(server, name):
    """How often the front process's threads of that name have gone to sleep."""
    count = 0
    for thread in Path(f"/proc/{server.process.pid}/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):
            status = (thread / "status").read_text()
            if status.startswith(f"Name:\t{name}\n"):
                count += int(re.search(r"^voluntary_ctxt_switches:\s*(\d+)", status, re.M)[1])
    return count


@contextmanager
def frozen_request(server, waiter):
    """Sends a request to a stopped worker, and sees a thread of that name watch over it."""
    (worker,) = server.workers()
    os.kill(worker, signal.SIGSTOP)
    before = sleeps(server, waiter)
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(post, server, "double", ROW)
        wait_until(lambda: sleeps(server, waiter) > before + 3, f"{waiter} to wait for the worker")
        yield worker, reply
        status, body = reply.result()
    assert status == 200 and body["outputs"][0]["data"] == [2, 4, 6, 8]


@pytest.mark.parametrize("ending", [signal.SIGCONT, signal.SIGKILL])
def test_a_frozen_worker_does_not_hold_the_network_thread(serve_brief, ending):
    server = serve_brief("double")
    with frozen_request(server, "overruns") as (worker, reply):
        assert server.request("/v2/health/live")[0] == 200
        assert not reply.done()
        os.kill(worker, ending)
    assert post(server, "double", ROW)[0] == 200


def test_a_stopping_server_finishes_a_direct_run(serve_brief):
    server = serve_brief("double")
    with frozen_request(server, "overruns") as (worker, _):
        server.process.terminate()
        os.kill(worker, signal.SIGCONT)
    assert server.process.wait(30) == 0


def test_no_thread_spins_beside_a_job(serve_brief, spawn, beat):
    server = serve_brief("double")
    job = beat()
    spawn(server.run_command(*job.command))
    job.wait_running()
    with frozen_request(server, "stream") as (worker, _):
        os.kill(worker, signal.SIGCONT)


def test_inputs_that_the_engine_refuses_get_400(serve_brief):
    server = serve_brief("divide")
    a, b = (tensor("a", [6, 8, 9], datatype="INT64"), tensor("b", [2, 4], datatype="INT64"))
    assert post(server, "divide", a, b)[0] == 400
    status, body = post(server, "divide", a, {**a, "name": "b"})
    assert status == 200 and body["outputs"][0]["data"] == [1, 1, 1]


def test_a_large_reply_to_a_small_request_comes_whole(serve_brief, tmp_path):
    graph = "(int64[1] n) => (float[N] y) { y = ConstantOfShape<value = float[1] {7}>(n) }"
    path = tmp_path / "sevens.onnx"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 19]> m {graph}'), path)
    server = serve_brief("sevens", path=path)
    assert server.infer("sevens", {"n": np.array([20_000])})["y"].tolist() == [7] * 20_000
