"""Starts cotenant, Triton and MLServer on loopback, each with the same models and all the cores."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain, repeat
from pathlib import Path
from typing import Any

from bench.peers import engine
from bench.peers.options import MLSERVER, NATIVE_TRITON, OURS, Options
from bench.peers.workloads import PythonModel
from harness import repositories
from harness.colocation import model_config
from harness.models import Model
from harness.ports import free_port
from harness.product import Server, datatype_of
from harness.triton import ENVIRONMENT, HOST, PYTHON, python_backend, running_peer, triton_command

ADAPTERS = Path(__file__).parent / "adapters"


@dataclass(frozen=True)
class Settings:
    """A peer's, for each of its models."""

    instances: int  # MLServer's parallel_workers, where 0 runs models in the server's process.
    threads: int = 1
    batch: int = 1
    delay_us: int = 0  # For a batch to fill.
    spin: bool = True  # Whether the engine's threads spin between operators.
    one_pool: bool = False  # Native Triton's models share their threads. It cannot stop spinning.
    transport: str = "http"  # Where a measure leaves it open.
    http_threads: int = 0  # Triton's. 0 is one for each core.
    first: tuple["Settings", ...] = ()  # Triton's first models may each have their own instead.

    def __str__(self) -> str:
        threads = f"{self.threads} threads{'' if self.spin else ' that do not spin'}"
        threads += " that all models share" if self.one_pool else ""
        waits = f" in {self.delay_us} us" if self.delay_us else ""
        own = f"{self.instances} x {threads}, batch {self.batch}{waits}, {self.transport}"
        own += f" on {self.http_threads} threads" if self.http_threads else ""
        return "; ".join([*map(str, self.first), own])

    def engine(self, model: Model) -> dict[str, object]:
        return {"path": str(model.path), "threads": self.threads, "spin": self.spin}


@dataclass
class Running:
    name: str
    folder: Path
    ports: dict[str, int]  # By transport.
    transport: str = "http"
    binary: bool = True  # Whether it takes binary tensors over HTTP.


@dataclass(kw_only=True)
class Ours(Running):
    server: Server


def _free_ports() -> dict[str, int]:
    return {"http": free_port(), "grpc": free_port()}


@contextmanager
def _serving(
    name: str, config: Mapping[str, Any], *flags: object, **options: Any
) -> Iterator[Ours]:
    ports = _free_ports()
    arguments = ["--grpc-port", ports["grpc"], *flags]
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(Path(folder), config, arguments, port=ports["http"], **options) as server,
    ):
        yield Ours(name, Path(folder), ports, server=server)


def cotenant(
    options: Options, models: Sequence[Model], keys: Sequence[Mapping[str, Any]] = ()
) -> AbstractContextManager[Ours]:
    """With its defaults, but for each model's `keys`."""
    keys = keys or [{}] * len(models)
    config = {"models": [model_config(m, **own) for m, own in zip(models, keys, strict=True)]}
    return _serving(OURS, config, program=options.program)


def cotenant_if_chosen(
    options: Options, models: Sequence[Model], keys: Sequence[Mapping[str, Any]] = ()
) -> list[AbstractContextManager[Running]]:
    return [cotenant(options, models, keys)] if OURS in options.servers else []


@contextmanager
def release(name: str, program: Path, model: Model) -> Iterator[Ours]:
    """Any build of cotenant, with its defaults. It shares no profile with another."""
    with tempfile.TemporaryDirectory() as cache:
        env = os.environ | {"COTENANT_CACHE": cache}
        with _serving(name, {"models": [model_config(model)]}, program=program, env=env) as ours:
            yield ours


@contextmanager
def cotenant_on_repository(
    options: Options, model: PythonModel, batch: int, slo_ms: float
) -> Iterator[Ours]:
    """Given the model as Triton is, on the same interpreter."""
    with tempfile.TemporaryDirectory() as repository:
        folder = Path(repository, model.name)
        _write_triton_model(folder, model, Settings(1, batch=batch), native=False)
        with (folder / "config.pbtxt").open("a") as config:
            config.write(repositories.parameters(slo_ms=slo_ms))
        env = os.environ | {"COTENANT_PYTHON": str(PYTHON)}
        flags = ["--model-repository", repository]
        with _serving(OURS, {"models": []}, *flags, program=options.program, env=env) as ours:
            yield ours


