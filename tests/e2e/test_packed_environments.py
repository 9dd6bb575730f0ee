"""EXECUTION_ENV_PATH: choosing a model's interpreter, and unpacking its tarball."""

import io
import json
import subprocess
import sys
import tarfile
import venv

import pytest

from cotenant_model.environment import interpreter_for
from cotenant_model.messages import Opening, Refusal


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("COTENANT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "environments"


def opening(folder, name):
    parameters = {"EXECUTION_ENV_PATH": {"string_value": f"$$TRITON_MODEL_DIRECTORY/{name}"}}
    config = json.dumps({"parameters": parameters})
    return Opening("", "", {"model_config": config, "model_repository": str(folder)}, False)


def make_environment(prefix):
    venv.create(prefix, symlinks=True)
    (next(prefix.glob("lib/*/site-packages")) / "only_here.py").write_text("VALUE = 7")
    with (prefix / "bin" / "activate").open("a") as script:
        script.write("\necho noise; export ACTIVATED='a=b'\n")


@pytest.mark.parametrize("name", ["env", "env.tar.gz"])
def test_the_model_runs_in_its_environment(tmp_path, name, monkeypatch):
    make_environment(tmp_path / "env")
    with tarfile.open(tmp_path / "env.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "env", ".")
    program, variables = interpreter_for(opening(tmp_path, name))
    code = "import os, only_here, cotenant_model.environment; print(os.environ['ACTIVATED'])"
    assert subprocess.check_output([program, "-c", code], env=variables, text=True) == "a=b\n"
    assert interpreter_for(opening(tmp_path, name))[0] == program
    monkeypatch.setattr("os.environ", variables)
    assert interpreter_for(opening(tmp_path, name)) is None


def test_an_environment_without_an_interpreter_lends_its_packages(tmp_path):
    make_environment(tmp_path / "env")
    for program in list((tmp_path / "env" / "bin").glob("python*")):
        program.unlink()
    program, variables = interpreter_for(opening(tmp_path, "env"))
    assert program == sys.executable
    subprocess.run([program, "-c", "import only_here"], env=variables, check=True)


def entry(name, kind=tarfile.REGTYPE, link=""):
    member = tarfile.TarInfo(name)
    member.type, member.linkname = kind, link
    return member


@pytest.mark.parametrize(
    "entries",
    [
        lambda outside: [entry("../../../outside/new")],
        lambda outside: [entry(f"{outside}/new")],
        lambda outside: [entry("door", tarfile.SYMTYPE, str(outside)), entry("door/new")],
        lambda outside: [entry("alias", tarfile.LNKTYPE, f"{outside}/kept"), entry("alias")],
        lambda outside: (
            [entry("bin/python", tarfile.SYMTYPE, f"{outside}/kept")]
            + [entry("bin/python"), entry("pipe", tarfile.FIFOTYPE)]
        ),
    ],
)
def test_a_tarball_writes_nothing_outside_its_folder(tmp_path, cache, entries):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "kept").write_text("kept")
    with tarfile.open(tmp_path / "env.tar", "w") as archive:
        for member in entries(outside):
            archive.addfile(member, io.BytesIO())
    with pytest.raises(Refusal, match="env.tar cannot be unpacked: its entry"):
        interpreter_for(opening(tmp_path, "env.tar"))
    assert [(file.name, file.read_text()) for file in outside.iterdir()] == [("kept", "kept")]
    assert not [path for path in cache.iterdir() if path.is_dir()]


@pytest.mark.parametrize(
    ("name", "message"),
    [("absent", "does not exist"), ("text", "not a tarball"), ("empty", "neither bin/python")],
)
def test_what_is_no_environment_is_refused(tmp_path, name, message):
    (tmp_path / "text").write_text("text")
    (tmp_path / "empty").mkdir()
    with pytest.raises(Refusal, match=f"EXECUTION_ENV_PATH .*{name} .*{message}"):
        interpreter_for(opening(tmp_path, name))
