"""The conda package, installed into an empty environment."""

import json
import os
import shutil
import subprocess

import numpy as np
import onnx

from harness import product
from harness.licenses import unlicensed
from harness.product import ROOT, Server, wait_until

BARE = {"PATH": "/usr/bin:/bin"}
DOUBLE = """<ir_version: 8, opset_import: ["": 17]>
            double_it (float[rows, 2] x) => (float[rows, 2] y) { y = Add(x, x) }"""


def index_an_earlier_build():
    """Puts a package of the same name in the channel, whose checksum must not be kept."""
    version = product.cotenant("--version").stdout.split()[1]
    package = ROOT / f"build/conda/linux-64/cotenant-{version}-0.conda"
    shutil.rmtree(ROOT / "build/conda", ignore_errors=True)
    package.parent.mkdir(parents=True)
    package.write_bytes(b"old")
    entry = {"name": "cotenant", "version": version, "build": "0", "build_number": 0}
    entry |= {"depends": [], "size": 3, "sha256": "0" * 64, "subdir": "linux-64"}
    index = {"packages": {}, "packages.conda": {package.name: entry}}
    package.with_name("repodata.json").write_text(json.dumps(index))
    return package


def test_the_package_serves_a_model_beside_a_job(tmp_path, monkeypatch):
    earlier = index_an_earlier_build()
    subprocess.run([ROOT / "dev", "package"], check=True)
    assert earlier.stat().st_size > 1 << 20
    environment = tmp_path / "environment"
    create = 'ROOT=$1; source "$1/scripts/environments.sh"; create_environment "$2" "$3"'
    package = f"file://{ROOT}/build/conda::cotenant"
    # A package that is built again keeps its name, so it must not come from a cache.
    uncached = {**os.environ, "CONDA_PKGS_DIRS": str(tmp_path / "packages")}
    subprocess.run(
        ["bash", "-ec", create, "bash", ROOT, environment, package], check=True, env=uncached
    )
    assert [file.name.split("-")[0] for file in environment.glob("conda-meta/*.json")] == [
        "cotenant"
    ]
    assert unlicensed(environment) == []
    assert (environment / "lib/cotenant/engine-python.so").is_file()
    assert (environment / "lib/cotenant/python/cotenant_model/__main__.py").is_file()
    unit = (environment / "lib/systemd/system/cotenant.service").read_text()
    assert f'"{environment}/bin/cotenant"' in unit

    monkeypatch.setattr(product, "COTENANT", environment / "bin/cotenant")
    onnx.save(onnx.parser.parse_model(DOUBLE), tmp_path / "double.onnx")
    config = {"models": [{"name": "double", "path": "double.onnx", "slo_ms": 100, "max_batch": 1}]}
    with Server(tmp_path, config, env={**BARE, "HOME": str(tmp_path)}) as server:
        job = subprocess.Popen(server.run_command("cat"), stdin=subprocess.PIPE, env=BARE)
        with job:
            wait_until(lambda: server.jobs("list"), "the job to register")
            assert server.infer("double", {"x": np.float32([[1, 2]])})["y"].tolist() == [[2, 4]]
        assert job.returncode == 0
