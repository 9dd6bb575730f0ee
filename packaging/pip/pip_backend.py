"""The build back end (PEP 517) that lets pip install from a checkout or a git URL."""

from __future__ import annotations

import io
import os
import platform
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path
from typing import NoReturn

import dist_info
from dist_info import ROOT


def prepare_metadata_for_build_wheel(
    metadata_directory: str, config_settings: object = None
) -> str:
    for name, content in dist_info.files().items():
        file = Path(metadata_directory, name)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
    return dist_info.FOLDER


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    system, (library, _) = f"{platform.system()} {platform.machine()}", platform.libc_ver()
    if (system, library) != ("Linux x86_64", "glibc"):
        sys.exit(f"cotenant runs on Linux x86_64 with glibc, and this is {system} {library}")
    # ./dev may need this interpreter, which has py-rattler.
    path = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    if subprocess.call(["bash", ROOT / "dev", "wheel"], env={**os.environ, "PATH": path}) != 0:
        sys.exit("`./dev wheel` failed")
    (wheel,) = (ROOT / "build/wheel").glob("*.whl")
    if not wheel.parent.samefile(wheel_directory):
        shutil.copy(wheel, wheel_directory)
    return wheel.name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    listing = subprocess.run(["git", "ls-files", "-z"], cwd=ROOT, stdout=subprocess.PIPE, text=True)
    names = [name for name in listing.stdout.split("\0")[:-1] if (ROOT / name).exists()]
    if not names:
        sys.exit("an sdist is made from a git checkout")
    sdist = Path(sdist_directory, f"{dist_info.STEM}.tar.gz")
    with tarfile.open(sdist, "w:gz") as archive:
        for name in names:
            archive.add(ROOT / name, f"{dist_info.STEM}/{name}")
        entry, metadata = tarfile.TarInfo(f"{dist_info.STEM}/PKG-INFO"), dist_info.metadata()
        entry.size = len(metadata)
        archive.addfile(entry, io.BytesIO(metadata))
    return sdist.name


def build_editable(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> NoReturn:
    sys.exit(
        "cotenant is a compiled program, and has no editable install. Leave out -e; or run "
        "`./dev build` and use build/bin/cotenant, which reads src/python in place"
    )
