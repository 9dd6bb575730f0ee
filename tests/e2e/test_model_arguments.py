"""Models that the command line names, with no configuration file."""

import os
import re
import shutil
import subprocess

import pytest
import text_models
from python_models import PREAMBLE

from harness.product import COTENANT, Server, cotenant, cotenant_json

PYTHON_EMBEDDER = f"""{PREAMBLE}
        return reply(embedding=np.float32([[len(text), 1] for (text,) in get(request, "text")]))

    @staticmethod
    def auto_complete_config(config):
        config.add_input(dict(name="text", data_type="TYPE_STRING", dims=[1]))
        config.add_output(dict(name="embedding", data_type="TYPE_FP32", dims=[2]))
        config.set_max_batch_size(4)
        return config
"""


def test_models_are_served_by_their_files_and_the_log_has_a_request_for_each(tmp_path, onnx_files):
    odd = shutil.copy(onnx_files["double"], tmp_path / "it's $mine.v2.onnx")
    (tmp_path / "sizes.py").write_text(PYTHON_EMBEDDER)
    files = [*text_models.write_all(tmp_path).values(), odd, tmp_path / "sizes.py"]
    replies = {
        "embed": '"embedding":[',
        "rank": '"relevance_score"',
        "classify": '"I love it"',
        "see": '"R0lGOD',
        "it's $mine.v2": "it's $mine.v2",
        "sizes": '"embedding":[5.0,1.0]',
    }
    slos = {name: 100 * number for number, name in enumerate(replies, 1)}
    flags = [word for ms in slos.values() for word in ("--slo-ms", ms)]
    with Server(tmp_path / "server", None, [*files, *flags]) as server:
        assert {name: one["slo_ms"] for name, one in server.status()["models"].items()} == slos
        commands = re.findall(r"to try .*?: (.*)", server.log.read_text())
        env = os.environ | {"PATH": f"{COTENANT.parent}:{os.environ['PATH']}", "no_proxy": "*"}
        for command, part in zip(commands, replies.values(), strict=True):
            done = subprocess.run(command, shell=True, env=env, capture_output=True, text=True)
            assert done.returncode == 0 and part in done.stdout, (command, done)
    assert not server.config.exists()


def test_check_profile_and_plan_take_models_too(onnx_files):
    named = [onnx_files["double"], "--name", "twice", "--max-batch", 2]
    assert list(cotenant_json("check", *named)["models"]) == ["twice"]
    assert "absent.yaml: there is no such file or folder" in cotenant("check", "absent.yaml").stderr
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
        ("https://huggingface.co/org/a a.py", "org/a and a.py would both be named 'a'"),
        ("old/ old.py", "old/ and old.py would both be named 'old'"),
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
