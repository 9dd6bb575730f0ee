"""`cotenant plan --verify`."""

import json
import os
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from gpu_serving import CUDA, given_profiles

from harness.product import COTENANT, cotenant, cotenant_json, wait_until
from harness.repositories import save_onnx

HEADER = "model,units,batch,latency_ms"


@pytest.fixture
def config(tmp_path, onnx_files):
    """Writes a configuration for one core. Its profile says that every model takes 0.1 ms."""

    def write(*models, profile=None, **keys):
        models = [{"path": onnx_files.get(model["name"]), **model} for model in models]
        rows = [f"{model['name']},1,1,0.1" for model in models]
        (tmp_path / "p.csv").write_text(profile or "\n".join([HEADER, *rows]))
        devices = [{"kind": "cpu", "cores": [min(os.sched_getaffinity(0))]}]
        whole = {"devices": devices, "profiles": "p.csv", "models": models, **keys}
        (tmp_path / "c.yaml").write_text(json.dumps(whole, default=str))
        return tmp_path / "c.yaml"

    return write


def verify(file, *arguments):
    # `turns` plans at once, and the plan is not what these tests are about.
    return cotenant("plan", file, "--verify", "--seconds", 1, "--policy", "turns", *arguments)


def test_models_logs_and_pipelines_are_sent_their_traffic_and_upstreams_nothing(config, tmp_path):
    (tmp_path / "log.csv").write_text("time_s\n" + "".join(f"{i / 100}\n" for i in range(1000)))
    stages = [{"model": "negate"}, {"model": "subtract", "inputs": {"a": "negate/y"}}]
    through_upstream = [{"model": "light"}, {"model": "far", "inputs": {"x": "light/y"}}]
    with socket.create_server(("127.0.0.1", 0)) as upstream:
        url = f"http://127.0.0.1:{upstream.getsockname()[1]}"
        file = config(
            {"name": "double", "slo_ms": 20_000, "rate": 100},
            {"name": "ragged", "slo_ms": 20_000, "arrivals": "log.csv"},
            {"name": "negate"},
            {"name": "subtract"},
            {"name": "light"},
            {"name": "far", "upstream": url, "upstream_units": 0, "rate": 5},
            pipelines=[
                {"name": "both", "slo_ms": 20_000, "rate": 100, "stages": stages},
                {"name": "remote", "slo_ms": 20_000, "rate": 5, "stages": through_upstream},
            ],
            server={"token_file": "not-on-this-machine"},
        )
        result = verify(file, "--json", "--scale", 2)
        upstream.setblocking(False)
        with pytest.raises(BlockingIOError):
            upstream.accept()
    assert result.returncode == 0, result.stderr
    found = json.loads(result.stdout)["verify"]
    assert (found["holds"], found["not_verified"]) == (True, ["far", "remote"])
    assert list(found["models"]) == ["double", "ragged", "both"]
    for model in found["models"].values():
        measured = model["measured"]
        assert model["rate"] == pytest.approx(200, rel=0.01) and 60 < measured["requests"] < 130
        assert (model["promised"]["attainment"], measured["attainment"]) == (1, 1)
        assert 0.9 < measured["interval"][0] < 1 and model["promised"]["tail_ms"] > 0
    assert len(found["trials"]) > 1 and found["highest_rate"] >= 599


def test_a_saved_plan_is_the_one_that_is_verified(config, tmp_path):
    slices = [{"units": 1, "streams": 1, "models": [{"name": "double", "batch": 3, "rate": 50}]}]
    (tmp_path / "plan.json").write_text(json.dumps({"version": 1, "devices": [{"slices": slices}]}))
    file = config(
        {"name": "double", "slo_ms": 20_000, "rate": 50},
        profile=f"{HEADER}\ndouble,1,1,0.1\ndouble,1,8,0.2",
        planning={"plan": "plan.json"},
    )
    result = cotenant("plan", file, "--verify", "--seconds", 1)
    assert result.returncode == 0 and "double: batch 3," in result.stdout


def test_a_model_that_was_sent_nothing_is_not_said_to_hold(config):
    said = verify(config({"name": "double", "slo_ms": 20_000, "rate": 1e-4})).stdout
    assert "unclear" in said and "No request was due" in said and "held" not in said


