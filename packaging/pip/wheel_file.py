"""Packs an installation as a wheel, and prints the wheel's path.

usage: wheel_file.py PREFIX FOLDER

The files are the wheel's `data`, so they lie under the environment's prefix as they would under
that of `./dev install`. `cotenant` is thus the program itself, with no Python in front of it to
change its signals or the environment of its jobs.
"""

from __future__ import annotations

import base64
import csv
import hashlib
import io
import stat
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import dist_info

LAUNCHER = "cotenant_python/__init__.py"
LICENSES = Path("share/doc/cotenant/licenses")
UNIT_FOLDER = Path("lib/systemd")  # The unit names its prefix, which a wheel cannot know.
COMPRESSION_LEVEL = 4  # Higher ones take much longer, and save little.


class Member(NamedTuple):
    name: str
    content: bytes
    is_program: bool = False


def installed_files(prefix: Path) -> list[Path]:
    """A wheel holds no links. A library's link has the name that it is loaded by, and so stands
    for the library."""
    paths = sorted(path for path in prefix.rglob("*") if path.is_file())
    linked = [path.resolve() for path in paths if path.is_symlink()]
    if twice := {str(target) for target in linked if linked.count(target) > 1}:
        sys.exit(f"dev: the wheel would hold these twice: {', '.join(sorted(twice))}")
    return [path for path in paths if path not in linked]


def members(prefix: Path) -> Iterator[Member]:
    yield Member(LAUNCHER, (Path(__file__).parent / LAUNCHER).read_bytes())
    names = [path.relative_to(prefix) for path in installed_files(prefix)]
    for name in names:
        if UNIT_FOLDER not in name.parents:
            place = f"{dist_info.STEM}.data/data/{name}"
            yield Member(place, (prefix / name).read_bytes(), name.parts[0] == "bin")
    for name in names:
        if LICENSES in name.parents:
            place = f"{dist_info.FOLDER}/licenses/{name.relative_to(LICENSES)}"
            yield Member(place, (prefix / name).read_bytes())
    for place, content in dist_info.files().items():
        yield Member(place, content)


def add(archive: zipfile.ZipFile, member: Member) -> None:
    entry = zipfile.ZipInfo(member.name)
    entry.external_attr = (stat.S_IFREG | (0o755 if member.is_program else 0o644)) << 16
    archive.writestr(entry, member.content, zipfile.ZIP_DEFLATED, COMPRESSION_LEVEL)


def pack(prefix: Path, wheel: Path) -> None:
    record_name, record = f"{dist_info.FOLDER}/RECORD", io.StringIO()
    rows = csv.writer(record, lineterminator="\n")
    with zipfile.ZipFile(wheel, "w") as archive:
        for member in members(prefix):
            add(archive, member)
            digest = base64.urlsafe_b64encode(hashlib.sha256(member.content).digest()).rstrip(b"=")
            rows.writerow([member.name, f"sha256={digest.decode()}", len(member.content)])
        rows.writerow([record_name, "", ""])
        add(archive, Member(record_name, record.getvalue().encode()))


def main() -> None:
    prefix, folder = (Path(argument).resolve() for argument in sys.argv[1:])
    folder.mkdir(parents=True, exist_ok=True)
    wheel = folder / f"{dist_info.STEM}-{dist_info.TAG}.whl"
    draft = wheel.with_suffix(".part")
    pack(prefix, draft)
    print(draft.rename(wheel))


if __name__ == "__main__":
    main()
