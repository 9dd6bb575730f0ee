import os

import pytest

from harness.product import cotenant, cotenant_json


@pytest.fixture
def doctor(fake, tmp_path):
    def run(*arguments, command=cotenant_json, **settings):
        # Loading LibTorch takes seconds.
        env = fake(**settings).env | {"COTENANT_TORCH_ENGINE": str(tmp_path / "absent.so")}
        return command("doctor", "--socket", tmp_path / "jobs.sock", *arguments, env=env)

    return run


def test_without_a_gpu_it_says_why_in_a_line(doctor):
    env = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    report = cotenant_json("doctor", env=env)
    assert list(report) == ["version", "cuda", "hub"] and report["cuda"]["available"] is False
    result = cotenant("doctor", env=env)
    assert result.returncode == 0
    assert result.stdout.startswith(f"no GPU can be used: {report['cuda']['reason']}\nhub ")
    assert "finds no GPU" in doctor(gpus=0)["cuda"]["reason"]
    assert "for CUDA 11.8, and 12.0 or later" in doctor(version=11080)["cuda"]["reason"]


@pytest.mark.parametrize(
    ("sms", "capability", "units", "sms_per_unit"),
    [(132, 90, 15, 8), (108, 80, 13, 8), (148, 100, 18, 8), (40, 75, 5, 8), (20, 86, 5, 4)],
)
def test_slices_are_confined_in_each_layout(doctor, sms, capability, units, sms_per_unit):
    report = doctor(sms=sms, capability=capability)
    (gpu,) = report["cuda"]["gpus"]
    assert (gpu["sms"], gpu["units"], gpu["sms_per_unit"]) == (sms, units, sms_per_unit)
    slices = report["slices"]
    assert slices["ok"] and slices["measured"]["shared_sms"] == 0
    assert slices["asked"]["sms"] == slices["measured"]["sms"] == units // 2 * sms_per_unit
    assert report["nvml"]["measured"]["counters"] == (capability >= 90)


def test_everything_works(doctor):
    report = doctor("--gpu", 1, gpus=2, mps=True)
    del report["hub"]
    working = [name for name, entry in report.items() if name != "version" and entry.get("ok")]
    assert working == ["slices", "mps", "gate", "nvml", "onnx"]
    assert report["slices"]["measured"]["under_mps"]
    assert 0 < report["mps"]["measured"]["sms"] <= 132 * report["mps"]["asked"]["percent"] / 100
    assert report["gate"]["measured"]["median_pause_ms"] > 0
    assert "docs/guides/torchscript.md" in report["torch"]["summary"]


def test_mechanisms_that_only_pretend_are_caught(doctor):
    report = doctor(mps=True, attaches=0, confines=0)
    assert not report["mps"]["ok"] and "did not attach" in report["mps"]["summary"]
    measured = report["slices"]["measured"]
    assert not report["slices"]["ok"] and measured["sms"] == measured["shared_sms"] == 132
    assert measured["beside_ms"] > 80


def test_each_missing_mechanism_names_its_fall_back(doctor):
    shown = doctor(command=cotenant, green=0, nvml=0).stdout
    for fall_back in ("take turns", "only while inference is idle", "will not be seen"):
        assert fall_back in shown
    report = doctor(mps=True, mps_server=0)
    assert report["slices"]["ok"] and "cannot start under MPS" in report["mps"]["summary"]
    refusal = doctor("--gpu", 1, command=cotenant)
    assert refusal.returncode == 2 and "there is no GPU 1" in refusal.stderr
