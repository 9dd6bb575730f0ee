"""Requests of real sentences, as the `openai` client sends them."""

import base64
import json
import random
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bench.embeddings.servers import MODEL, Running
from bench.peers.traffic import Flow, Result, generate
from harness.sentences import licence_clauses

# For each distinct request. So many of one are almost never in flight at once, and on time.
CONNECTIONS = 5


@dataclass(frozen=True)
class Case:
    sentences: int  # In each request.
    slo_ms: float

    def __str__(self) -> str:
        return f"{self.sentences} a request within {self.slo_ms:g} ms"

    @cached_property
    def requests(self) -> list[bytes]:
        """As many as there are clauses. Each clause is in them equally often."""
        clauses, draw = licence_clauses(), random.Random(1)
        columns = [draw.sample(clauses, len(clauses)) for _ in range(self.sentences)]
        return [_request(texts) for texts in zip(*columns, strict=True)]


def _request(texts: Sequence[str]) -> bytes:
    body = json.dumps({"model": MODEL, "input": texts, "encoding_format": "base64"}).encode()
    head = "POST /v1/embeddings HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


def _send(
    server: Running, flows: Sequence[tuple[bytes, Flow]], seconds: float, lead_s: float, seed: int
) -> list[tuple[Result, bytes]]:
    """Each of the server's ports is sent all the flows."""

    def to_port(index: int) -> list[tuple[Result, bytes]]:
        own_seed = 100 * (seed * len(server.ports) + index)
        return generate(server.folder, server.ports[index], flows, seconds, lead_s, seed=own_seed)

    with ThreadPoolExecutor(len(server.ports)) as pool:
        return [one for found in pool.map(to_port, range(len(server.ports))) for one in found]


def vectors(server: Running, case: Case) -> np.ndarray:
    """Of all the case's requests, sent at once so that they share batches."""
    flows = [(request, Flow(None, 1)) for request in case.requests]
    replies = [reply for _, reply in _send(server, flows, 0.01, 0, 0)][: len(flows)]
    items = [item for reply in replies for item in json.loads(reply)["data"]]
    return np.array([np.frombuffer(base64.b64decode(i["embedding"]), np.float32) for i in items])


def attainment(
    server: Running, case: Case, rate: float, seconds: float, lead_s: float, seed: int
) -> float:
    """Under Poisson arrivals of `rate` sentences a second."""
    each = rate / case.sentences / len(case.requests) / len(server.ports)
    flows = [(request, Flow(None, CONNECTIONS, each, case.slo_ms)) for request in case.requests]
    results = [result for result, _ in _send(server, flows, seconds, lead_s, seed)]
    return sum(one.on_time for one in results) / max(sum(one.requests for one in results), 1)
