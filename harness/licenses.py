"""Checks that an installation has the licences of what it bundles."""

import json
import os
import re
from functools import cache
from pathlib import Path

from harness.product import ROOT

DEPS = Path(os.environ.get("COTENANT_DEPS", ROOT / ".deps"))
# The environment that each folder of an installation takes its libraries from.
ENVIRONMENTS = {"cotenant": "build", "torch": "python", "cuda": "cuda"}
LINKED_STATICALLY = ("libstdc++.a", "libgcc.a")


@cache
def _packages_by_file(environment: str) -> dict[str, str]:
    records = (
        json.loads(file.read_text()) for file in DEPS.glob(f"{environment}/conda-meta/*.json")
    )
    return {file: f"{one['name']}-{one['version']}" for one in records for file in one["files"]}


def _compiled_in() -> dict[str, str]:
    """The headers that the sources name, and the static libraries, with their packages."""
    sources = [file.read_text() for kind in ("h", "cpp") for file in ROOT.glob(f"src/**/*.{kind}")]
    included = set(re.findall(r"^#include <(.+)>", "\n".join(sources), re.MULTILINE))
    found = {}
    for file, package in _packages_by_file("build").items():
        header = re.sub(r"^(targets/[^/]+/)?include/(eigen3/)?", "", file)
        if (header != file and header in included) or (
            package.startswith(("libgcc-devel", "libstdcxx-devel"))
            and file.endswith(LINKED_STATICALLY)
        ):
            found[header] = package
    return found


def unlicensed(prefix: Path, licenses: Path | None = None) -> list[str]:
    """The libraries and headers whose package has no licence's text in the installation."""
    licenses = licenses or prefix / "share/doc/cotenant/licenses"
    bundled = _compiled_in()
    for library in (prefix / "lib/cotenant").rglob("lib*.so*"):
        if not library.name.startswith("libcotenant"):
            packages = _packages_by_file(ENVIRONMENTS[library.parent.name])
            bundled[library.name] = packages[f"lib/{library.name}"]
    assert {"nlohmann/json.hpp", "cuda.h", "libonnxruntime.so.1"} < set(bundled)

    def has_text(package: str) -> bool:
        files = (file for file in (licenses / package).rglob("*") if file.is_file())
        return any(file.name != "PACKAGE" and file.stat().st_size > 200 for file in files)

    return sorted(name for name, package in bundled.items() if not has_text(package))
