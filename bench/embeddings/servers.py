"""Starts cotenant and Infinity on loopback, each with all-MiniLM-L6-v2 and all the cores."""

import json
import os
import socket
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from bench.peers.options import OURS
from harness import hub
from harness.models import FOLDER
from harness.ports import free_port
from harness.product import ROOT, Server, wait_until

MODEL = "minilm"
PEER = "Infinity"
PEER_PYTHON = Path(os.environ.get("COTENANT_DEPS", ROOT / ".deps")) / "infinity/bin/python"


@dataclass(frozen=True)
class Settings:
    """Infinity's. Several processes stand for replicas behind a free load balancer."""

    engine: str  # torch, with BetterTransformer, or optimum, which is ONNX Runtime.
    processes: int
    threads: int
    batch: int
    spin: bool = True  # Whether ONNX Runtime's threads spin between operators.

    def __str__(self) -> str:
        threads = f"{self.threads} threads{'' if self.spin else ' that do not spin'}"
        return f"{self.engine}, {self.processes} x {threads}, batch {self.batch}"


@dataclass(frozen=True)
class Running:
    name: str
    folder: Path
    ports: list[int]


@contextmanager
def cotenant(program: Path, slo_ms: float) -> Iterator[Running]:
    """As a first try starts it, with no word of the rate."""
    with tempfile.TemporaryDirectory() as name:
        folder, port = Path(name), free_port()
        hub.share_conversions(folder / "cache")
        env = os.environ | {"COTENANT_CACHE": str(folder / "cache")}
        words = [hub.EMBEDDER, "--name", MODEL, "--slo-ms", slo_ms, "--grpc-port", 0]
        with Server(folder, None, words, env=env, port=port, program=program):
            yield Running(OURS, folder, [port])


def _files_for(engine: str) -> Path:
    """Xenova's repository has the same weights as an ONNX file, which Infinity optimises."""
    from huggingface_hub import snapshot_download

    folder = FOLDER / f"minilm-for-infinity-{engine}"
    source, weights = {
        "torch": (hub.EMBEDDER.removeprefix("hf://"), "model.safetensors"),
        "optimum": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    }[engine]
    if not (folder / weights).exists():
        snapshot_download(source, local_dir=folder, allow_patterns=["*.json", "*.txt", weights])
    return folder


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def _infinity_process(folder: Path, settings: Settings) -> Iterator[Callable[[], int]]:
    """Gives a function that returns its port once it listens, and until then 0."""
    port = free_port()
    script, log = Path(__file__).with_name("infinity_server.py"), folder / f"{port}.log"
    words = [script, _files_for(settings.engine), port, json.dumps(asdict(settings))]
    variables = {
        "DO_NOT_TRACK": "1",
        "HF_HUB_OFFLINE": "1",
        "HF_HOME": str(folder),
        "OMP_NUM_THREADS": str(settings.threads),
        "OPENBLAS_NUM_THREADS": "1",
        "TOKENIZERS_PARALLELISM": "false",
    }
    with log.open("w") as out:
        process = subprocess.Popen(
            [PEER_PYTHON, "-P", *map(str, words)],
            env=os.environ | variables,
            stdout=out,
            stderr=out,
        )

    def ready_port() -> int:
        if process.poll() is not None:
            raise RuntimeError(f"{PEER} exited:\n{log.read_text()}")
        return port if _is_listening(port) else 0

    try:
        yield ready_port
    finally:
        process.kill()
        process.wait()


@contextmanager
def infinity(settings: Settings) -> Iterator[Running]:
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        folder = Path(name)
        started = [
            stack.enter_context(_infinity_process(folder, settings))
            for _ in range(settings.processes)
        ]
        yield Running(
            PEER, folder, [wait_until(port, f"{PEER} to be ready", 300) for port in started]
        )
