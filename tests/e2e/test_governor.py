"""What each training policy does to real jobs."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from serving import CORES, ONE_STREAM, blocked, metric, needs_two_cores, spin_for
from watching import cpu_seconds

from harness.colocation import TRAIN
from harness.product import cotenant, cotenant_json, wait_until


@pytest.mark.parametrize("os_priority", [True, False])
def test_slo_stops_a_job_while_inference_runs(serve, spawn, beat, os_priority):
    server = serve("spin", planning=ONE_STREAM, training={"os_priority": os_priority})
    job = beat()
    spawn(server.run_command(*job.command))
    assert (os.sched_getscheduler(job.pid) == os.SCHED_IDLE) == os_priority
    with ThreadPoolExecutor() as pool, blocked(server, pool, 2) as blocker:
        job.wait_stopped()
        assert not job.moves_within(0.2) and not blocker.done()
        assert "inference is running" in cotenant("status", "--url", server.url).stdout
    job.wait_running()
    assert metric(server, "governor_decisions_total", reason="allowance_spent") >= 1


def test_a_long_pause_is_broken_by_a_turn(serve, spawn, beat):
    server = serve("spin", planning=ONE_STREAM, training={"max_pause_s": 0.5})
    job = beat()
    spawn(server.run_command(*job.command))
    job.wait_running()
    with ThreadPoolExecutor() as pool, blocked(server, pool, 2.5) as blocker:
        wait_until(
            lambda: metric(server, "governor_decisions_total", reason="forced_turn"), "a turn"
        )
        assert not blocker.done()


def test_uncontrolled_never_stops_a_job(serve, spawn, beat):
    server = serve(
        "spin", planning=ONE_STREAM, training={"policy": "uncontrolled", "os_priority": False}
    )
    job = beat()
    spawn(server.run_command(*job.command))
    job.wait_running()
    with ThreadPoolExecutor() as pool, blocked(server, pool):
        assert job.moves_within(0.2)
    assert metric(server, "governor_asleep_seconds_total") == 0


def test_gpucolo_sleeps_a_job_when_batches_pass_the_set_point(serve, spawn, beat):
    training = {"policy": "gpucolo", "inner_period_s": 0.3, "iteration_s": 0.1}
    server = serve({"name": "light", "slo_ms": 100, "set_point_ms": 0.001}, training=training)
    job = beat()
    spawn(server.run_command(*job.command))
    job.wait_running()
    cotenant_json("load", "--url", server.url, "--model", "light", "--rate", 50, "--seconds", 1.5)
    assert metric(server, "governor_asleep_seconds_total") > 0.3
    wait_until(lambda: metric(server, "governor_iteration_sleep_seconds") == 0, "sleep to end")


ESCAPER = f"""
import os, threading, time
def escape():
    os.sched_setaffinity(0, {CORES})
    print(os.getpid(), flush=True)
    time.sleep(60)
time.sleep(0.3)
threading.Thread(target=escape).start()
"""


@needs_two_cores
def test_static_splits_the_cores_and_holds_later_threads_to_it(serve, spawn):
    devices = [{"kind": "cpu", "cores": CORES[:2]}]
    server = serve("double", devices=devices, training={"policy": "static"})
    assert [piece["units"] for piece in server.status()["devices"][0]["slices"]] == [1]
    job = spawn(server.run_command(sys.executable, "-c", ESCAPER), stdout=subprocess.PIPE)
    threads = [
        int(path.name) for path in Path(f"/proc/{int(job.stdout.readline())}/task").iterdir()
    ]
    assert len(threads) == 2
    wait_until(lambda: all(os.sched_getaffinity(t) == {CORES[1]} for t in threads), "the share", 5)


SPINNERS = """
import os, sys
for _ in range(int(sys.argv[1]) - 1):
    if os.fork() == 0:
        break
os.write(1, b"%d\\n" % os.getpid())
while True:
    pass
"""
CLIENT = """
import json, sys, urllib.request
turns = {"name": "turns", "datatype": "INT64", "shape": [1], "data": [int(sys.argv[2])]}
body = json.dumps({"inputs": [turns]}).encode()
urllib.request.urlopen(sys.argv[1] + "/v2/models/spin/infer", body)
"""


@needs_two_cores
def test_a_job_leaves_a_busy_slices_core_and_runs_on_the_other(serve, spawn):
    devices = [{"kind": "cpu", "cores": CORES[:2], "slice_sizes": [1]}]
    server = serve(
        "spin", devices=devices, planning={"replan": False}, training={"os_priority": False}
    )
    inputs = spin_for(server, 60)
    job = spawn(server.run_command(sys.executable, "-S", "-c", SPINNERS, 3), stdout=subprocess.PIPE)
    workers = [int(job.stdout.readline()) for _ in range(3)]
    client = spawn([sys.executable, "-c", CLIENT, server.url, int(inputs["turns"][0])])

    def cores():
        return {frozenset(os.sched_getaffinity(pid)) for pid in workers}

    wait_until(lambda: [len(each) for each in cores()] == [1], "the job to leave one core")
    before = sum(map(cpu_seconds, workers))
    wait_until(lambda: sum(map(cpu_seconds, workers)) > before + 0.2, "the job to run on")
    assert server.status()["devices"][0]["governor"]["reason"] == "off_busy_cores"
    client.kill()
    wait_until(lambda: cores() == {frozenset(CORES[:2])}, "the job to get both cores back")


@pytest.mark.parametrize("cores", [1, pytest.param(2, marks=needs_two_cores)])
def test_a_job_with_more_workers_gets_no_more_than_one_with_fewer(serve, spawn, cores):
    server = serve(
        "double", devices=[{"kind": "cpu", "cores": CORES[:cores]}], training={"os_priority": False}
    )
    trees = []
    for workers in (6, 1):
        command = server.run_command(sys.executable, "-S", "-c", SPINNERS, workers)
        job = spawn(command, stdout=subprocess.PIPE)
        trees.append([int(job.stdout.readline()) for _ in range(workers)])
    time.sleep(1.5)
    before = [sum(map(cpu_seconds, tree)) for tree in trees]
    time.sleep(4)
    many, few = (
        sum(map(cpu_seconds, tree)) - start for tree, start in zip(trees, before, strict=True)
    )
    assert 0.5 < many / few < 2


def test_an_unmodified_pytorch_script_trains_to_its_end_beside_traffic(serve, spawn):
    server = serve({"name": "light", "slo_ms": 200})
    job = spawn(server.run_command(*TRAIN, "--steps", 40), stdout=subprocess.PIPE)
    traffic = cotenant_json(
        "load", "--url", server.url, "--model", "light", "--rate", 50, "--seconds", 5
    )
    lines = job.communicate(timeout=200)[0].splitlines()
    assert (job.returncode, len(lines), traffic["models"]["light"]["errors"]) == (0, 160, 0)
