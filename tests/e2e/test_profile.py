"""Loading, profiling and the profile cache."""

import csv
import io
import json
import os
import re
import sys

import numpy as np
import pytest
from serving import CORES, metric, needs_two_cores

from harness.product import cotenant


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("COTENANT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def write_config(tmp_path, text):
    (tmp_path / "c.yaml").write_text(text)
    return tmp_path / "c.yaml"


def test_profile_measures_by_batch_and_size_and_plan_reads_it(tmp_path, onnx_files):
    config = write_config(
        tmp_path,
        f"profiles: p.csv\nmodels:\n"
        f"- {{name: light, path: {onnx_files['light']}, max_batch: 6, slo_ms: 500, rate: 5}}\n"
        f"- {{name: total, path: {onnx_files['total']}, slo_ms: 500, rate: 5}}\n",
    )
    assert cotenant("profile", config, "-o", tmp_path / "p.csv").returncode == 0
    rows = list(csv.DictReader(io.StringIO((tmp_path / "p.csv").read_text())))
    one_core = {
        int(row["batch"]): float(row["latency_ms"])
        for row in rows
        if (row["model"], row["units"]) == ("light", "1")
    }
    assert list(one_core) == [1, 2, 4, 6] and one_core[6] > one_core[1] > 0
    assert {row["batch"] for row in rows if row["model"] == "total"} == {"1"}
    assert all(float(row["memory_mib"]) > 0 for row in rows)
    assert cotenant("plan", config).returncode == 0
    assert {(row["device"], row["device_kind"]) for row in rows} == {("cpu", "cpu")}
    config.write_text(config.read_text() + "devices: [{kind: a100-mig}]")
    refused = cotenant("plan", config)
    assert refused.returncode == 2 and "measured on 'cpu'" in refused.stderr


@pytest.mark.parametrize(
    ("measured_on", "device", "status"),
    [
        (",", "kind: a100-mig", 0),
        ("my-a100,", "kind: a100-mig", 0),
        ("cpu,cpu", "kind: modelled, units: 4", 0),
        ("epyc,cpu", "kind: cpu", 0),
        ("epyc,cpu", "kind: a100-mig", 2),
        ("epyc,cpu", "kind: a100-mig, name: epyc", 0),
        ("NVIDIA H100 NVL,", "kind: a100-mig", 2),
        ("NVIDIA H100 NVL,", "kind: cpu", 2),
        ("mine,cuda", "kind: cpu", 2),
    ],
)
def test_a_profile_is_planned_only_for_its_own_hardware(tmp_path, measured_on, device, status):
    (tmp_path / "p.csv").write_text(
        f"model,units,batch,latency_ms,device,device_kind\nm,1,1,2,{measured_on}\n"
    )
    text = f"profiles: p.csv\ndevices: [{{{device}}}]\nmodels: [{{name: m, slo_ms: 99, rate: 5}}]"
    assert cotenant("plan", write_config(tmp_path, text)).returncode == status


def test_a_profile_from_busy_cores_is_marked_noisy(tmp_path, onnx_files, spawn):
    for _ in CORES:
        spawn([sys.executable, "-c", "while True: pass"])
    model = f"{{name: m, path: {onnx_files['double']}, max_batch: 1, slo_ms: 500, rate: 5}}"
    config = write_config(tmp_path, f"profiles: p.csv\nmodels: [{model}]")
    assert "noisy" in cotenant("profile", config, "-o", tmp_path / "p.csv").stderr
    rows = csv.DictReader(io.StringIO((tmp_path / "p.csv").read_text()))
    assert {row["noisy"] for row in rows} == {"true"}
    assert "the profile of m is marked noisy" in cotenant("plan", config).stderr


@needs_two_cores
def test_profile_measures_pairs_that_plan_can_fit(tmp_path, onnx_files):
    model = f"{{name: light, path: {onnx_files['light']}, max_batch: 2, slo_ms: 500, rate: 5}}"
    config = write_config(tmp_path, f"profiles: p.csv\npairs: pairs.csv\nmodels: [{model}]")
    cotenant("profile", config, "-o", tmp_path / "p.csv", "--pairs", tmp_path / "pairs.csv")
    pairs = list(csv.DictReader(io.StringIO((tmp_path / "pairs.csv").read_text())))
    assert [(pair["model_a"], pair["batch_b"]) for pair in pairs] == [
        ("light", "1"),
        ("light", "2"),
    ]
    assert cotenant("plan", config).returncode == 0


def test_profile_writes_over_neither_an_input_nor_its_other_output(tmp_path, onnx_files):
    samples, output = tmp_path / "in.json", tmp_path / "p.csv"
    samples.write_text('{"data": [{"x": [1, 2, 3, 4]}]}')
    model = f"{{name: m, path: {onnx_files['double']}, sample_inputs: in.json}}"
    config = write_config(tmp_path, f"models: [{model}]")
    assert "replace its own input" in cotenant("profile", config, "-o", samples).stderr
    assert "a file each" in cotenant("profile", config, "-o", output, "--pairs", output).stderr
    assert samples.read_text().startswith("{") and not output.exists()


def serve_until_cached(serve, cache):
    """Other work on the machine rightly keeps a profile out of the cache, so try a few times."""
    for _ in range(5):
        server = serve("double")
        server.stop()
        if list(cache.glob("profiles/*.csv")):
            return server
    pytest.skip("this machine's cores are never idle")


def test_serve_caches_by_content_and_survives_a_damaged_cache(serve, cache, onnx_files):
    assert "profiling 1 of" in serve_until_cached(serve, cache).log.read_text()
    renamed = serve({"name": "other", "path": onnx_files["double"]}, folder="renamed")
    assert "cached profile" in renamed.log.read_text()
    changed = serve({"name": "double", "path": onnx_files["negate"]}, folder="changed")
    assert "cached profile" not in changed.log.read_text()
    for entry in cache.glob("profiles/*.csv"):
        entry.write_text("".join(entry.read_text().splitlines(keepends=True)[:2]))
    assert "damaged" in serve("double", folder="damaged").log.read_text()


def test_busy_cores_give_an_estimate_that_is_not_cached(serve, spawn, cache):
    for _ in CORES:
        spawn([sys.executable, "-c", "while True: pass"])
    assert "estimate" in serve("light").log.read_text()
    assert not list(cache.glob("profiles/*"))


def test_an_unwritable_cache_does_not_stop_serving(serve, cache):
    cache.write_text("a file where the folder should be")
    assert serve("double").status()["ready"]


@pytest.mark.parametrize(("device", "is_used"), [("cpu,cpu", True), ("Tesla T4,cuda", False)])
def test_serve_takes_only_the_rows_of_its_own_hardware(serve, tmp_path, device, is_used):
    rows = "".join(f"double,{units},1,1,{device}\n" for units in range(1, os.cpu_count() + 1))
    (tmp_path / "p.csv").write_text("model,units,batch,latency_ms,device,device_kind\n" + rows)
    log = serve("double", profiles=tmp_path / "p.csv").log.read_text()
    assert bool(re.search("profiling|from an estimate", log)) != is_used


def test_a_wrong_profile_is_corrected_from_live_batches(serve, tmp_path):
    rows = "".join(f"light,{units},1,0.001\n" for units in range(1, os.cpu_count() + 1))
    (tmp_path / "p.csv").write_text("model,units,batch,latency_ms\n" + rows)
    server = serve("light", profiles=tmp_path / "p.csv")
    assert "profiling" not in server.log.read_text()
    for _ in range(60):
        server.infer("light", {"x": np.ones((1, 1, 1), np.float32)})
    assert metric(server, "profile_drift_ratio", model="light") > 3


def test_an_slo_out_of_reach_is_reported_with_the_best_latency(serve):
    server = serve({"name": "light", "slo_ms": 0.001, "max_batch": 1})
    (warning,) = server.status()["warnings"]
    assert "light" in warning and " ms" in warning and warning in server.log.read_text()
    assert "the best that it can do is" in cotenant("profile", server.config).stderr


def write_samples(tmp_path, shapes):
    samples = [{"x": {"content": [1] * int(np.prod(s)), "shape": s}} for s in shapes]
    (tmp_path / "in.json").write_text(json.dumps({"data": samples}), encoding="utf-16")


def test_all_sample_inputs_give_the_profiled_shapes_and_the_mix(tmp_path, onnx_files):
    write_samples(tmp_path, [[3], [9], [5], [5], [40, 5]])
    model = f"{{name: r, path: {onnx_files['ragged']}, sample_inputs: in.json}}"
    result = cotenant("profile", write_config(tmp_path, f"models: [{model}]"))
    rows = list(csv.DictReader(io.StringIO(result.stdout)))
    assert {row["shape"] for row in rows} == {"3", "5", "9"}
    assert max(int(row["batch"]) for row in rows) == 40
    assert all(float(row["latency_ms"]) > 0 and float(row["spread"]) > 0 for row in rows)
    mix = {(r["mix_rows"], r["mix_shape"]): float(r["mix_share"]) for r in rows if r["mix_share"]}
    assert mix == {("1", "3"): 0.2, ("1", "5"): 0.4, ("40", "5"): 0.2, ("1", "9"): 0.2}


def test_a_profile_without_a_mix_takes_that_of_the_samples(tmp_path):
    (tmp_path / "p.csv").write_text("model,units,batch,latency_ms,shape\nr,1,1,1,5\nr,1,8,8,5\n")
    write_samples(tmp_path, [[4, 10]])
    config = write_config(
        tmp_path,
        "profiles: p.csv\ndevices: [{kind: modelled, units: 1}]\nplanning: {policy: turns}\n"
        "simulation: {seconds: 20}\n"
        "models: [{name: r, sample_inputs: in.json, slo_ms: 500, rate: 1}]",
    )
    result = json.loads(cotenant("simulate", config, "--json").stdout)
    assert result["models"]["r"]["p50_ms"] == pytest.approx(8, rel=0.02)


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        ("  path: missing.onnx", "c.yaml:3: path: cannot load .*No such file"),
        ("  path: c.yaml", "c.yaml:3: path: cannot load"),
        ("  path: .", "c.yaml:3: .*folder"),
        ("  slo_ms: 5", "c.yaml:2: model 'm' has no path"),
        ("  path: {model}\n  slo: 5", "c.yaml:4: unknown key 'slo'; did you mean 'slo_ms'"),
        ("  path: {model}\n  sample_inputs: bad.json", r"c.yaml:4: .*bad.json: data\[0\].x: has 3"),
        ("  path: {model}\n  sample_inputs: broken.json", "c.yaml:4: .*broken.json:2: "),
        ("  path: {model}\ndevices:\n- {{kind: cpu, cores: [1000]}}", "c.yaml:5: cores: "),
        ("  path: {model}\ndevices:\n- {{kind: a100-mig}}", "c.yaml:5: kind: "),
        ("  path: {model}\ntraining:\n  group: no-such-group", "c.yaml:5: group: "),
    ],
)
def test_a_bad_configuration_or_model_exits_2_with_file_line_and_cause(
    tmp_path, onnx_files, lines, said
):
    (tmp_path / "bad.json").write_text('{"data": [{"x": [1, 2, 3]}]}')
    (tmp_path / "broken.json").write_text('{"data":\n [{"x": [1, 2,]}]}')
    config = write_config(
        tmp_path, "models:\n- name: m\n" + lines.format(model=onnx_files["double"])
    )
    result = cotenant("serve", config, "--http-port", 0, "--socket", tmp_path / "s", timeout=30)
    assert result.returncode == 2 and re.search(said, result.stderr), result.stderr
