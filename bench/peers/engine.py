"""The bare engine: ONNX Runtime called in a loop, with no server around it."""

import functools
import os
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bench.peers.adapters.ort_session import open_session
from harness.models import Model

CORES = len(os.sched_getaffinity(0))


@functools.cache
def _session(path: Path, threads: int) -> Any:
    return open_session(str(path), threads)


@dataclass(frozen=True)
class Form:
    """The cores are divided among loops, each of which has `threads` of them."""

    threads: int
    batch: int

    def __str__(self) -> str:
        return f"{CORES // self.threads} x {self.threads} threads, batch {self.batch}"


FORMS = [Form(threads, batch) for threads in sorted({1, CORES}) for batch in (1, 4, 16, 32)]


def output_of(model: Model) -> tuple[str, np.ndarray]:
    """Its first output's name, and the answer to its first sample."""
    session = _session(model.path, 1)
    return session.get_outputs()[0].name, session.run(None, model.samples[0])[0]


def output_dims(model: Model) -> list[int]:
    """Its first output's, as the file declares them, with -1 for one that varies."""
    shape = _session(model.path, 1).get_outputs()[0].shape
    return [size if isinstance(size, int) else -1 for size in shape]


def median_ms(model: Model, seconds: float) -> float:
    """Of one request on one core."""
    session, times = _session(model.path, 1), []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        session.run(None, model.samples[0])
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def rows_a_second(model: Model, form: Form, seconds: float) -> float:
    inputs = {name: np.repeat(row, form.batch, 0) for name, row in model.samples[0].items()}

    def loop(index: int) -> float:
        session = _session(model.path, form.threads)
        if form.threads == 1:
            os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[index]})
        session.run(None, inputs)
        start, runs = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < seconds:
            session.run(None, inputs)
            runs += 1
        return runs * form.batch / elapsed

    loops = CORES // form.threads
    with ThreadPoolExecutor(loops) as pool:
        return sum(pool.map(loop, range(loops)))
