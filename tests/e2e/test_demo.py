"""The demo, which checks real models' answers against the bare engine as it goes."""

import subprocess
import sys

import pytest

from harness.product import ROOT


@pytest.mark.parametrize("options", [[], ["--offline"]], ids=["pretrained", "offline"])
def test_the_demo_compares_three_arms_and_writes_its_report(tmp_path, options):
    page = tmp_path / "demo.html"
    command = [sys.executable, "-m", "demo", "--rounds", "1", "--report", page, *options]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stderr
    if "Hugging Face is out of reach" in result.stdout:
        pytest.skip("Hugging Face is out of reach")
    assert ("generated models" in result.stdout) == bool(options)
    assert result.stdout.count("match bare ONNX Runtime") == 2
    for arm in ("inference alone", "uncontrolled sharing", "cotenant"):
        assert f"\n{arm} " in result.stdout and arm in page.read_text()
