"""`cotenant plan`, judged by rules and a dispatcher written here."""

import csv
import json
import random
import re
from bisect import bisect_left
from collections import defaultdict

import pytest

from harness.product import ROOT, SHARED_DATA, cotenant, cotenant_json

PROFILES = "model,units,batch,latency_ms\n" + "".join(
    f"{model},{units},{batch},{fixed + batch * row / units}\n"
    for model, fixed, row in [("small", 1, 1), ("large", 6, 8)]
    for units in (1, 2, 4)
    for batch in (1, 16)
)
MODELS = "{name: small, slo_ms: 30, rate: 900}, {name: large, slo_ms: 120, rate: 500}"


def plan_json(*arguments):
    return cotenant_json("plan", *arguments, timeout=120)


@pytest.fixture
def config(tmp_path):
    def write(models=MODELS, count=4, more=""):
        (tmp_path / "profiles.csv").write_text(PROFILES)
        path = tmp_path / "config.yaml"
        path.write_text(
            f"devices: [{{kind: modelled, count: {count}, units: 4, max_slices: 2}}]\n"
            f"profiles: profiles.csv\nmodels: [{models}]\n{more}"
        )
        return path

    return write


def read_curves(path):
    curves = defaultdict(list)
    for row in csv.DictReader(path.read_text().splitlines()):
        key = row["model"], int(row["units"]), int(row.get("streams", 1))
        curves[key].append((int(row["batch"]), float(row["latency_ms"])))
    return {key: sorted(points) for key, points in curves.items()}


def latency(points, batch):
    above = bisect_left(points, (batch, 0))
    if above == 0:
        return points[0][1]
    (b0, l0), (b1, l1) = points[above - 1], points[above]
    return l0 + (l1 - l0) * (batch - b0) / (b1 - b0)


def plain_attainment(plan, curves, slos, seconds):
    """Weighted round robin, earliest deadline first, never idle, batches up to the cap."""
    slices = [s for device in plan["devices"] for s in device["slices"]]
    draws = random.Random(1)
    requests, on_time = defaultdict(int), defaultdict(int)
    for name in slos:
        lanes = [m for s in slices for m in s["models"] if m["name"] == name]
        for lane in lanes:
            lane["arrivals"], lane["next"] = [], 0
        rate, now = sum(lane["rate"] for lane in lanes), 0
        while (now := now + draws.expovariate(rate / 1000)) < seconds * 1000:
            min(lanes, key=lambda m: (len(m["arrivals"]) + 1) / m["rate"])["arrivals"].append(now)
            requests[name] += 1
    for s in slices:
        free, now = [0] * s["streams"], 0
        while lanes := [m for m in s["models"] if m["next"] < len(m["arrivals"])]:
            now = max(now, min(free), min(m["arrivals"][m["next"]] for m in lanes))
            ready = [m for m in lanes if m["arrivals"][m["next"]] <= now]
            lane = min(ready, key=lambda m: m["arrivals"][m["next"]] + slos[m["name"]])
            batch = [
                t for t in lane["arrivals"][lane["next"] : lane["next"] + lane["batch"]] if t <= now
            ]
            end = now + latency(curves[lane["name"], s["units"], s["streams"]], len(batch))
            free[free.index(min(free))] = end
            lane["next"] += len(batch)
            on_time[lane["name"]] += sum(end - t <= slos[lane["name"]] for t in batch)
    return min(on_time[name] / requests[name] for name in slos)


def test_the_plan_holds_under_a_plain_dispatcher(config):
    path = config()
    plan = plan_json(path)
    assert (plan["version"], len(plan["devices"]), plan["lower_bound"]) == (1, 2, 2)
    curves = read_curves(path.with_name("profiles.csv"))
    assert plain_attainment(plan, curves, {"small": 30, "large": 120}, 60) >= 0.99


@pytest.mark.skipif(not SHARED_DATA.exists(), reason="the public A100 profiles are not here")
def test_a_published_workload_takes_fewer_gpus_than_its_authors_did():
    plan = plan_json(SHARED_DATA / "a100/s2.yaml")
    assert len(plan["devices"]) == 2
    for device in plan["devices"]:
        layout = sorted(s["units"] for s in device["slices"])
        assert sum(layout) <= 7 and set(layout) <= {1, 2, 3, 4, 7} and layout != [1, 3, 3]
    lines = [line.split() for line in (SHARED_DATA / "a100/s2.yaml").read_text().splitlines()[4:]]
    slos = {words[2].rstrip(","): float(words[4].rstrip(",")) for words in lines}
    assert plain_attainment(plan, read_curves(SHARED_DATA / "a100/profiles.csv"), slos, 30) >= 0.98


@pytest.mark.parametrize("policy", ["elastic", "sbp", "gslice", "turns"])
def test_each_policy_places_the_configured_rates(config, policy):
    rates = defaultdict(float)
    for device in plan_json(config(), "--policy", policy)["devices"]:
        for s in device["slices"]:
            for model in s["models"]:
                rates[model["name"]] += model["rate"]
    assert rates == pytest.approx({"small": 900, "large": 500})