def _write_triton_model(folder: Path, model: Model, settings: Settings, native: bool) -> None:
    def spec(name: str, tensor: Any, shape: Sequence[int]) -> str:
        dims = list(shape[1:])
        return f'{{ name: "{name}" data_type: TYPE_{datatype_of(tensor)} dims: {dims} }}'

    (folder / "1").mkdir(parents=True)
    if native:
        (folder / "1" / "model.onnx").symlink_to(model.path)
        parameters = {"intra_op_thread_count": str(settings.threads), "inter_op_thread_count": "1"}
    elif isinstance(model, PythonModel):
        shutil.copy(model.code, folder / "1" / "model.py")
        parameters = {}
    else:
        shutil.copy(ADAPTERS / "triton_model.py", folder / "1" / "model.py")
        shutil.copy(ADAPTERS / "ort_session.py", folder / "1")
        parameters = {"engine": json.dumps(settings.engine(model))}
    lines = [
        f'backend: "{"onnxruntime" if native else "python"}" max_batch_size: {settings.batch}',
        *(f"input {spec(name, row, row.shape)}" for name, row in model.samples[0].items()),
        f"output {spec(*engine.output_of(model), engine.output_dims(model))}",
        f"instance_group {{ kind: KIND_CPU count: {settings.instances} }}",
        *(
            f'parameters {{ key: "{key}" value {{ string_value: {json.dumps(value)} }} }}'
            for key, value in parameters.items()
        ),
    ]
    if settings.batch > 1:
        lines += [f"dynamic_batching {{ max_queue_delay_microseconds: {settings.delay_us} }}"]
    (folder / "config.pbtxt").write_text("\n".join(lines))


def _triton_command(
    running: Running, models: Sequence[Model], given: Settings, native_backends: Path | None
) -> list[object]:
    backends = native_backends or python_backend(running.folder / "backends")
    for model, settings in zip(models, chain(given.first, repeat(given)), strict=False):
        folder = running.folder / "models" / model.name
        _write_triton_model(folder, model, settings, native=native_backends is not None)
    pool = [
        "enable-global-threadpool=1",
        f"intra_op_thread_count={given.threads}",
        "inter_op_thread_count=1",
    ]
    return [
        *triton_command(running.folder / "models", backends, running.ports),
        *(f"--backend-config=onnxruntime,{key}" for key in pool if given.one_pool),
        "--disable-auto-complete-config",
        f"--http-thread-count={given.http_threads or engine.CORES}",
    ]


def _mlserver_command(
    running: Running, models: Sequence[Model], settings: Settings
) -> list[object]:
    running.binary = False
    server = {
        "host": HOST,
        **{f"{kind}_port": port for kind, port in running.ports.items()},
        "parallel_workers": settings.instances,
        "debug": False,  # Otherwise it logs every request.
        "metrics_endpoint": None,
        "gzip_enabled": False,
    }
    (running.folder / "settings.json").write_text(json.dumps(server))
    for model in models:
        own = {
            "name": model.name,
            "implementation": "mlserver_model.OnnxModel",
            "parameters": {"extra": settings.engine(model)},
            "max_batch_size": settings.batch,
            "max_batch_time": settings.delay_us / 1e6,
        }
        (running.folder / model.name).mkdir()
        (running.folder / model.name / "model-settings.json").write_text(json.dumps(own))
    return [ENVIRONMENT / "bin" / "mlserver", "start", running.folder]


@contextmanager
def peer(
    options: Options, name: str, models: Sequence[Model], settings: Settings
) -> Iterator[Running]:
    with tempfile.TemporaryDirectory() as folder:
        running = Running(name, Path(folder), _free_ports(), settings.transport)
        if name == MLSERVER:
            command = _mlserver_command(running, models, settings)
        else:
            backends = options.triton_backends if name == NATIVE_TRITON else None
            command = _triton_command(running, models, settings, backends)
        port, names = running.ports["http"], [model.name for model in models]
        with running_peer(command, running.folder, port, names, PYTHONPATH=str(ADAPTERS)):
            yield running


@contextmanager
def together(starts: Sequence[AbstractContextManager[Running]]) -> Iterator[list[Running]]:
    with ExitStack() as stack:
        yield [stack.enter_context(start) for start in starts]
