"""What a server itself costs: the rate and the latency of a model that does almost nothing."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from bench.peers import engine, servers, workloads
from bench.peers.options import MLSERVER, NATIVE_TRITON, OURS, PYTHON_TRITON, Options
from bench.peers.rounds import interleave, ratio, spread
from bench.peers.servers import Running, Settings
from bench.peers.traffic import Flow, send
from bench.peers.tuning import tuned_peers
from harness.figures import print_target, table
from harness.models import Model

CLIENTS = 64
TRANSPORTS = ("http", "grpc")
FOR_RATE = {
    NATIVE_TRITON: [
        Settings(1),
        Settings(2),
        Settings(1, batch=16),
        Settings(1, batch=64),
        Settings(2, batch=32),
        Settings(2, batch=64),
        Settings(1, batch=16, delay_us=2000),
        Settings(1, batch=32, delay_us=2000),
        Settings(1, batch=64, delay_us=5000),
        Settings(2, batch=16, delay_us=2000),
        Settings(2, batch=32, delay_us=2000),
        Settings(1, batch=32, delay_us=2000, http_threads=1),
        Settings(1, batch=32, delay_us=2000, http_threads=8),
        Settings(1, batch=16, delay_us=2000, http_threads=8),
        Settings(1, http_threads=8),
    ],
    PYTHON_TRITON: [
        Settings(1),
        Settings(2),
        Settings(1, batch=16),
        Settings(1, batch=64),
        Settings(2, batch=32),
        Settings(1, batch=32, delay_us=2000),
        Settings(2, batch=32, delay_us=2000),
        Settings(2, batch=16, delay_us=2000),
        Settings(2, batch=32, delay_us=5000),
        Settings(3, batch=16, delay_us=2000),
    ],
    MLSERVER: [
        Settings(0),
        Settings(1),
        Settings(0, batch=32, delay_us=2000),
        Settings(1, batch=32, delay_us=2000),
    ],
}
FOR_LATENCY = {
    NATIVE_TRITON: [
        Settings(1),
        Settings(1, batch=8),
        Settings(1, http_threads=1),
        Settings(1, http_threads=8),
    ],
    PYTHON_TRITON: [Settings(1), Settings(1, batch=8)],
    MLSERVER: [Settings(0), Settings(1)],
}


def _over(transport: str, candidates: dict[str, list[Settings]]) -> dict[str, list[Settings]]:
    return {
        name: [
            replace(one, transport=transport)
            for one in settings
            if transport == "http" or not one.http_threads
        ]
        for name, settings in candidates.items()
    }


def closed_loop_rate(model: Model | None, transport: str, server: Running) -> float:
    return send(server, [Flow(model, CLIENTS)], 1, transport=transport)[0].rate


def _one_client_ms(model: Model, transport: str, server: Running) -> float:
    return send(server, [Flow(model, 1)], 0.7, transport=transport)[0].p50_ms


def added_us(
    model: Model, transport: str, running: Sequence[Running], rounds: int
) -> dict[str, list[float]]:
    """Measures and prints what each server adds to the bare engine's median latency."""
    arms = {server.name: partial(_one_client_ms, model, transport, server) for server in running}
    arms["engine"] = partial(engine.median_ms, model, 0.2)
    medians = interleave(arms, rounds)
    bare = medians.pop("engine")
    added = {
        name: [1000 * (whole - own) for whole, own in zip(found, bare, strict=True)]
        for name, found in medians.items()
    }
    rows = [[name, spread(found).text(digits=0)] for name, found in added.items()]
    print(table([[transport, f"us added to {spread(bare).text(1000, 1)}"], *rows]))
    return added


def trivial(options: Options) -> None:
    model = workloads.trivial()
    for transport in TRANSPORTS:
        measure = partial(closed_loop_rate, model, transport)
        label = f"trivial over {transport}, requests a second"
        peers = tuned_peers(options, label, [model], _over(transport, FOR_RATE), measure)
        with servers.together([*servers.cotenant_if_chosen(options, [model]), *peers]) as running:
            arms = {server.name: partial(measure, server) for server in running}
            if transport == "http" and OURS in arms:
                arms["health route"] = partial(closed_loop_rate, None, transport, running[0])
            rates = interleave(arms, options.rounds)
        rows = [[name, spread(found).text(digits=0)] for name, found in rates.items()]
        print(table([[transport, "requests a second"], *rows]))
        if {OURS, NATIVE_TRITON} <= options.servers:
            gain = ratio(rates[OURS], rates[NATIVE_TRITON])
            found = f"over {transport}, {gain.text()} times {NATIVE_TRITON}"
            print_target(gain.value >= 2, found, "2")
        if "health route" in rates:
            part = ratio(rates[OURS], rates["health route"])
            print_target(part.value >= 0.5, f"{part.text()} of the health route's rate", "0.5")
        print()


def latency(options: Options) -> None:
    model = workloads.trivial()
    for transport in TRANSPORTS:
        peers = tuned_peers(
            options,
            f"one client over {transport}, 1 s over the median latency",
            [model],
            _over(transport, FOR_LATENCY),
            lambda server: 1000 / _one_client_ms(model, server.transport, server),
        )
        with servers.together([*servers.cotenant_if_chosen(options, [model]), *peers]) as running:
            added = added_us(model, transport, running, options.rounds)
        if OURS in added:
            ours = spread(added[OURS])
            found = f"over {transport}, {ours.text(digits=0)} us"
            print_target(ours.value < 150, found, "under 150")
        if {OURS, NATIVE_TRITON} <= options.servers:
            part = ratio(added[OURS], added[NATIVE_TRITON])
            found = f"{part.text()} of what {NATIVE_TRITON} adds"
            print_target(part.value <= 0.7, found, "0.7 at most")
        print()