def test_what_was_assumed_is_said_once_with_the_models_that_it_is_true_of(config, tmp_path):
    (tmp_path / "log.csv").write_text("time_s\n0\n1\n2\n")
    path = config("{name: small, slo_ms: 30, arrivals: log.csv}, {name: large, rate: 1}")
    lines = cotenant("plan", path, "--policy", "turns").stdout.splitlines()
    (spread,) = (line for line in lines if "no spread" in line)
    (poisson,) = (line for line in lines if "Poisson" in line)
    assert "large" not in spread and poisson.startswith("- large: ")
    assumed = plan_json(path, "--policy", "turns")["assumptions"]
    assert (assumed["small"]["has_log"], assumed["large"]["spread"]) == (True, 0)


def test_the_picture_shows_slices_tails_and_the_bound(config):
    text = cotenant("plan", config("{name: large, slo_ms: 19, rate: 1}")).stdout
    for part in ["device 0 (modelled)", "####", "large: batch", "tail ms", "fewer than 1"]:
        assert part in text


def test_no_plan_exits_3_with_a_device_count_that_works(config):
    result = cotenant("plan", config(count=1), "--json")
    assert result.returncode == 3
    assert "'large' needs the most" in result.stderr and "2 devices would do" in result.stderr
    assert json.loads(result.stdout)["obstacles"][0]["devices"] == 2


def test_an_impossible_slo_comes_with_one_that_works(config):
    result = cotenant("plan", config("{name: large, slo_ms: 5, rate: 20}"), "--json")
    assert result.returncode == 3 and "one request takes 8 ms" in result.stderr
    slo = json.loads(result.stdout)["obstacles"][0]["slo_ms"]
    assert plan_json(config(f"{{name: large, slo_ms: {slo}, rate: 20}}"))["devices"]


def test_a_sweep_prices_each_slo(config):
    path = config("{name: large, slo_ms: 120, rate: 380}", count=1)
    sweep = plan_json(path, "--sweep-slo", "5,50,4x")["sweep"]
    assert [row["devices"] for row in sweep] == [None, 2, 1]


@pytest.mark.parametrize(
    ("models", "arguments", "message"),
    [
        ("{name: smal, rate: 1}", [], "config.yaml:3: .*did you mean 'small'"),
        (MODELS, ["--sweep-slo", "soon"], "'soon' is neither"),
        (MODELS, ["--sweep-slo", "9", "--model", "larg"], "did you mean 'large'"),
        (MODELS, ["--policy", "worst"], "worst"),
    ],
)
def test_bad_input_exits_2(config, models, arguments, message):
    result = cotenant("plan", config(models), *arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert re.search(message, result.stderr)


def test_measured_pairs_change_the_plan(config, tmp_path):
    models = "{name: small, slo_ms: 5, rate: 100}, {name: large, slo_ms: 400, rate: 100}"
    assert len(plan_json(config(models))["devices"]) == 1
    header = "model_a;units_a;batch_a;latency_a_ms;model_b;units_b;batch_b;latency_b_ms\n"
    (tmp_path / "pairs.csv").write_text(header + "small;2;1;4,5;large;2;1;30\n")
    assert len(plan_json(config(models, more="pairs: pairs.csv"))["devices"]) == 2
    (tmp_path / "pairs.csv").write_text(header + "small;2;1;slow;large;2;1;30\n")
    result = cotenant("plan", config(models, more="pairs: pairs.csv"))
    assert result.returncode == 2 and "pairs.csv:2" in result.stderr


@pytest.mark.parametrize("name", ["game", "traffic"])
def test_an_example_pipeline_holds_on_its_saved_plan(name, tmp_path):
    path = ROOT / f"examples/{name}.yaml"
    saved = tmp_path / "plan.json"
    saved.write_text(json.dumps(plan_json(path)), encoding="utf-16")
    result = cotenant("simulate", path, "--plan", saved, "--seconds", "30", "--json")
    assert json.loads(result.stdout)["models"][name]["attainment"] >= 0.99


def saved_plan(units=4, name="small", batch=1):
    models = [{"name": name, "batch": batch, "rate": 1}]
    return json.dumps({"version": 1, "devices": [{"slices": [{"units": units, "models": models}]}]})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{\n\n  oops", "plan.json:3: this is not JSON"),
        ("[" * 100_000, "nested too deeply"),
        ('{"version": 2}', "only version 1"),
        (saved_plan(batch=0.5), "devices[0].slices[0].models[0].batch: expected a whole number"),
        (saved_plan(units=5), "cannot have a slice of 5 units"),
        (saved_plan(units=3), "no profile for 3 units"),
        (saved_plan(batch=17), "allow 1 to 16"),
        (saved_plan(name="smal"), "did you mean 'small'"),
        (saved_plan(), "no place for 'large'"),
    ],
    ids=lambda value: value[:20],
)
def test_a_saved_plan_is_checked_against_the_configuration(config, tmp_path, text, message):
    (tmp_path / "plan.json").write_text(text)
    result = cotenant("simulate", config(), "--plan", tmp_path / "plan.json")
    assert result.returncode == 2 and message in result.stderr
