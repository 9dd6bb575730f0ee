"""`cotenant record`, and planning from its folder."""

import csv
import json
import os
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest
import yaml
from gpu_serving import given_profiles
from test_url_secrets import assert_no_secret, secret_url

from harness.product import COTENANT, cotenant, cotenant_json
from harness.repositories import add_model

ODD = '=naïve: "a", #1 モデル'
QUICKLY = ["--policy", "turns"]


def record(server, folder, *arguments):
    result = cotenant("record", "--url", server.url, "-o", folder, *arguments)
    assert result.returncode == 0, result.stderr
    config = yaml.safe_load((folder / "cotenant.yaml").read_text())
    return {entry["name"]: entry for entry in config["models"] + config.get("pipelines", [])}


def load(server, rates, *arguments, seconds=1.5):
    flows = [word for name, rate in rates.items() for word in ("--model", name, "--rate", rate)]
    sent = cotenant_json("load", "--url", server.url, "--seconds", seconds, *flows, *arguments)
    return {name: model["requests"] for name, model in sent["models"].items()}


def test_a_recording_is_planned_and_simulated_as_it_is_without_the_models(
    serve, onnx_files, tmp_path
):
    files = tmp_path / "files"
    add_model(files / "repository", "old", "(float[N] x) => (float[N] y) { y = Neg(x) }",
              "version_policy { all {} }", versions=(1, 2))  # fmt: skip
    shutil.copy(onnx_files["double"], files)
    upstream = secret_url(serve("negate", folder="peer").url.rsplit(":")[-1])
    stages = [{"model": ODD, "name": "first"}, {"model": "negate", "inputs": {"x": "first/y"}}]
    server = serve(
        {"name": ODD, "path": files / "double.onnx", "slo_ms": 5000, "max_batch": 2},
        {"name": "null", "path": files / "double.onnx", "slo_ms": 900, "max_batch": 2},
        {"name": "negate", "path": None, "upstream": upstream, "upstream_units": 0},
        pipelines=[{"name": "chain", "slo_ms": 5000, "stages": stages}],
        arguments=["--model-repository", files / "repository"],
    )
    sent = load(server, {ODD: 100, "negate": 40, "chain": 60})
    found = record(server, tmp_path / "here")
    server.stop()
    shutil.rmtree(files)
    folder = (tmp_path / "here").rename(tmp_path / "there")

    assert set(found) == {ODD, "null", "negate", "old", "old@1", "chain"}
    assert "rate" not in found["null"] and found["null"]["slo_ms"] == 900
    for name, count in sent.items():
        assert len((folder / found[name]["arrivals"]).read_text().split()) - count in (1, 2)
        assert found[name]["rate"] / count == pytest.approx(found[ODD]["rate"] / sent[ODD], 0.01)
    assert_no_secret("".join(file.read_text() for file in folder.iterdir()))

    def planned_rate(*arguments):
        plan = cotenant_json("plan", *arguments, *QUICKLY)
        places = [m for d in plan["devices"] for each in d["slices"] for m in each["models"]]
        return sum(place["rate"] for place in places if place["name"] == ODD)

    assert planned_rate(folder / "cotenant.yaml") == pytest.approx(found[ODD]["rate"], rel=0.1)
    assert planned_rate(folder, "--scale", 10) == pytest.approx(10 * found[ODD]["rate"], rel=0.1)
    simulated = cotenant_json("simulate", folder, *QUICKLY)["models"]
    assert simulated["chain"]["requests"] == pytest.approx(sent["chain"], rel=0.15)


def test_the_rows_that_clients_send_are_recorded_and_their_values_are_not(serve, tmp_path):
    server = serve({"name": "double", "slo_ms": 5000, "max_batch": 4})
    samples = [{"x": {"content": [31337.5] * 4 * rows, "shape": [rows, 4]}} for rows in (3, 7)]
    (tmp_path / "in.json").write_text(json.dumps({"data": samples}))
    load(server, {"double": 400}, "--input-data", tmp_path / "in.json")
    record(server, folder := tmp_path / "recording")
    with (folder / "profiles.csv").open() as file:
        mix = [row for row in csv.DictReader(file) if row["mix_share"]]
    shares = {int(row["mix_rows"]): float(row["mix_share"]) for row in mix}
    assert (shares[3], shares[7]) == pytest.approx((0.5, 0.5), abs=0.15)
    assert not any("31337.5" in file.read_text() for file in folder.iterdir())
    verified = cotenant_json("plan", folder, "--verify", "--seconds", 1, *QUICKLY)["verify"]
    assert verified["models"]["double"]["measured"]["requests"] > 50