def test_a_plan_from_a_false_profile_is_found_out(config):
    result = verify(config({"name": "heavy", "slo_ms": 1, "rate": 30}))
    assert result.returncode == 4, result.stderr
    row = next(line.split() for line in result.stdout.splitlines() if line.endswith("missed"))
    assert (row[0], row[6], row[7]) == ("heavy", "100.00", "0.00")
    assert "Too few requests" in result.stdout
    assert "No rate held" in result.stdout and "The plan does not hold" in result.stdout


def test_a_configuration_without_profiles_is_profiled_beside_a_running_server(config, serve):
    other = serve("negate")
    file = config({"name": "double", "slo_ms": 20_000, "rate": 50, "max_batch": 2}, profiles=None)
    result = verify(file)
    assert result.returncode == 0 and "The plan holds" in result.stdout, result.stderr
    assert other.status()["models"]["negate"]["requests"] == 0


def test_every_sample_is_sent(config, tmp_path):
    samples = [{"id": [1]}] * 4 + [{"id": {"content": [0, 1, 7], "shape": [3, 1]}}]
    (tmp_path / "in.json").write_text(json.dumps({"data": samples}))
    result = verify(config({"name": "lookup", "rate": 200, "sample_inputs": "in.json"}))
    assert result.returncode == 2 and "sample_inputs" in result.stderr


def test_without_samples_the_profiles_mix_is_sent(config, tmp_path):
    graph = """(float[N, L] x) => (float[3, 4] y) <int64[2] twelve = {3, 4}> {
        y = Reshape(x, twelve) }"""
    model = {"name": "m", "path": save_onnx(graph, tmp_path / "m.onnx"), "rate": 50}
    profile = f"{HEADER},shape,mix_share,mix_rows,mix_shape\nm,1,1,0.1,48,1,1,"
    assert verify(config(model | {"slo_ms": 20_000}, profile=profile + "12")).returncode == 0
    assert "refuses made-up inputs" in verify(config(model, profile=profile + "24")).stderr


@pytest.mark.parametrize(
    ("model", "keys", "named"),
    [
        ({}, {"devices": [{"kind": "modelled", "units": 4}]}, "modelled"),
        ({"path": None}, {}, "`path`"),
        ({"path": "gone.onnx"}, {"profiles": None}, "gone.onnx"),
        ({"rate": None}, {}, "`rate`"),
    ],
)
def test_what_this_machine_cannot_serve_is_refused_at_once(config, model, keys, named):
    result = verify(config({"name": "double", "rate": 5, **model}, **keys))
    assert (result.returncode, result.stdout) == (2, "") and named in result.stderr


@pytest.mark.parametrize("flags", [["--sweep-slo", "2x"], ["--devices", 2], ["--seconds", 0]])
def test_flags_that_cannot_go_with_it_are_refused(config, flags):
    result = cotenant("plan", config({"name": "double", "rate": 5}), "--verify", *flags)
    assert (result.returncode, result.stdout) == (2, "") and flags[0] in result.stderr


def test_a_plan_for_a_gpu_is_served_on_its_slices(config, fake, tmp_path):
    gpu = fake()
    models = [{"name": name, "slo_ms": 20_000, "rate": 50} for name in ("double", "negate")]
    file = config(*models, devices=CUDA, profiles=given_profiles(tmp_path, "double", "negate"))
    flags = ["--verify", "--seconds", 1, "--policy", "gslice"]
    plan = cotenant_json("plan", file, *flags, env=gpu.env)
    assert plan["verify"]["holds"]
    (device,) = plan["devices"]
    sizes = {8 * each["units"] for each in device["slices"]}
    assert len(device["slices"]) == 2 and {run.sms for run in gpu.runs()[-20:]} <= sizes


def test_ctrl_c_leaves_no_process_and_no_file(config, spawn, tmp_path):
    file = config({"name": "double", "slo_ms": 20_000, "rate": 0.01})
    (scratch := tmp_path / "scratch").mkdir()
    env = os.environ | {"TMPDIR": str(scratch), "COTENANT_SOCKET": str(scratch / "jobs.sock")}
    command = [COTENANT, "plan", file, "--verify", "--policy", "turns", "--seconds", 1000]
    process = spawn(command, env=env, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL)
    assert any("sending the planned traffic" in line for line in process.stderr)
    tasks = Path(f"/proc/{process.pid}/task").glob("*/children")
    workers = [pid for task in tasks for pid in task.read_text().split()]
    process.send_signal(signal.SIGINT)
    assert workers and process.wait(30) == 1
    wait_until(lambda: not any(Path("/proc", pid).exists() for pid in workers), "workers to end")
    assert list(scratch.iterdir()) == []
