"""What the tests of a running server share."""

import json
import os
import time
from contextlib import contextmanager

import numpy as np
import pytest

from harness.product import Server, wait_until

CORES = sorted(os.sched_getaffinity(0))
ONE_CORE = [{"kind": "cpu", "cores": CORES[:1]}]
ONE_STREAM = {"policy": "turns", "replan": False}
needs_two_cores = pytest.mark.skipif(len(CORES) < 2, reason="this needs two cores")


def tensor(name, data, shape=None, datatype="FP32"):
    shape = list(np.shape(data)) if shape is None else shape
    return {"name": name, "datatype": datatype, "shape": shape, "data": data}


def post(server, model, *inputs, **fields):
    """The status and the parsed body of a JSON request."""
    body = json.dumps({"inputs": inputs, **fields}).encode()
    status, _, reply = server.request(f"/v2/models/{model}/infer", body)
    return status, json.loads(reply)


metric = Server.metric


def spin_for(server, seconds):
    """Inputs that keep the `spin` model busy for about that long."""
    times = []
    for _ in range(3):
        start = time.monotonic()
        server.infer("spin", {"turns": np.array([100])})
        times.append(time.monotonic() - start)
    return {"turns": np.array([int(100 * seconds / min(times))])}


@contextmanager
def blocked(server, pool, seconds=1.0):
    """Holds a server's only stream with the `spin` model, so that requests queue behind it."""
    inputs = spin_for(server, seconds)
    blocker = pool.submit(server.infer, "spin", inputs)
    time.sleep(0.1)
    wait_until(lambda: metric(server, "queued_requests") == 0, "the stream to take the blocker")
    yield blocker
    blocker.result()