def test_the_costs_are_those_that_live_traffic_showed(serve, tmp_path):
    (tmp_path / "p.csv").write_text("model,units,batch,latency_ms\nheavy,1,1,0.5\n")
    devices = [{"kind": "cpu", "cores": [min(os.sched_getaffinity(0))]}]
    server = serve({"name": "heavy", "slo_ms": 5000}, devices=devices, profiles=tmp_path / "p.csv")
    load(server, {"heavy": 25})
    record(server, folder := tmp_path / "recording")
    with (folder / "profiles.csv").open() as file:
        assert min(float(row["latency_ms"]) for row in csv.DictReader(file)) > 1.5


def test_a_gpus_recording_is_planned_without_a_gpu(serve, fake, tmp_path):
    profiles = given_profiles(tmp_path, "double")
    server = serve({"name": "double", "slo_ms": 5000}, env=fake().env, profiles=profiles)
    load(server, {"double": 100}, seconds=0.5)
    record(server, folder := tmp_path / "recording")
    no_gpu = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    (device,) = cotenant_json("plan", folder, *QUICKLY, env=no_gpu)["devices"]
    assert [each["units"] for each in device["slices"]] == [15]


def test_a_server_of_only_upstreams_is_recorded(serve, tmp_path):
    peer = serve("negate", folder="peer")
    server = serve({"name": "negate", "path": None, "upstream": peer.url})
    assert list(record(server, tmp_path / "recording")) == ["negate"]
    assert "negate" in cotenant_json("plan", tmp_path / "recording")["upstream"]


def test_watching_takes_only_what_comes_meanwhile_and_ctrl_c_ends_it(serve, spawn, tmp_path):
    server = serve("double", "negate")
    load(server, {"double": 50}, seconds=0.3)
    assert "rate" not in record(server, tmp_path / "quiet", "--seconds", 0.2)["double"]
    command = [COTENANT, "record", "--url", server.url, "-o", tmp_path / "busy", "--seconds", 600]
    watching = spawn(command, stdout=subprocess.PIPE)
    sent = load(server, {"negate": 100})
    watching.send_signal(signal.SIGINT)
    rows = {row[0]: row[1] for row in map(str.split, watching.stdout) if row}
    assert watching.wait() == 0
    assert rows["double"] == "0" and 0 < int(rows["negate"]) <= sent["negate"]


def test_the_mix_is_that_of_the_watched_time(serve, spawn, tmp_path):
    server = serve("double")
    for _ in range(30):
        server.infer("double", {"x": np.ones((500, 4), np.float32)})
    command = [COTENANT, "record", "--url", server.url, "-o", tmp_path / "out", "--seconds", 1]
    watching = spawn(command)
    while watching.poll() is None:
        server.infer("double", {"x": np.ones((2, 4), np.float32)})
        time.sleep(0.03)
    with (tmp_path / "out/profiles.csv").open() as file:
        assert {row.get("mix_rows") or "2" for row in csv.DictReader(file)} == {"2"}


def test_the_token_is_needed_and_is_not_recorded(serve, tmp_path):
    (tmp_path / "token").write_text("s3cret-token")
    server = serve("double", arguments=["--token-file", tmp_path / "token"])
    refused = cotenant("record", "--url", server.url, "-o", tmp_path / "out")
    assert refused.returncode == 1 and "401" in refused.stderr
    assert server.request("/cotenant/arrivals?model=double")[0] == 401
    assert " says: 401" in cotenant("status", "--url", server.url).stderr
    assert not (tmp_path / "out").exists()
    record(server, tmp_path / "out", "-H", "Authorization: Bearer s3cret-token")
    assert_no_secret("".join(file.read_text() for file in (tmp_path / "out").iterdir()))


def test_only_an_unedited_recording_is_replaced(serve, tmp_path):
    server, folder = serve("double"), tmp_path / "out"
    record(server, folder)
    load(server, {"double": 100}, seconds=0.5)
    assert "arrivals" in record(server, folder)["double"]
    for name, says in (("notes.txt", "no part of a recording"), ("cotenant.yaml", "been edited")):
        (folder / name).write_text("mine")
        result = cotenant("record", "--url", server.url, "-o", folder)
        assert result.returncode == 2 and f"{name} " in result.stderr and says in result.stderr
        assert (folder / name).read_text() == "mine"
        (folder / name).unlink()


def test_more_traffic_is_planned_on_more_devices(tmp_path):
    (tmp_path / "p.csv").write_text("model,units,batch,latency_ms\nm,1,1,10\n")
    (tmp_path / "cotenant.yaml").write_text(
        "devices: [{kind: cpu, cores: [0]}]\nprofiles: p.csv\n"
        "models: [{name: m, slo_ms: 200, rate: 40}]"
    )
    what_if = [tmp_path, "--policy", "sbp", "--scale", 10]
    assert cotenant("plan", *what_if).returncode == 3
    assert len(cotenant_json("plan", *what_if, "--devices", 8)["devices"]) >= 4
    simulated = cotenant_json("simulate", *what_if, "--devices", 8, "--seconds", 10)
    assert simulated["models"]["m"]["requests"] == pytest.approx(4000, rel=0.1)
