"""Unpacks an environment's tarball into the cache folder, once."""

from __future__ import annotations

import fcntl
import hashlib
import os
import shutil
import tarfile
import zlib
from pathlib import Path

from cotenant_model.messages import Refusal


def _cache_folder() -> Path:
    """As in util/cache_folder.h."""
    if own := os.environ.get("COTENANT_CACHE"):
        return Path(own)
    shared = os.environ.get("XDG_CACHE_HOME") or Path("/", os.environ.get("HOME", ""), ".cache")
    return Path(shared, "cotenant")


def _inside(root: Path, path: Path, name: str) -> Path:
    real = Path(os.path.realpath(path))
    if not real.is_relative_to(root):
        raise tarfile.TarError(f"its entry '{name}' leads out of the environment")
    return real


def _extract(archive: tarfile.TarFile, member: tarfile.TarInfo, root: Path) -> None:
    """A link may point anywhere, as a virtual environment's do, but nothing is written through it.

    None of tarfile's own filters allows the one and forbids the other.
    """
    path = root / member.name
    if member.isdir():
        _inside(root, path, member.name).mkdir(parents=True, exist_ok=True)
        return
    path = _inside(root, path.parent, member.name) / path.name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    if member.issym():
        path.symlink_to(member.linkname)
    elif member.islnk():
        os.link(_inside(root, root / member.linkname, member.name), path)
    elif member.isfile() and (content := archive.extractfile(member)):
        with path.open("xb") as file:
            shutil.copyfileobj(content, file, 1 << 20)
        path.chmod(member.mode & 0o755 | 0o600)
        os.utime(path, (member.mtime, member.mtime))  # Or its bytecode would be stale.
    else:
        raise tarfile.TarError(f"its entry '{member.name}' is not a file, a folder or a link")


def _unpack(tarball: Path, folder: Path) -> None:
    partial = folder.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    try:
        with tarfile.open(tarball) as archive:
            for member in archive:
                _extract(archive, member, partial)
        partial.rename(folder)
    except (tarfile.TarError, EOFError, zlib.error) as error:
        reason = "it is not a tarball" if "not be opened" in str(error) else error
        raise Refusal(f"EXECUTION_ENV_PATH {tarball} cannot be unpacked: {reason}") from None
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def unpacked(tarball: Path) -> Path:
    """Models that share a tarball share its folder. A changed tarball gets a new one."""
    status = tarball.stat()
    identity = f"{tarball.resolve()}\0{status.st_size}\0{status.st_mtime_ns}"
    name = hashlib.sha256(os.fsencode(identity)).hexdigest()[:24]
    folder = _cache_folder().resolve() / "environments" / name
    if not folder.is_dir():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with folder.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not folder.is_dir():
                _unpack(tarball, folder)
    return folder
