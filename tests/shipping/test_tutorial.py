"""The commands of the tutorial and of the README, from `pip install` on."""

import os
import re
import sys
from pathlib import Path

import pytest

from harness import hub
from harness.documents import blocks_of, run_in_shell, script_of
from harness.product import ROOT

INSTALLING, *USING = blocks_of(ROOT / "docs/guides/tutorial.md")


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    """Runs a script in what stands for a checkout, once the tutorial has installed cotenant."""
    checkout, cache = tmp_path_factory.mktemp("checkout"), tmp_path_factory.mktemp("cache")
    for name in ("examples", "packaging", "pyproject.toml"):
        (checkout / name).symlink_to(ROOT / name)
    hub.share_conversions(cache)
    path = f"{Path(sys.executable).parent}:/usr/bin:/bin"
    env = {**os.environ, "PATH": path, "COTENANT_CACHE": str(cache)}
    env.pop("COTENANT_PYTHON", None)
    # pip then finds PyTorch in the tests' own environment, and does not download gigabytes.
    installing = INSTALLING.text.replace("-m venv", "-m venv --system-site-packages")
    run_in_shell(installing, checkout, env)
    return lambda script: run_in_shell(f"source venv/bin/activate\n{script}", checkout, env)


def test_the_tutorial(shell):
    printed = shell("cd tutorial\n" + script_of(USING))
    print(printed)
    for question, answer in {"refund?": "Refunds", "password": "To reset", "Spain?": "We"}.items():
        assert f"{question} -> {answer} " in printed
    assert re.search(r"^embed .* 34 ", printed, re.MULTILINE)
    assert re.search(r"^finetune +(running|paused) ", printed, re.MULTILINE)
    assert re.search(r"^Devices: \d of 8", printed, re.MULTILINE)
    assert "the job ended with status 75" in printed
    assert re.search(r"^checkpoint-\d+$", printed, re.MULTILINE)


def test_the_readme(shell):
    """The fixture has done its installing, and the rest of CI runs `./dev`."""
    blocks = [block for block in blocks_of(ROOT / "README.md") if "./dev " not in block.text]
    script = re.sub(r"^(python3 -m venv|pip install) .*", "", script_of(blocks), flags=re.MULTILINE)
    printed = shell(script)
    assert "Devices: " in printed
    assert ('"embedding"' in printed) == ("/v1/embeddings" in script)
