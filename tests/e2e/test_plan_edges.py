"""`cotenant plan` on small cases whose answers are known by hand."""

import json

import pytest

from harness.product import cotenant, cotenant_json

ONE = [{"kind": "modelled", "units": 1}]


@pytest.fixture
def config(tmp_path):
    def write(devices, rows, *models, columns=""):
        (tmp_path / "p.csv").write_text(
            f"model,units,batch,latency_ms{columns}\n" + "\n".join(rows)
        )
        content = {"devices": devices, "profiles": "p.csv", "models": models}
        (tmp_path / "c.yaml").write_text(json.dumps(content))
        return tmp_path / "c.yaml"

    return write


def test_profiles_may_name_devices_by_kind(config):
    devices = [{"kind": "modelled", "units": 7}, {"kind": "a100-mig"}]
    model = {"name": "m", "slo_ms": 100, "rate": 5}
    plan = cotenant_json("plan", config(devices, ["m,7,1,5,a100-mig"], model, columns=",device"))
    assert [device["device"] for device in plan["devices"]] == [1]


def test_a_rare_models_slo_is_not_gambled_on(config):
    busy, rare = (
        {"name": "a", "slo_ms": 1000, "rate": 1000},
        {"name": "b", "slo_ms": 51, "rate": 0.01},
    )
    assert cotenant("plan", config(ONE, ["a,1,64,50", "b,1,1,5"], busy, rare)).returncode == 3


@pytest.mark.parametrize(("row", "rate"), [("m,1,1,1000", 0.9), ("m,1,2048,100", 15000)])
def test_a_model_without_an_slo_needs_only_throughput(config, row, rate):
    result = cotenant_json(
        "simulate", config(ONE, [row], {"name": "m", "rate": rate}), "--seconds", 20
    )
    assert result["models"]["m"]["attainment"] == 1


def test_a_light_load_fits_an_slo_under_twice_its_latency(config):
    file = config(ONE, ["m,1,1,10"], {"name": "m", "slo_ms": 18, "rate": 2.5})
    assert len(cotenant_json("plan", file)["devices"]) == 1


def test_sbp_splits_a_leftover_over_slower_devices(config):
    devices = [{**ONE[0], "name": "fast"}, {**ONE[0], "name": "slow", "count": 4}]
    rows = [
        f"{model},1,1,{ms},{kind}" for model in "ab" for ms, kind in ((10, "fast"), (40, "slow"))
    ]
    models = [{"name": name, "slo_ms": 100, "rate": 60} for name in "ab"]
    plan = cotenant_json(
        "plan", config(devices, rows, *models, columns=",device"), "--policy", "sbp"
    )
    assert len(plan["devices"]) == 4


def test_a_shortage_of_memory_is_named(config):
    models = [{"name": name, "slo_ms": 100, "rate": 1} for name in "ab"]
    devices, rows = [{**ONE[0], "memory_mib": 16000}], ["a,1,1,1,10000", "b,1,1,1,10000"]
    result = cotenant("plan", config(devices, rows, *models, columns=",memory_mib"))
    assert result.returncode == 3 and "memory" in result.stderr
