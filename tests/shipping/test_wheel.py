"""The wheel, installed into empty virtual environments on a path that has no compiler."""

import base64
import csv
import email
import hashlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tarfile
import venv
import zipfile

import numpy as np
import onnx
import pytest

from cotenant_hub.packages import PACKAGES
from harness import product
from harness.licenses import DEPS, unlicensed
from harness.product import ROOT, Server, cotenant

DOUBLE = """<ir_version: 8, opset_import: ["": 17]>
            double_it (float[rows, 2] x) => (float[rows, 2] y) { y = Add(x, x) }"""
WHERE = """
import sys
import numpy as np
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    @staticmethod
    def auto_complete_config(config):
        config.add_input({"name": "x", "data_type": "TYPE_FP32", "dims": [1]})
        config.add_output({"name": "prefix", "data_type": "TYPE_UINT8", "dims": [-1]})
        return config

    def execute(self, requests):
        prefix = pb_utils.Tensor("prefix", np.frombuffer(sys.prefix.encode(), np.uint8))
        return [pb_utils.InferenceResponse([prefix]) for _ in requests]
"""
NO_TOOLS = {"PATH": "/nonexistent"}


def run(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)


def output_of(*command, **options):
    done = run(*command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def empty_environment(folder):
    venv.create(folder, symlinks=True)
    return folder


def pip(environment, *arguments, **options):
    python = environment / "bin/python"
    return output_of(sys.executable, "-m", "pip", "--python", python, *arguments, **options)


def files_in(folder):
    return {file for file in folder.rglob("*") if file.is_file()}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    (ROOT / "build/wheel").mkdir(parents=True, exist_ok=True)
    (ROOT / "build/wheel/cotenant-0.0.0-py3-none-any.whl").touch()
    subprocess.run([ROOT / "dev", "wheel"], check=True)
    (made,) = (ROOT / "build/wheel").iterdir()
    return shutil.copyfile(made, tmp_path_factory.mktemp("wheel") / made.name)


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    environment = empty_environment(tmp_path_factory.mktemp("wheel") / "an environment")
    pip(environment, "install", "--no-compile", wheel, env={**os.environ, **NO_TOOLS})
    return environment


@pytest.fixture
def linked(installed, tmp_path, monkeypatch):
    """The program behind a link, as pipx has it. Its environment is not active."""
    (tmp_path / "cotenant").symlink_to(installed / "bin/cotenant")
    monkeypatch.setattr(product, "COTENANT", tmp_path / "cotenant")
    (tmp_path / "where.py").write_text(WHERE)
    return {**NO_TOOLS, "HOME": str(tmp_path)}


def test_its_record_and_metadata_are_sound(wheel, installed):
    version = output_of(installed / "bin/cotenant", "--version").split()[1]
    assert wheel.name == f"cotenant-{version}-py3-none-manylinux_2_28_x86_64.whl"
    assert wheel.stat().st_size < 100_000_000
    with zipfile.ZipFile(wheel) as archive:
        contents = {name: archive.read(name) for name in archive.namelist()}
    info = f"cotenant-{version}.dist-info"
    record = list(csv.reader(contents.pop(f"{info}/RECORD").decode().splitlines()))
    assert record.pop() == [f"{info}/RECORD", "", ""]
    digests = {name: hashlib.sha256(content).digest() for name, content in contents.items()}
    assert record == [
        [name, "sha256=" + base64.urlsafe_b64encode(digest).decode()[:-1], str(len(contents[name]))]
        for name, digest in digests.items()
    ]
    libraries = [digest for name, digest in digests.items() if ".so" in name]
    assert len(libraries) == len(set(libraries))

    metadata = email.message_from_string(contents[f"{info}/METADATA"].decode())
    assert metadata["Version"] == version
    assert metadata.get_payload() == (ROOT / "README.md").read_text()
    assert metadata.get_all("Provides-Extra") == ["hub-onnx", "hub"]
    for_hub = {
        requirement.removesuffix('; extra == "hub"')
        for requirement in metadata.get_all("Requires-Dist")
        if "hub-onnx" not in requirement
    }
    assert for_hub == {">=".join(package) for package in PACKAGES.values()}
    assert contents[f"{info}/licenses/LICENSE"] == (ROOT / "LICENSE").read_bytes()


def test_it_has_the_licence_of_all_that_it_bundles(installed):
    (in_metadata,) = installed.glob("lib/*/site-packages/cotenant-*.dist-info/licenses")
    assert unlicensed(installed) == unlicensed(installed, in_metadata) == []


def test_it_needs_nothing_of_the_system_but_the_glibc_of_its_tag(installed):
    glibc = (DEPS / "build/x86_64-conda-linux-gnu/sysroot/lib64").resolve()
    programs = [
        installed / "bin" / name for name in ("cotenant", "cotenant-run", "cotenant-worker")
    ]
    # The launch gate needs NVIDIA's driver.
    libraries = set(installed.glob("lib/cotenant/*.so*")) - set(installed.glob("lib/*/*-gate.so"))
    loaded = set()
    for file in [*programs, *libraries]:
        done = run(glibc / "ld-2.28.so", "--inhibit-cache", "--library-path", glibc, "--list", file)
        assert (done.returncode, done.stderr) == (0, "")
        loaded.update(re.findall(r"=> (.*) \(0x", done.stdout))
    outside = {os.path.basename(file) for file in loaded if not file.startswith(str(installed))}
    assert {name.split(".")[0] for name in outside} <= {
        *("ld-2", "libc", "libdl", "libm", "libpthread", "libresolv", "librt")
    }


def test_it_serves_onnx_and_python_models_with_its_own_interpreter(installed, linked, tmp_path):
    onnx.save(onnx.parser.parse_model(DOUBLE), tmp_path / "double.onnx")
    models = [{"name": "double", "path": "double.onnx"}, {"name": "where", "path": "where.py"}]
    with Server(tmp_path, {"models": models}, env=linked) as server:
        assert server.infer("double", {"x": np.float32([[1, 2]])})["y"].tolist() == [[2, 4]]
        prefix = server.infer("where", {"x": np.float32([1])})["prefix"]
        assert prefix.tobytes().decode() == str(installed)

        # A job gets the environment and the signal dispositions that it would get without `run`.
        for command in (["/usr/bin/env"], ["/bin/grep", "^SigIgn", "/proc/self/status"]):
            governed = output_of(*server.run_command(*command), env=linked)
            assert governed == output_of(*command, env=linked)
        for script, status in {"exit 7": 7, "kill -TERM $$": -signal.SIGTERM}.items():
            assert run(*server.run_command("/bin/sh", "-c", script)).returncode == status
        assert server.stop() == 0


def test_the_variable_names_another_interpreter(linked, tmp_path):
    config = {"models": [{"name": "where", "path": "where.py"}]}
    with Server(tmp_path, config, env={**linked, "COTENANT_PYTHON": sys.executable}) as server:
        prefix = server.infer("where", {"x": np.float32([1])})["prefix"]
        assert prefix.tobytes().decode() == sys.prefix


def test_the_torch_plugin_is_built_against_its_interpreter(installed, tmp_path):
    """That one has no PyTorch. test_cuda_wheel.py builds the plug-in to the end."""
    tools = {"PATH": f"{os.path.dirname(sys.executable)}:{DEPS}/build/bin:/usr/bin:/bin"}
    done = run(installed / "bin/cotenant-build-torch", env={**tools, "CXX": "g++"})
    assert f"{installed}/bin/cotenant-python has no PyTorch" in " ".join(done.stderr.split())


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_it_uninstalls_cleanly(wheel, tmp_path, installer):
    environment = empty_environment(tmp_path / "environment")
    before = files_in(environment)
    if installer == "uv":
        output_of(sys.executable, "-m", "pip", "install", "--target", tmp_path / "uv", "uv")
        uv = [tmp_path / "uv/bin/uv", "--offline", "--no-cache", "pip"]
        install, uninstall = ([*uv, verb, "-p", environment] for verb in ("install", "uninstall"))
    else:
        command = [sys.executable, "-m", "pip", "--python", environment / "bin/python"]
        install, uninstall = [*command, "install"], [*command, "uninstall", "--yes"]
    output_of(*install, "--no-deps", wheel, env=NO_TOOLS)
    assert output_of(environment / "bin/cotenant", "--version") == cotenant("--version").stdout
    script = "import sys, cotenant_model; print(sys.prefix)"
    packages = {"PYTHONPATH": str(environment / "lib/cotenant/python")}
    prefix = output_of(environment / "bin/cotenant-python", "-c", script, env=packages)
    assert prefix == f"{environment}\n"
    output_of(*uninstall, "cotenant", env=NO_TOOLS)
    left = files_in(environment) - before
    if installer == "uv":  # It looks for bytecode only in site-packages.
        left -= {environment / ".lock", *environment.glob("lib/cotenant/**/*.pyc")}
    assert left == set()


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """The unpacked sdist."""
    folder = tmp_path_factory.mktemp("sdist")
    script = "import sys, pip_backend; print(pip_backend.build_sdist(sys.argv[1]))"
    name = output_of(sys.executable, "-c", script, folder, cwd=ROOT / "packaging/pip").strip()
    with tarfile.open(folder / name) as archive:
        archive.extractall(folder, filter="data")
    return folder / name.removesuffix(".tar.gz")


def test_pip_learns_the_metadata_without_a_build_and_why_it_is_not_editable(sources, tmp_path):
    environment = empty_environment(tmp_path / "environment")
    install = ["install", "--no-build-isolation", "--no-deps", "--quiet"]
    (found,) = json.loads(pip(environment, *install, "--dry-run", "--report", "-", sources))[
        "install"
    ]
    assert "numpy>=1.23" in found["metadata"]["requires_dist"]
    with pytest.raises(AssertionError, match="has no editable install"):
        pip(environment, *install, "--editable", sources)
    assert not (sources / "build").exists() and not (sources / ".deps").exists()


def test_pip_installs_it_from_a_git_url(sources, tmp_path):
    repository = shutil.copytree(sources, tmp_path / "repository")
    # With these links, the clone finds everything installed and compiled.
    (repository / ".deps").symlink_to(DEPS)
    (repository / "build").symlink_to(ROOT / "build")
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in (["init"], ["add", "--force", "."], ["commit", "--message", "all"]):
        output_of(*git, *step)
    environment = empty_environment(tmp_path / "environment")
    pip(environment, "install", "--no-deps", "--no-cache-dir", f"git+file://{repository}")
    assert output_of(environment / "bin/cotenant", "--version") == cotenant("--version").stdout
