"""Capturing runs as CUDA graphs, on the fake GPU with an engine made for it."""

import csv
import io
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from fake_gpu import LIBRARIES
from gpu_serving import given_profiles, pinned_plan, rows_of

from harness.product import cotenant


def environment(gpu, graphs="1"):
    engine = str(LIBRARIES / "libengine.so.1")
    return gpu.env | {"COTENANT_TORCH_ENGINE": engine, "COTENANT_CUDA_GRAPHS": graphs}


def model(folder, manner):
    (folder / "copy.pt").write_text(manner)
    return {"name": "copy", "path": folder / "copy.pt", "max_batch": 4}


def launched(gpu):
    return len((gpu.folder / "launched").read_text().split())


def start(serve, gpu, folder, manner):
    return serve(
        model(folder, manner),
        env=environment(gpu),
        profiles=given_profiles(folder, "copy"),
        planning=pinned_plan(folder, [("copy", 4, 4)]),
    )


def check_copies(server, sizes):
    def check(index):
        sent = rows_of(sizes[index], first=100.0 * index)
        assert np.array_equal(server.infer("copy", {"x": sent})["y"], sent)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(check, range(len(sizes))))


def test_warm_sizes_are_replayed_and_others_reach_the_engine(serve, fake, tmp_path):
    gpu = fake()
    server = start(serve, gpu, tmp_path, "plain")
    before = launched(gpu)
    check_copies(server, [1, 2, 3, 4, 1, 1] * 10)
    assert launched(gpu) == before

    # This one outgrows the buffer that the graphs read.
    check_copies(server, [500])
    check_copies(server, [1, 2, 3, 4])
    assert launched(gpu) == before + 1
    assert "kernel by kernel" not in server.log.read_text()


@pytest.mark.parametrize(
    ("manner", "reason"),
    [
        ("waits", "it waits for the GPU"),
        ("uploads", "it copies to or from the host"),
        ("differs", "a replay gives another answer"),
    ],
)
def test_what_no_graph_can_stand_in_for_runs_as_it_is(serve, fake, tmp_path, manner, reason):
    gpu = fake()
    server = start(serve, gpu, tmp_path, manner)
    before = launched(gpu)
    for rows in (1, 2, 3):
        check_copies(server, [rows])
    assert launched(gpu) == before + 3
    assert server.log.read_text().count(f"kernel by kernel, not as a CUDA graph: {reason}") == 1
    if manner == "waits":
        assert gpu.violations() == 2 * ["a wait for a capturing stream"]
        (gpu.folder / "violations").unlink()


def test_a_profile_states_the_time_that_launching_takes(fake, tmp_path):
    config = tmp_path / "cotenant.yaml"
    devices = [{"kind": "cuda", "slice_sizes": [1, 15]}]
    config.write_text(
        json.dumps({"devices": devices, "models": [model(tmp_path, "plain")]}, default=str)
    )

    def launch_ms(graphs):
        result = cotenant("profile", config, env=environment(fake(), graphs))
        assert result.returncode == 0, result.stderr
        rows = list(csv.DictReader(io.StringIO(result.stdout)))
        assert all(float(row["launch_ms"]) <= float(row["latency_ms"]) for row in rows)
        return max(float(row["launch_ms"]) for row in rows)

    assert launch_ms("0") >= 2 > launch_ms("1")
