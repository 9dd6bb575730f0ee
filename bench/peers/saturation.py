"""One real model with more requests than it can serve."""

from collections.abc import Sequence
from functools import partial

from bench.peers import engine, servers, workloads
from bench.peers.engine import CORES
from bench.peers.options import MLSERVER, NATIVE_TRITON, OURS, PYTHON_TRITON, Options
from bench.peers.rounds import interleave, ratio, spread
from bench.peers.servers import Ours, Running, Settings
from bench.peers.traffic import Flow, send
from bench.peers.tuning import tuned_engine, tuned_peers
from harness.figures import print_target, table
from harness.models import Model

TURN_S = 2
SETTLE_S = 6  # For cotenant, which starts with no word of the rate.
CLIENTS = (16, 64)  # For the image model and the text model.
OVERLOAD_SLOS_MS = (300.0, 100.0)
FOR_TRITON = [
    Settings(CORES),
    Settings(CORES, batch=8),
    Settings(CORES, batch=32),
    Settings(1, CORES, batch=16),
]
CANDIDATES = {
    NATIVE_TRITON: FOR_TRITON,
    PYTHON_TRITON: FOR_TRITON,
    # It takes binary tensors only over gRPC.
    MLSERVER: [
        Settings(CORES, transport="grpc"),
        Settings(CORES, batch=8, delay_us=5000, transport="grpc"),
        Settings(0, CORES, batch=8, delay_us=5000, transport="grpc"),
    ],
}


def _rate(flow: Flow, server: Running) -> float:
    return send(server, [flow], TURN_S, lead_s=0.5)[0].rate


def compare_with_engine(
    model: Model, flow: Flow, form: engine.Form, running: Sequence[Running], rounds: int
) -> None:
    """Measures and prints each server's rate beside the bare engine's."""
    for server in running:
        if isinstance(server, Ours):
            send(server, [flow], SETTLE_S)
    arms = {server.name: partial(_rate, flow, server) for server in running}
    arms["engine"] = partial(engine.rows_a_second, model, form, TURN_S)
    rates = interleave(arms, rounds)
    rows = [
        [name, spread(found).text(digits=1), ratio(found, rates["engine"]).text()]
        for name, found in rates.items()
    ]
    print(table([[model.name, "requests a second", "of the engine's"], *rows]))
    if OURS in rates:
        part = ratio(rates[OURS], rates["engine"])
        print_target(part.value >= 0.95, f"{model.name}, {part.text()} of the engine's", "0.95")
    print()


def saturated(options: Options) -> None:
    for model, clients in zip(workloads.pretrained(), CLIENTS, strict=True):
        flow = Flow(model, clients)
        form = tuned_engine(options, model)
        label = f"{model.name}, requests a second"
        peers = tuned_peers(options, label, [model], CANDIDATES, partial(_rate, flow))
        with servers.together([*peers, *servers.cotenant_if_chosen(options, [model])]) as running:
            compare_with_engine(model, flow, form, running, options.rounds)


def _overload(options: Options, model: Model, clients: int, slo_ms: float) -> None:
    rejecting = [{"slo_ms": slo_ms, "late": "reject"}]
    with (
        servers.cotenant(options, [model]) as plain,
        servers.cotenant(options, [model], rejecting) as server,
    ):
        closed = Flow(model, clients)
        capacity = send(plain, [closed], TURN_S, lead_s=SETTLE_S)[0].rate
        flood = Flow(model, 512, 2 * capacity, slo_ms)
        send(server, [flood], SETTLE_S)
        arms = {
            "capacity": lambda: _rate(closed, plain),
            "on time": lambda: send(server, [flood], TURN_S, lead_s=1)[0].on_time / TURN_S,
        }
        rates = interleave(arms, options.rounds)
    rows = [[name, spread(found).text(digits=1)] for name, found in rates.items()]
    print(table([[model.name, "a second"], ["offered", f"{flood.rate:.1f}"], *rows]))
    part = ratio(rates["on time"], rates["capacity"])
    print_target(part.value >= 0.9, f"{model.name}, {part.text()} of capacity on time", "0.9")
    print()


def overload(options: Options) -> None:
    if OURS not in options.servers:
        return print(f"Only {OURS} has this section.")
    for case in zip(workloads.pretrained(), CLIENTS, OVERLOAD_SLOS_MS, strict=True):
        _overload(options, *case)
