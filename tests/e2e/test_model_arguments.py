"""Models that the command line names, with no configuration file."""

import os
import re
import shutil
import subprocess

import pytest
import text_models

from harness.product import COTENANT, Server, cotenant, cotenant_json


def test_models_are_served_by_their_files_and_the_log_has_a_request_for_each(tmp_path, onnx_files):
    odd = shutil.copy(onnx_files["double"], tmp_path / "it's $mine.v2.onnx")
    files = [*text_models.write_all(tmp_path).values(), odd]
    slos = [word for ms in (100, 200, 300, 400) for word in ("--slo-ms", ms)]
    with Server(tmp_path / "server", None, [*files, *slos]) as server:
        served = {name: model["slo_ms"] for name, model in server.status()["models"].items()}
        assert served == {"embed": 100, "rank": 200, "classify": 300, "it's $mine.v2": 400}
        commands = re.findall(r"to try .*?: (.*)", server.log.read_text())
        env = os.environ | {"PATH": f"{COTENANT.parent}:{os.environ['PATH']}", "no_proxy": "*"}
        expected = ['"embedding":[', '"relevance_score"', '"I love it"', "it's $mine.v2"]
        for command, part in zip(commands, expected, strict=True):
            done = subprocess.run(command, shell=True, env=env, capture_output=True, text=True)
            assert done.returncode == 0 and part in done.stdout, (command, done)
    assert not server.config.exists()


def test_check_profile_and_plan_take_models_too(onnx_files):
    named = [onnx_files["double"], "--name", "twice", "--max-batch", 2]
    assert list(cotenant_json("check", *named)["models"]) == ["twice"]
    assert "\ntwice," in cotenant("profile", *named).stdout
    plan = cotenant_json("plan", *named, "--slo-ms", 500, "--rate", 20)
    assert list(plan["forecast"]) == ["twice"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("absent.onnx", "absent.onnx: "),
        ("a.onnx --slo-ms 0", "--slo-ms: slo_ms: must be above 0"),
        ("a.onnx --name x/y", "--name: name: 'x/y' cannot be part of a URL"),
        ("a.onnx --slo-ms 1 --slo-ms 2", "--slo-ms: is given 2 times for 1 model"),
        ("a.onnx old/a.pt2", "a.onnx and old/a.pt2 would both be named 'a'; give --name"),
        ("hf://org/a@refs/pr/1 org/a", "hf://org/a@refs/pr/1 and org/a would both be named 'a'"),
        ("old/ old.pt", "old/ and old.pt would both be named 'old'"),
        ("a.onnx c.yaml", "c.yaml: is not a model; name either one configuration, or only models"),
        ("c.yaml --slo-ms 5", "in a configuration, set `slo_ms`"),
        ("weights.gguf --slo-ms 5", "--slo-ms: is for a model that the command line names"),
        ("old/typo", "old/typo: "),
        ("nowhere/c.yaml", "nowhere/c.yaml: "),
    ],
)
def test_an_error_names_the_argument(tmp_path, words, message):
    (tmp_path / "c.yaml").write_text("models: [{name: a, path: a.onnx}]")
    (tmp_path / "weights.gguf").write_bytes(bytes(range(256)))
    (tmp_path / "old").mkdir()
    (tmp_path / "old/config.json").write_text("{}")
    ports = ["--http-port", 0, "--socket", tmp_path / "jobs.sock"]
    result = cotenant("serve", *words.split(), *ports, cwd=tmp_path, timeout=60)
    assert result.returncode == 2
    assert message in result.stderr
