"""The wheel's metadata, from pyproject.toml and CMakeLists.txt. It needs no build."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from pathlib import Path

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

ROOT = Path(__file__).resolve().parents[2]


def _first_match(pattern: str, file: str) -> str:
    return re.findall(pattern, (ROOT / file).read_text("utf-8"), re.MULTILINE)[0]


PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
VERSION = _first_match(r"^project\(cotenant VERSION (\S+)", "CMakeLists.txt")
STEM = f"{PROJECT['name']}-{VERSION}"
FOLDER = f"{STEM}.dist-info"

# The programs use no Python ABI. Of the system they need only glibc, as old as the compiler's.
GLIBC = _first_match(r"^sysroot_linux-64=(\S+)", "env/build.txt")
TAG = f"py3-none-manylinux_{GLIBC.replace('.', '_')}_x86_64"


def _fields(fields: list[tuple[str, str]]) -> str:
    return "".join(f"{name}: {value}\n" for name, value in fields)


def _requirements_of(extra: str) -> Iterator[str]:
    """An extra that another names is spelt out, or an installer might look for it on an index."""
    for requirement in PROJECT["optional-dependencies"][extra]:
        other = re.fullmatch(r"cotenant\[(.+)]", requirement)
        yield from _requirements_of(other[1]) if other else [requirement]


def metadata() -> bytes:
    fields = [
        ("Metadata-Version", "2.4"),
        ("Name", PROJECT["name"]),
        ("Version", VERSION),
        ("Summary", PROJECT["description"]),
        ("License-Expression", PROJECT["license"]),
        ("License-File", "LICENSE"),
        *(("Classifier", classifier) for classifier in PROJECT["classifiers"]),
        ("Requires-Python", PROJECT["requires-python"]),
        *(("Requires-Dist", requirement) for requirement in PROJECT["dependencies"]),
    ]
    for extra in PROJECT["optional-dependencies"]:
        fields.append(("Provides-Extra", extra))
        for requirement in _requirements_of(extra):
            fields.append(("Requires-Dist", f'{requirement}; extra == "{extra}"'))
    fields.append(("Description-Content-Type", "text/markdown"))
    return f"{_fields(fields)}\n".encode() + (ROOT / PROJECT["readme"]).read_bytes()


def files() -> dict[str, bytes]:
    """By their names in the wheel: all of the .dist-info folder that is known before the build."""
    wheel = [
        ("Wheel-Version", "1.0"),
        ("Generator", PROJECT["name"]),
        ("Root-Is-Purelib", "false"),
        ("Tag", TAG),
    ]
    scripts = "".join(f"{name} = {target}\n" for name, target in PROJECT["scripts"].items())
    return {
        f"{FOLDER}/licenses/LICENSE": (ROOT / "LICENSE").read_bytes(),
        f"{FOLDER}/METADATA": metadata(),
        f"{FOLDER}/WHEEL": _fields(wheel).encode(),
        f"{FOLDER}/entry_points.txt": f"[console_scripts]\n{scripts}".encode(),
    }
