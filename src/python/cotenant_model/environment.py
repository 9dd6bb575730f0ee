"""A model's own Python environment, which its parameter EXECUTION_ENV_PATH names.

This runs before that environment does, so it imports only the standard library.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
from pathlib import Path

from cotenant_model.messages import Opening, Refusal

_ENTERED = "COTENANT_EXECUTION_ENV"  # The environment that this process was started in.
_PACKAGES = str(Path(__file__).parent.parent)


def _named_path(opening: Opening) -> Path | None:
    config = json.loads(opening.context.get("model_config") or "{}")
    text = config.get("parameters", {}).get("EXECUTION_ENV_PATH", {}).get("string_value")
    if not text:
        return None
    folder = opening.context.get("model_repository", "")
    return Path(text.replace("$$TRITON_MODEL_DIRECTORY", folder)).absolute()


def _activated(prefix: Path) -> dict[str, str]:
    """The variables as the environment's script leaves them. Conda's packages set their own."""
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONHOME"}
    script = prefix / "bin" / "activate"
    if not script.is_file():
        return variables
    result = subprocess.run(
        ["bash", "-c", 'script=$1; shift; source "$script" >&2; exec env -0', "bash", str(script)],
        env=variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    if result.returncode != 0 or not result.stdout:
        raise Refusal(f"{script} failed: {result.stderr.decode(errors='replace').strip()}")
    pairs = (os.fsdecode(entry).partition("=") for entry in result.stdout.split(b"\0") if entry)
    return {name: value for name, _, value in pairs}


def _prepend(variables: dict[str, str], name: str, *folders: object) -> None:
    entries = [*map(str, folders), *variables.get(name, "").split(":")]
    variables[name] = ":".join(dict.fromkeys(entry for entry in entries if entry))


def _enter(path: Path) -> tuple[str, dict[str, str]]:
    from cotenant_model.unpacking import unpacked  # Few models need tarfile.

    prefix = path if path.is_dir() else unpacked(path)
    found = [p for p in (prefix / "bin/python3", prefix / "bin/python") if os.access(p, os.X_OK)]
    if not found and not (prefix / "bin/activate").is_file():
        raise Refusal(f"EXECUTION_ENV_PATH {path} has neither bin/python nor bin/activate")
    variables = _activated(prefix)
    variables[_ENTERED] = str(path)
    variables["PYTHONNOUSERSITE"] = "1"
    _prepend(variables, "PATH", prefix / "bin")
    _prepend(variables, "LD_LIBRARY_PATH", prefix / "lib")
    if not found:  # Triton brings its own interpreter, so an environment need not have one.
        version = f"python{sys.version_info.major}.{sys.version_info.minor}"
        _prepend(variables, "PYTHONPATH", prefix / "lib" / version / "site-packages")
    _prepend(variables, "PYTHONPATH", _PACKAGES)
    return str(found[0]) if found else sys.executable, variables


def interpreter_for(opening: Opening) -> tuple[str, dict[str, str]] | None:
    """The program and all the variables to run the model with, or None for this process's."""
    path = _named_path(opening)
    if path is None or os.environ.get(_ENTERED) == str(path):
        return None
    if not path.exists():
        raise Refusal(f"EXECUTION_ENV_PATH {path} does not exist")
    try:
        return _enter(path)
    except OSError as error:
        raise Refusal(f"EXECUTION_ENV_PATH {path} cannot be used: {error}") from None
