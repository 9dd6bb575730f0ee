"""Runs the load generator, and checks that the server's answer is the bare engine's."""

import json
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench.peers import engine, messages
from bench.peers.servers import Running
from harness.colocation import load_prefix
from harness.models import Model
from harness.product import ROOT

GENERATOR = ROOT / "build" / "bench" / "peers"


@dataclass(frozen=True)
class Flow:
    model: Model | None  # None asks for the health route.
    connections: int
    rate: float = 0  # Poisson arrivals. At 0 the loop is closed.
    slo_ms: float = 0


@dataclass(frozen=True)
class Result:
    requests: int
    failed: int
    on_time: int
    rate: float  # Served, a second.
    p50_ms: float
    p99_ms: float

    @property
    def attainment(self) -> float:
        return self.on_time / max(self.requests, 1)


def _request(server: Running, transport: str, model: Model | None) -> bytes:
    if model is None:
        return messages.HEALTH
    if transport == "grpc":
        return messages.grpc_request(model)
    return messages.http_request(model, server.binary)


class LoadFailed(RuntimeError):
    """The server stopped answering, or gave an error."""


def generate(
    folder: Path,
    port: int,
    flows: Sequence[tuple[bytes, Flow]],
    seconds: float,
    lead_s: float,
    transport: str = "http",
    seed: int = 1,
) -> list[tuple[Result, bytes]]:
    """Sends each request as its flow says. Gives each one's result, and the body of one reply."""
    files = [folder / f"request-{port}-{index}" for index in range(len(flows))]
    words: list[object] = [GENERATOR, transport, port, lead_s, seconds, seed]
    for file, (request, flow) in zip(files, flows, strict=True):
        file.write_bytes(request)
        words += [file, flow.connections, flow.rate, flow.slo_ms]
    # A closed loop at real-time priority would stop the server for each reply.
    prefix = load_prefix() if flows[0][1].rate else []
    done = subprocess.run([*prefix, *map(str, words)], capture_output=True, text=True)
    if done.returncode != 0:
        raise LoadFailed(f"load on port {port}: {done.stderr}")
    return [
        (Result(**json.loads(line)), file.with_suffix(".reply").read_bytes())
        for file, line in zip(files, done.stdout.splitlines(), strict=True)
    ]


def send(
    server: Running,
    flows: Sequence[Flow],
    seconds: float,
    lead_s: float = 0.3,
    transport: str | None = None,
    seed: int = 1,
) -> list[Result]:
    transport = transport or server.transport
    requests = [(_request(server, transport, flow.model), flow) for flow in flows]
    port = server.ports[transport]
    found = generate(server.folder, port, requests, seconds, lead_s, transport, seed)
    read = messages.grpc_output if transport == "grpc" else messages.http_output
    for (_, reply), flow in zip(found, flows, strict=True):
        if flow.model is None:
            continue
        expected = engine.output_of(flow.model)[1].ravel()
        if not reply or not np.allclose(read(reply), expected, atol=1e-3):
            raise RuntimeError(f"{server.name} does not give the answer of {flow.model.name}")
    return [result for result, _ in found]
