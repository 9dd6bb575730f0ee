"""The Python packages that each step needs, and the command that installs the missing ones."""

from __future__ import annotations

import importlib.util
import platform
import re
import shlex
import shutil
import sys
from collections.abc import Iterable

from cotenant_hub.messages import Refusal

# By module: the package's name, and its oldest release that works.
PACKAGES = {
    "numpy": ("numpy", "1.23"),
    "huggingface_hub": ("huggingface_hub", "0.34"),
    "tokenizers": ("tokenizers", "0.22"),
    "PIL": ("pillow", "10.0"),
    "safetensors": ("safetensors", "0.4"),
    "onnx": ("onnx", "1.17"),
    "onnxruntime": ("onnxruntime", "1.19"),
    "transformers": ("transformers", "4.57"),
    "sentencepiece": ("sentencepiece", "0.2"),
    "torch": ("torch", "2.6"),
    "onnxscript": ("onnxscript", "0.2"),
    "timm": ("timm", "1.0.20"),
}

FOR_TEXTS = ("numpy", "tokenizers")
FOR_IMAGES = ("numpy", "PIL")
FOR_CONVERTING = ("safetensors", "onnx", "onnxruntime", "transformers")
FOR_ANY_MODEL = ("huggingface_hub", *FOR_TEXTS, "PIL", *FOR_CONVERTING, "torch", "timm")


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]


def is_installed(module: str) -> bool:
    try:
        version = importlib.import_module(module).__version__
    except (ImportError, AttributeError):
        return False
    return _release(version) >= _release(PACKAGES[module][1])


def _command(modules: list[str]) -> str:
    wanted = [">=".join(PACKAGES[module]) for module in modules]
    install = [sys.executable, "-m", "pip", "install"]
    if not importlib.util.find_spec("pip") and shutil.which("uv"):  # Its environments have no pip.
        install = ["uv", "pip", "install", "--python", sys.executable]
    return shlex.join([*install, *wanted]) if wanted else ""


def require(modules: Iterable[str]) -> None:
    missing = [module for module in dict.fromkeys(modules) if not is_installed(module)]
    if missing:
        raise Refusal(
            "it needs Python packages that are missing or too old; install them with: "
            + _command(missing)
        )


def survey() -> dict[str, object]:
    """What this interpreter lacks of FOR_ANY_MODEL. It imports none of them, so it is quick."""
    missing = [module for module in FOR_ANY_MODEL if not importlib.util.find_spec(module)]
    return {
        "python": platform.python_version(),
        "missing": [PACKAGES[module][0] for module in missing],
        "command": _command(missing),
    }
