"""The GPU check's CPU mode, from the unpacked archive, as on a host that has nothing else."""

import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from harness.product import ROOT


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    made = subprocess.run(
        [ROOT / "dev", "gpu-bundle"], stdout=subprocess.PIPE, text=True, check=True
    )
    archive = Path(made.stdout.strip())
    assert archive.stat().st_size < 60 << 20
    folder = tmp_path_factory.mktemp("host")
    subprocess.run(["tar", "xf", archive], cwd=folder, check=True)

    def run(*options):
        # The system's compiler and CMake come first, as they would there.
        tools = Path(os.environ.get("COTENANT_DEPS", ROOT / ".deps")) / "build/bin"
        environment = {"PATH": f"/usr/bin:/bin:{tools}", "COTENANT_PYTHON": sys.executable}
        if not shutil.which("c++", path="/usr/bin"):
            environment["CXX"] = "g++"
        command = [folder / "cotenant-gpu-check/check", *options]
        result = subprocess.run(
            command, cwd=folder, env=environment, capture_output=True, text=True
        )
        print(result.stdout, result.stderr)
        return result, folder / "gpu-check-logs.tar.gz"

    return run


def test_cpu_mode_runs_every_stage_and_prints_every_target(check):
    result, logs = check("--cpu")
    assert result.returncode == 0
    assert result.stdout.count("answers agree with PyTorch's") == 3
    assert result.stdout.count("agrees with PyTorch") == 3
    assert "computed just what it does alone" in result.stdout
    assert "did not interrupt inference" in result.stdout
    assert len(re.findall(r"^(met|MISSED): .*\(target: ", result.stdout, re.MULTILINE)) == 4
    with tarfile.open(logs) as kept:
        assert {"logs/doctor.json", "logs/profiles.csv"} < set(kept.getnames())


@pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="this machine has a GPU")
def test_without_a_gpu_it_says_so_before_it_builds_anything(check):
    result, _ = check()
    assert result.returncode == 1
    assert "--cpu checks without a GPU" in result.stdout
    assert "plug-in is built" not in result.stdout
