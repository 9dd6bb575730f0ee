"""Starts the real Triton, and the other servers of the peers environment, on loopback."""

import os
import shutil
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

from harness.product import ROOT, wait_until

ENVIRONMENT = Path(os.environ.get("COTENANT_DEPS", ROOT / ".deps")) / "peers"
PYTHON = ENVIRONMENT / "bin" / "python"  # What Triton's Python models run on.
HOST = "127.0.0.1"


def _home() -> Path:
    return ENVIRONMENT / "lib/python3.12/site-packages/pytriton/tritonserver"


def python_backend(backends: Path) -> Path:
    """Makes a folder of back ends with the only one that is packaged."""
    backend = backends / "python"
    backend.mkdir(parents=True)
    for file in ("backends/python/libtriton_python.so", "python_backend_stubs/3.12/triton_*"):
        found = next(_home().glob(file))
        (backend / found.name).symlink_to(found)
    for helper in (_home() / "backends/python").glob("*.py"):
        shutil.copy(helper, backend)
    return backends


def triton_command(repository: Path, backends: Path, ports: Mapping[str, int]) -> list[object]:
    """`ports` are by transport."""
    return [
        _home() / "bin" / "tritonserver",
        f"--model-repository={repository}",
        f"--backend-directory={backends}",
        "--allow-metrics=false",
        "--exit-timeout-secs=0",
        *(f"--{kind}-address={HOST}" for kind in ports),
        *(f"--{kind}-port={port}" for kind, port in ports.items()),
    ]


def _variables() -> dict[str, str]:
    libraries = [ENVIRONMENT / "lib", *ENVIRONMENT.glob("lib/*/site-packages/nvidia_pytriton.libs")]
    return {
        **os.environ,
        "LD_LIBRARY_PATH": ":".join(map(str, libraries)),
        "PATH": f"{ENVIRONMENT / 'bin'}:{os.environ['PATH']}",
        "PYTHONHOME": str(ENVIRONMENT),
        "OMP_NUM_THREADS": "1",
        "OTEL_SDK_DISABLED": "true",
    }


def _is_ready(port: int, model: str) -> bool:
    connection = HTTPConnection(HOST, port, timeout=60)
    try:
        connection.request("GET", f"/v2/models/{model}/ready")
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()


@contextmanager
def running_peer(
    command: Sequence[object], folder: Path, http_port: int, models: Sequence[str], **variables: str
) -> Iterator[None]:
    """Runs a server in `folder`, and waits until its models are ready."""
    log = folder / "server.log"
    name = Path(str(command[0])).name
    with log.open("w") as out:
        process = subprocess.Popen(
            [str(word) for word in command],
            cwd=folder,
            env={**_variables(), **variables},
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=out,
            process_group=0,
        )

    def ready() -> bool:
        if process.poll() is not None:
            raise RuntimeError(f"{name} exited:\n{log.read_text()}")
        return all(_is_ready(http_port, model) for model in models)

    try:
        wait_until(ready, f"{name} to be ready", 300)
        yield
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(5)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
